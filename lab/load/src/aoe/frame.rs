//! The frames of ATA over Ethernet, revision 11.

use zerocopy::byteorder::network_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const ETHER_TYPE: u16 = 0x88A2;
pub const SECTOR_BYTES: u64 = 512;

const VERSION_1: u8 = 1 << 4;
const RESPONSE: u8 = 1 << 3;
const ERROR: u8 = 1 << 2;

const ISSUE_ATA: u8 = 0;
const QUERY_CONFIG: u8 = 1;

const LBA48: u8 = 1 << 6;
const READ_SECTORS_EXT: u8 = 0x24;
const STATUS_ERROR: u8 = 1 << 0;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Header {
    destination: [u8; 6],
    source: [u8; 6],
    ether_type: U16,
    flags: u8,
    error: u8,
    shelf: U16,
    slot: u8,
    command: u8,
    pub tag: U32,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Config {
    header: Header,
    /// How many requests the target can queue.
    pub buffer_count: U16,
    firmware: U16,
    /// The most sectors in one request. Zero stands for two.
    pub sector_count: u8,
    command: u8,
    string_bytes: U16,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Ata {
    pub header: Header,
    flags: u8,
    feature: u8,
    sector_count: u8,
    /// The status, in an answer.
    command: u8,
    lba: [u8; 6],
    reserved: [u8; 2],
}

impl Config {
    /// Asks every target on the link.
    pub fn query(source: [u8; 6]) -> Self {
        let header = Header {
            destination: [u8::MAX; 6],
            source,
            ether_type: ETHER_TYPE.into(),
            flags: VERSION_1,
            shelf: U16::MAX_VALUE,
            slot: u8::MAX,
            command: QUERY_CONFIG,
            ..Header::new_zeroed()
        };
        Self {
            header,
            ..Self::new_zeroed()
        }
    }

    pub fn answer(frame: &[u8]) -> Option<Self> {
        let (config, _) = Self::read_from_prefix(frame).ok()?;
        config.header.answers(QUERY_CONFIG).then_some(config)
    }

    /// A read from the target that gave this answer.
    pub fn read(&self, source: [u8; 6], tag: u32, lba: u64, sector_count: u8) -> Ata {
        let [lba @ .., _, _] = lba.to_le_bytes();
        Ata {
            header: Header {
                destination: self.header.source,
                source,
                flags: VERSION_1,
                command: ISSUE_ATA,
                tag: tag.into(),
                ..self.header
            },
            flags: LBA48,
            sector_count,
            command: READ_SECTORS_EXT,
            lba,
            ..Ata::new_zeroed()
        }
    }
}

impl Ata {
    /// The answer in a frame, and its data.
    pub fn answer(frame: &[u8]) -> Option<(&Self, &[u8])> {
        let answer = Self::ref_from_prefix(frame).ok();
        answer.filter(|(ata, _)| ata.header.answers(ISSUE_ATA))
    }

    pub fn has_failed(&self) -> bool {
        self.header.flags & ERROR != 0 || self.command & STATUS_ERROR != 0
    }
}

impl Header {
    fn answers(&self, command: u8) -> bool {
        self.flags & RESPONSE != 0 && self.command == command
    }
}
