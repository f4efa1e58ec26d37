//! The saved state of a CPU or a device.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The most that [`Part::bytes`] may have.
pub const MAX_PART_BYTES: usize = 96 << 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Says which one it is of, as in `e1000e at 00:04.0`. It is the same on like machines.
    pub name: String,
    /// Of the module's format. A module reads every version up to its own.
    pub version: u16,
    pub bytes: Vec<u8>,
}

/// Where a saved state is put back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Landing {
    /// On the device that it was taken from, whose clocks have run on.
    Home,
    /// On another machine, a moment later.
    Elsewhere,
    /// From a checkpoint, so that any time may have passed.
    Later,
}
