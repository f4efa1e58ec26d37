use std::fmt::Display;
use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kind decides Redfish's status, and the text is for an operator.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// What was asked can never be done.
    #[error("{0}")]
    Invalid(String),
    /// Not in the present state.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Full(String),
    /// Something that the daemon relies on has failed.
    #[error("cannot {doing}: {cause}")]
    Failed { doing: String, cause: io::Error },
}

pub trait Context<T> {
    /// `doing` follows "cannot".
    fn to(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, doing: impl Display) -> Result<T> {
        self.map_err(|cause| match cause.into() {
            cause
                if matches!(
                    cause.kind(),
                    io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
                ) =>
            {
                Error::Full(format!(
                    "cannot {doing}: {cause}; make room on that file system"
                ))
            }
            cause => Error::Failed {
                doing: doing.to_string(),
                cause,
            },
        })
    }
}
