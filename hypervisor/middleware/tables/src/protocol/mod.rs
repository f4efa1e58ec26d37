//! The tables protocol: its limits, its requests and its statuses. Nothing here allocates.

mod fields;
mod request;

pub use fields::{Fields, Invalid, Items};
pub use request::{Bounds, Change, Commit, Count, Get, Hello, Op, Place, Request, Scan};

pub const MAGIC: &[u8; 4] = b"LWXT";
pub const VERSION: u16 = 1;

pub const MOST_KEY_BYTES: usize = 64 << 10;
pub const MOST_VALUE_BYTES: usize = 64 << 20;
pub const MOST_COMMIT_BYTES: usize = 1 << 30;
/// Of any other request.
pub const MOST_QUERY_BYTES: usize = 16 << 20;
/// A reply that has passed this gets no further entry.
pub const ENOUGH_REPLY_BYTES: usize = 4 << 20;
pub const MOST_USAGE_SPACES: u32 = 1 << 16;
pub const LANES: u16 = 4096;

/// The name of an ordered map.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Space(pub u64);

/// Why a request was not carried out. None of it has been.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    /// The change of this index inserts a key that is there.
    Exists(u32),
    Full,
    Superseded,
    Busy,
    Invalid(Invalid),
    /// The lane has seen a higher serial.
    Stale,
}

impl Refusal {
    pub fn status(self) -> u8 {
        match self {
            Self::Exists(_) => 1,
            Self::Full => 2,
            Self::Superseded => 3,
            Self::Busy => 4,
            Self::Invalid(_) => 5,
            Self::Stale => 6,
        }
    }
}

impl From<Invalid> for Refusal {
    fn from(invalid: Invalid) -> Self {
        Self::Invalid(invalid)
    }
}
