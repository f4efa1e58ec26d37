//! The channel: one guest's virtio-vsock device (virtio 1.2, section 5.10), in a sandboxed process.
//!
//! Only the guest opens connections. For each, the channel makes a pair of Unix sockets, sends one
//! through the [door](Doors) of that port, and relays bytes. It has no file and knows no module, and
//! a module never sees the guest's memory. It trusts neither side.
//!
//! [`Vsock`] works the queues, and [`Exchange`] the connections.

#![forbid(unsafe_code)]

mod connection;
mod device;
mod doors;
mod exchange;
mod ledger;
pub mod packet;
pub mod protocol;
mod run;
mod vigil;

pub use connection::WINDOW_BYTES;
pub use device::{Vsock, offer};
pub use doors::Doors;
pub use exchange::{Exchange, MAX_CONNECTIONS};
pub use run::run;
