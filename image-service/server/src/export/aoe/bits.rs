//! The numbers and layouts of ATA over Ethernet, revision 11, and the little of ATA that it needs.

use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub type Mac = [u8; 6];

pub const BROADCAST: Mac = [0xff; 6];
/// In the first byte of an address that is not one station's.
pub const GROUP_BIT: u8 = 1 << 0;
pub const ETHER_TYPE: u16 = 0x88a2;
pub const ETHERNET_HEADER_BYTES: usize = 14;
/// Without the check sequence.
pub const MIN_FRAME_BYTES: usize = 60;

/// The version has the upper half of its byte, here and in [`Config`].
pub const VERSION: u8 = 1 << 4;
pub const VERSION_MASK: u8 = 0xf0;
pub const FLAG_RESPONSE: u8 = 1 << 3;
pub const FLAG_ERROR: u8 = 1 << 2;

pub const SECTOR_BYTES: u64 = 512;

/// Section 2.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub destination: Mac,
    pub source: Mac,
    pub ether_type: U16,
    pub version_and_flags: u8,
    pub error: u8,
    pub shelf: U16,
    pub slot: u8,
    pub command: u8,
    pub tag: U32,
}

pub mod command {
    pub const ATA: u8 = 0;
    pub const CONFIG: u8 = 1;
}

pub mod error {
    pub const UNKNOWN_COMMAND: u8 = 1;
    pub const BAD_ARGUMENT: u8 = 2;
    pub const CONFIG_PRESENT: u8 = 4;
    pub const UNSUPPORTED_VERSION: u8 = 5;
}

/// Section 3.1: a device's registers, which have one meaning going in and one coming out.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Ata {
    pub flags: u8,
    pub feature_or_error: u8,
    pub sectors: u8,
    pub command_or_status: u8,
    /// The lowest byte first.
    pub lba: [u8; 6],
    pub reserved: [u8; 2],
}

pub mod ata {
    pub const FLAG_WRITE: u8 = 1 << 0;
    pub const FLAG_LBA48: u8 = 1 << 6;
    /// The bits above these are the device register's.
    pub const LBA28_MASK: u64 = (1 << 28) - 1;

    pub const READ_SECTORS: u8 = 0x20;
    pub const READ_SECTORS_EXT: u8 = 0x24;
    pub const WRITE_SECTORS: u8 = 0x30;
    pub const WRITE_SECTORS_EXT: u8 = 0x34;
    pub const CHECK_POWER_MODE: u8 = 0xe5;
    pub const FLUSH_CACHE: u8 = 0xe7;
    pub const FLUSH_CACHE_EXT: u8 = 0xea;
    pub const IDENTIFY_DEVICE: u8 = 0xec;

    pub const POWER_MODE_ACTIVE: u8 = 0xff;

    pub const STATUS_ERROR: u8 = 1 << 0;
    pub const STATUS_READY: u8 = 1 << 6;

    pub const ERROR_ABORTED: u8 = 1 << 2;
    pub const ERROR_NO_SUCH_SECTOR: u8 = 1 << 4;
    pub const ERROR_UNCORRECTABLE: u8 = 1 << 6;
}

/// Section 3.2. The config string follows it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Config {
    pub buffers: U16,
    pub firmware: U16,
    pub sectors: u8,
    pub version_and_query: u8,
    pub length: U16,
}

pub mod query {
    pub const READ: u8 = 0;
    pub const TEST: u8 = 1;
    pub const TEST_PREFIX: u8 = 2;
    pub const SET: u8 = 3;
    pub const FORCE_SET: u8 = 4;
}
