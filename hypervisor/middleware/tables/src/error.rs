//! Why the store cannot be served.

use std::io;

use crate::store::FORMAT_VERSION;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the tables are stored in format {0}, and this lostwax-tables knows only format \
         {FORMAT_VERSION}; upgrade it"
    )]
    Newer(u32),
    #[error(
        "the stored tables are damaged: {0}; restore their folder from a copy, or empty it to \
         start anew"
    )]
    Damaged(String),
    #[error("there is no room to open the stored tables; free some space on their disk")]
    NoRoom,
    #[error("cannot use the stored tables: {0}; check the disk that they are on")]
    Disk(#[from] io::Error),
    #[error("the stored tables were closed after an earlier failure")]
    Closed,
    #[error("{0}")]
    Earlier(String),
}

impl Error {
    pub(crate) fn damaged(what: impl Into<String>) -> Self {
        Self::Damaged(what.into())
    }
}

impl From<redb::Error> for Error {
    fn from(error: redb::Error) -> Self {
        use io::ErrorKind::{InvalidData, UnexpectedEof};
        match error {
            redb::Error::Io(it) if !matches!(it.kind(), InvalidData | UnexpectedEof) => it.into(),
            redb::Error::PreviousIo | redb::Error::DatabaseClosed => Self::Closed,
            other => Self::Damaged(other.to_string()),
        }
    }
}

macro_rules! from_redb {
    ($($error:ident),*) => {$(
        impl From<redb::$error> for Error {
            fn from(error: redb::$error) -> Self {
                redb::Error::from(error).into()
            }
        }
    )*};
}

from_redb!(
    CommitError,
    DatabaseError,
    SetDurabilityError,
    StorageError,
    TableError,
    TransactionError
);
