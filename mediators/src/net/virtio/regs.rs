//! Section numbers are those of the virtio 1.2 specification.

use bitflags::bitflags;
use zerocopy::{FromBytes, IntoBytes};

use crate::register::Register;

pub const VENDOR_CAPABILITY: u8 = 0x09;

// A capability (4.1.4).
pub const STRUCTURE_KIND: Register<u8> = Register::at(3);
pub const STRUCTURE_BAR: Register<u8> = Register::at(4);
pub const STRUCTURE_OFFSET: Register = Register::at(8);
pub const NOTIFY_MULTIPLIER: Register = Register::at(16);

#[derive(Clone, Copy)]
pub enum Structure {
    Common = 1,
    Notify = 2,
    Device = 4,
}

// The common structure (4.1.4.3).
pub const DEVICE_FEATURE_SELECT: Register = Register::at(0x00);
pub const DEVICE_FEATURES: Register = Register::at(0x04);
pub const DRIVER_FEATURE_SELECT: Register = Register::at(0x08);
pub const DRIVER_FEATURES: Register = Register::at(0x0C);
pub const STATUS: Register<Status> = Register::at(0x14);
pub const QUEUE_SELECT: Register<u16> = Register::at(0x16);
pub const QUEUE_SIZE: Register<u16> = Register::at(0x18);
pub const QUEUE_ENABLE: Register<u16> = Register::at(0x1C);
pub const QUEUE_NOTIFY_OFFSET: Register<u16> = Register::at(0x1E);
pub const QUEUE_DESCRIPTORS: Register<u64> = Register::at(0x20);
pub const QUEUE_AVAILABLE: Register<u64> = Register::at(0x28);
pub const QUEUE_USED: Register<u64> = Register::at(0x30);

/// A queue's place in the notification structure (4.1.4.4).
pub const DOORBELL: Register<u16> = Register::at(0);

// A network device's structure (5.1.4).
pub const MAC: usize = 0;
pub const MTU: Register<u16> = Register::at(10);

/// `virtio_net_hdr` (5.1.6). With no offload it is all zeros.
pub const HEADER_BYTES: usize = 12;

/// In a descriptor's flags (2.7.5).
pub const DEVICE_WRITES: u16 = 2;

/// In the available ring's flags (2.7.6).
pub const NO_INTERRUPT: u16 = 1;

// Both rings start with their flags.
pub const RING_INDEX: usize = 2;
pub const RING_ENTRIES: usize = 4;

bitflags! {
    /// 2.1
    #[derive(Clone, Copy)]
    pub struct Status: u8 {
        const ACKNOWLEDGE = 1 << 0;
        const DRIVER = 1 << 1;
        const DRIVER_OK = 1 << 2;
        const FEATURES_OK = 1 << 3;
        const FAILED = 1 << 7;
    }

    /// 5.1.3 and 6
    #[derive(Clone, Copy)]
    pub struct Features: u64 {
        const MTU = 1 << 3;
        const MAC = 1 << 5;
        const VERSION_1 = 1 << 32;
        const ACCESS_PLATFORM = 1 << 33;
        const ORDER_PLATFORM = 1 << 36;
    }
}

/// 2.7.5
#[derive(IntoBytes)]
#[repr(C)]
pub struct Descriptor {
    pub address: u64,
    pub length: u32,
    pub flags: u16,
    pub next: u16,
}

/// An entry of the used ring (2.7.8).
#[derive(FromBytes)]
#[repr(C)]
pub struct Used {
    pub id: u32,
    pub length: u32,
}
