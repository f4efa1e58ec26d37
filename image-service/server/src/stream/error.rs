use lostwax_migrate::LinkError;
use lostwax_store::{Error, ImportError};

use super::slots::MAX_TRANSFERS;

/// Why a connection has ended early. The text becomes the transfer's error.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("the image service's connection to the node has failed: {0}")]
    Link(#[from] LinkError),
    /// In the node's own words.
    #[error("{0}")]
    Declined(String),
    #[error("the node has sent {0}; check that it and the service are of the same release")]
    Nonsense(&'static str),
    #[error("{0} is past the service's limit of {1}")]
    TooLarge(&'static str, lostwax_store::Size),
    #[error("the transfer has ended, or has had its connection")]
    Taken,
    #[error("this replica serves {MAX_TRANSFERS} transfers already; try again later")]
    Busy,
    #[error(transparent)]
    Store(#[from] Error),
    #[error(transparent)]
    Import(#[from] ImportError),
}

impl StreamError {
    /// What the node is told, which is nothing about the server's files.
    pub fn for_node(&self) -> String {
        match self {
            Self::Store(_) | Self::Import(_) => {
                "the image service cannot use its store; see the service's log".into()
            }
            _ => self.to_string(),
        }
    }
}
