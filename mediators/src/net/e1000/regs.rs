//! The registers and legacy descriptors that the 82540EM and 82574L have in common.
//!
//! Section numbers are those of Intel's 8254x Software Developer's Manual.

use bitflags::bitflags;
use zerocopy::{FromBytes, IntoBytes};

use crate::register::Register;

// 13.4
pub const CONTROL: Register<Control> = Register::at(0x0000);
pub const INTERRUPT_MASK_CLEAR: Register = Register::at(0x00D8);
pub const RECEIVE_CONTROL: Register<ReceiveControl> = Register::at(0x0100);
pub const TRANSMIT_CONTROL: Register<TransmitControl> = Register::at(0x0400);
pub const TRANSMIT_GAP: Register = Register::at(0x0410);
pub const RECEIVE_ADDRESS: Register<u64> = Register::at(0x5400);

pub const RECEIVE_RING: usize = 0x2800;
pub const TRANSMIT_RING: usize = 0x3800;

// The registers of either ring.
pub const RING_BASE: Register<u64> = Register::at(0x00);
pub const RING_BYTES: Register = Register::at(0x08);
pub const RING_HEAD: Register = Register::at(0x10);
pub const RING_TAIL: Register = Register::at(0x18);

/// In [`RECEIVE_ADDRESS`].
pub const ADDRESS_VALID: u64 = 1 << 63;

/// The inter-packet gaps of IEEE 802.3 on copper (13.4.34).
pub const COPPER_GAP: u32 = 10 | 8 << 10 | 6 << 20;

bitflags! {
    #[derive(Clone, Copy)]
    pub struct Control: u32 {
        const SET_LINK_UP = 1 << 6;
        const RESET = 1 << 26;
    }

    #[derive(Clone, Copy)]
    pub struct ReceiveControl: u32 {
        const ENABLE = 1 << 1;
        const ACCEPT_BROADCAST = 1 << 15;
        const STRIP_CRC = 1 << 26;
    }

    #[derive(Clone, Copy)]
    pub struct TransmitControl: u32 {
        const ENABLE = 1 << 1;
        const PAD_SHORT_PACKETS = 1 << 3;
        const COLLISION_THRESHOLD = 0x0F << 4;
        const COLLISION_DISTANCE = 0x3F << 12;
    }

    pub struct TransmitCommand: u8 {
        const END_OF_PACKET = 1 << 0;
        const INSERT_CRC = 1 << 1;
        const REPORT_STATUS = 1 << 3;
    }

    #[derive(Clone, Copy)]
    pub struct DescriptorStatus: u8 {
        const DONE = 1 << 0;
        /// On receive only.
        const END_OF_PACKET = 1 << 1;
    }
}

/// A receive (3.2.3) or transmit (3.3.3) descriptor. They differ only in fields that we leave 0.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Descriptor {
    pub address: u64,
    pub length: u16,
    pub checksum_offset: u8,
    /// On transmit only.
    pub command: u8,
    pub status: u8,
    /// On receive only.
    pub errors: u8,
    pub vlan: u16,
}
