//! The seams between the engines, the mediators and the machine.
//!
//! Everything here is polled and nothing blocks, because the code behind these traits runs on time
//! borrowed from a guest. Tests put simulated devices behind the same traits.

#![no_std]

extern crate alloc;

mod board;
mod device;
mod disk;
mod gate;
mod memory;
mod net;
mod part;

use core::time::Duration;

pub use board::{Board, Chipset, DmaLog};
pub use device::{PciFunction, Registers, Width, Window};
pub use disk::{
    Attachment, Disk, DiskError, DiskInfo, DiskOp, MAX_ZERO_BYTES, Span, TRANSFER_BYTES,
};
pub use gate::{Access, Gate, Payload, Ticket, Verdict};
pub use memory::{
    DmaBuffer, DmaWarden, GuestMemory, GuestPhys, HostPhys, NotGuestMemory, PAGE_BYTES, Pool,
};
pub use net::{Closed, Datagrams, FRAME_OVERHEAD_BYTES, GroupAddresses, Nic, Pipe};
pub use part::{Landing, MAX_PART_BYTES, Part};

/// A monotonic clock.
pub trait Clock {
    fn now(&self) -> Duration;
}
