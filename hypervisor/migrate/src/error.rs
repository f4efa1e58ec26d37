//! Why a transfer ends with nothing moved.

use alloc::string::String;

use lostwax_hal::{DiskError, NotGuestMemory};

use crate::{LinkError, Mismatch};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the image service has ended the transfer")]
    Ended,
    #[error("{0}; check the management network between the two, and its TCP port")]
    Link(#[from] LinkError),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
    #[error("the copy has failed, since {0}")]
    Disk(#[from] DiskError),
    #[error("the instance's memory map covers what is not its memory")]
    Memory(#[from] NotGuestMemory),
    #[error(
        "the guest changes its memory or disk faster than it can be sent, even when slowed; allow \
         a longer downtime"
    )]
    Outrun,
    #[error("the guest could not be stopped, since {0}; try again under less load")]
    Restless(&'static str),
    #[error("the other end or the image service took too long while the instance was paused")]
    Overdue,
    /// In the words of the other end, or of a device's module.
    #[error("{0}")]
    Refused(String),
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::Refused(reason)
    }
}
