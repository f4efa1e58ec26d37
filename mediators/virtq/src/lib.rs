//! Split virtqueues (virtio 1.2, section 2.7), for IO-Bond and for the back end.
//!
//! [`Queue`] is the device's side and [`Driver`] the other. Each takes its peer to be hostile: what
//! is in shared memory is read once and then checked, and every walk is bounded.
//!
//! rust-vmm's `virtio-queue` has no driver's side, and cannot take up a chain again by its head,
//! which is how a new back end finishes what a dead one began.

mod chain;
mod device;
mod driver;
mod journal;
mod memory;
mod rings;

pub use chain::{Buffers, Chain, MAX_SEGMENTS, Segment};
pub use device::Queue;
pub use driver::{Driver, Used};
pub use journal::JOURNAL_BYTES;
pub use memory::{Area, Bytes, Memory, Region, Word};
pub use rings::{Descriptor, Layout, MAX_QUEUE_SIZE, Rings};

/// How a peer has broken the rules. Its queue is then of no use until a reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[repr(u8)]
pub enum Fault {
    #[error("a ring has an impossible size or place")]
    Ring = 1,
    #[error("a ring's index is ahead by more than the ring holds")]
    Index = 2,
    #[error("a descriptor's number is beyond its table")]
    Number = 3,
    #[error("a buffer is not in the guest's memory")]
    Address = 4,
    #[error("a chain loops, or is too long")]
    Length = 5,
    #[error("an indirect table is malformed or nested")]
    Indirect = 6,
    #[error("a chain's buffers are not laid out as the device needs them")]
    Shape = 7,
    #[error("a chain was offered while in use, or given back while not")]
    Repeated = 8,
}

/// The mask of a feature bit.
pub const fn feature(bit: u32) -> u64 {
    1 << bit
}

/// What the rings can do, whatever the device.
pub const RING_FEATURES: u64 = feature(virtio_bindings::virtio_config::VIRTIO_F_VERSION_1)
    | feature(virtio_bindings::virtio_ring::VIRTIO_RING_F_INDIRECT_DESC)
    | feature(virtio_bindings::virtio_ring::VIRTIO_RING_F_EVENT_IDX);
