//! What `lostwax-board` and a back end say to each other.
//!
//! The first message is a [`Plan`], on standard input. The back end answers once it is confined,
//! and then answers each [`Order`]. Every answer is a [`Status`]. An upgrade has a new daemon talk
//! to an old back end, so a field is never removed, and a new one has a default.

pub use lostwax_cell::limit::{Flow, Limits, Meter};
pub use lostwax_cell::mail::{Handle, Handles, Mailbox, shared_memory};
pub use lostwax_cell::socket;
use serde::{Deserialize, Serialize};

use crate::volume::Kind;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// The user and group to become.
    pub user: Option<u32>,
    pub mac: [u8; 6],
    pub volume_bytes: u64,
    pub serial: String,
    /// The `LOSTWAX.CFG` of a volume that is not whole yet.
    pub fill: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Order {
    /// With `Control`, `Scrollback` and a card's handles.
    ServeBoard,
    /// With `Control`, `Scrollback` and QEMU's three sockets.
    ServeVm,
    /// With `Volume`. Until then the disk waits. No earlier back end may still have I/O under way.
    Volume(Kind),
    /// Before `Volume`, if it has lost writes that the guest may not have heard of.
    FailFlushes,
    /// With `Tap`, or with the handles of a [switch](crate::net::switch), or with none.
    Uplink,
    Limit(Limits),
    /// To the serial port.
    Type(Vec<u8>),
    Report,
    /// The answer comes with the uplink's handles, and a `Volume` that is a connection.
    Lend,
    /// End at the next point where no frame is half delivered.
    Quit,
}

/// Counts start anew with each back end.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    pub disk: DiskStatus,
    pub net: NetStatus,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DiskStatus {
    pub has_volume: bool,
    pub flow: Flow,
    pub errors: u64,
    /// How often the guest has broken a queue.
    pub faults: u64,
    /// Writes are waiting for room.
    pub is_full: bool,
    /// A flush has failed.
    pub has_lost_writes: bool,
    pub fill: Option<Fill>,
    pub is_stalled: bool,
    /// The guest's kicks, or through IO-Bond the card's interrupts.
    pub notifications: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Fill {
    Copying { filled_bytes: u64, total_bytes: u64 },
    Whole,
    Failed(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetStatus {
    pub sent: Flow,
    pub received: Flow,
    /// Frames from another MAC address.
    pub forged: u64,
    /// Frames that were malformed, or had nowhere to go.
    pub dropped: u64,
    pub faults: u64,
}
