//! Partition tables as they lie on a disk (UEFI 2.10, chapter 5).

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// A GUID in the byte order of the disk (appendix A).
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Guid([u8; 16]);

impl Guid {
    pub const UNUSED: Self = Self::new(0);
    pub const EFI_SYSTEM: Self = Self::new(0xC12A7328_F81F_11D2_BA4B_00A0C93EC93B);
    pub const LINUX_DATA: Self = Self::new(0x0FC63DAF_8483_4772_8E79_3D69D8477DE4);
    pub const LOSTWAX_MAP: Self = Self::new(0x4C570001_6D61_4070_9F3B_7A1C52E8D604);

    const fn new(as_written: u128) -> Self {
        let [a0, a1, a2, a3, b0, b1, c0, c1, rest @ ..] = as_written.to_be_bytes();
        let [d0, d1, d2, d3, d4, d5, d6, d7] = rest;
        Self([
            a3, a2, a1, a0, b1, b0, c1, c0, d0, d1, d2, d3, d4, d5, d6, d7,
        ])
    }

    /// A version 4 GUID that is as unique as `seed` and `name` together.
    pub fn derive(seed: &[u8], name: &str) -> Self {
        let mut bytes = [0; 16];
        let mut hasher = blake3::Hasher::new();
        hasher.update(seed).update(name.as_bytes());
        hasher.finalize_xof().fill(&mut bytes);
        bytes[7] = bytes[7] & 0x0F | 0x40;
        bytes[8] = bytes[8] & 0x3F | 0x80;
        Self(bytes)
    }
}

/// Table 5.1.
#[derive(Clone, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Mbr {
    boot_code: [u8; 446],
    pub records: [MbrRecord; 4],
    signature: [u8; 2],
}

/// Table 5.2.
#[derive(Clone, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct MbrRecord {
    boot_indicator: u8,
    first_chs: [u8; 3],
    pub os_type: u8,
    pub last_chs: [u8; 3],
    pub first_lba: U32,
    pub sectors: U32,
}

impl MbrRecord {
    pub const LINUX_DATA: u8 = 0x83;
    pub const NO_FILE_SYSTEM: u8 = 0xDA;
    pub const PROTECTIVE: u8 = 0xEE;
    pub const EFI_SYSTEM: u8 = 0xEF;

    /// The last cylinder, head and sector, which says to go by the LBA.
    const BEYOND_CHS: [u8; 3] = [0xFE, 0xFF, 0xFF];

    /// The sectors must lie within 32 bits.
    pub fn new(os_type: u8, lbas: std::ops::Range<u64>) -> Self {
        Self {
            boot_indicator: 0,
            first_chs: Self::BEYOND_CHS,
            os_type,
            last_chs: Self::BEYOND_CHS,
            first_lba: (lbas.start as u32).into(),
            sectors: ((lbas.end - lbas.start) as u32).into(),
        }
    }

    /// Whether it is as [`new`](Self::new) makes it.
    pub fn has_no_chs(&self) -> bool {
        [self.first_chs, self.last_chs] == [Self::BEYOND_CHS; 2]
    }

    /// Hybrid ISO images have a record of type 0, which Linux takes for a partition.
    pub fn is_free(&self) -> bool {
        self.os_type == 0 && self.sectors == 0
    }
}

impl Mbr {
    /// File systems' boot sectors have the signature too, but no such records.
    pub fn parse(head: &[u8]) -> Option<Self> {
        let (mbr, _) = Self::read_from_prefix(head).ok()?;
        let sane = mbr.records.iter().all(|r| r.boot_indicator & 0x7F == 0);
        (mbr.signature == [0x55, 0xAA] && sane && mbr.used().count() > 0).then_some(mbr)
    }

    pub fn used(&self) -> impl Iterator<Item = &MbrRecord> {
        self.records.iter().filter(|record| record.os_type != 0)
    }

    pub fn protects_gpt(&self) -> bool {
        self.used().any(|r| r.os_type == MbrRecord::PROTECTIVE)
    }
}

/// Table 5.5.
#[derive(Clone, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub struct Header {
    signature: [u8; 8],
    revision: U32,
    header_bytes: U32,
    crc: U32,
    reserved: U32,
    pub my_lba: U64,
    pub alternate_lba: U64,
    pub first_usable_lba: U64,
    pub last_usable_lba: U64,
    disk_guid: Guid,
    pub entries_lba: U64,
    pub entry_count: U32,
    pub entry_bytes: U32,
    pub entries_crc: U32,
}

impl Header {
    pub const SIGNATURE: &[u8] = b"EFI PART";

    /// Checks the header's CRC.
    pub fn parse(sector: &[u8]) -> Option<Self> {
        let (mut header, _) = Self::read_from_prefix(sector).ok()?;
        let padding = sector.get(size_of::<Self>()..header.header_bytes.get() as usize)?;
        let stated = std::mem::take(&mut header.crc);
        let crc = crc32fast::hash(&[header.as_bytes(), padding].concat());
        (stated == crc).then_some(header)
    }

    /// The header with its CRC, as a whole sector.
    pub fn into_sector(mut self, sector_bytes: u64) -> Vec<u8> {
        self.header_bytes.set(size_of::<Self>() as u32);
        self.crc.set(0);
        self.crc.set(crc32fast::hash(self.as_bytes()));
        let mut sector = self.as_bytes().to_vec();
        sector.resize(sector_bytes as usize, 0);
        sector
    }
}

/// Table 5.6.
#[derive(Clone, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Entry {
    pub kind: Guid,
    unique: Guid,
    pub first_lba: U64,
    pub last_lba: U64,
    attributes: U64,
    name: [U16; 36],
}

impl Entry {
    pub fn new(kind: Guid, unique: Guid, name: &str, lbas: std::ops::Range<u64>) -> Self {
        let mut entry = Self {
            kind,
            unique,
            first_lba: lbas.start.into(),
            last_lba: (lbas.end - 1).into(),
            ..Self::new_zeroed()
        };
        for (unit, letter) in entry.name.iter_mut().zip(name.encode_utf16()) {
            unit.set(letter);
        }
        entry
    }

    pub fn is_used(&self) -> bool {
        self.kind != Guid::UNUSED
    }

    pub fn is_named(&self, name: &str) -> bool {
        let units = self.name.iter().map(|unit| unit.get());
        units.take_while(|&unit| unit != 0).eq(name.encode_utf16())
    }
}
