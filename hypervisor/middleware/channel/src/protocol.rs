//! What a supervisor and a channel say to each other.
//!
//! The first message is a [`Plan`], on standard input. The channel answers once it is confined, and
//! then answers each [`Order`] but `Quit`. Every answer is a [`Status`]. An upgrade has a new
//! supervisor talk to an old channel, so a field is never removed, and a new one has a default.

pub use lostwax_backend::protocol::{Handle, Handles, Mailbox};
use serde::{Deserialize, Serialize};

/// The guest's address. The host's is 2, as always.
pub const GUEST_CID: u64 = 3;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// The user and group to become.
    pub user: Option<u32>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// With `DataWindow`, `ShadowMemory`, and the `Interrupt` and `Doorbell` of `Function::Socket`.
    /// By the answer, the card has been told to show the device at the next power-on. No earlier
    /// channel may still be running.
    ///
    /// With `Control` too, the channel outlives its supervisor.
    ServeBoard,
    /// With the `Socket` of `Function::Socket`, connected to QEMU, and `Control` as above. The
    /// channel ends when QEMU does.
    ServeVm,
    /// With `Door`, through which the guest's connections to this port go from now on. Without it,
    /// they are refused. Those that are open stay so. It may come before the guest.
    Door(u32),
    Report,
    Quit,
}

/// Counts start anew with each channel.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub version: String,
    /// How many are open.
    pub connections: u64,
    /// The guest's kicks, or through IO-Bond the card's interrupts.
    pub notifications: u64,
    /// How often the guest has broken a queue, or the rules of a connection.
    pub faults: u64,
}
