//! What a controller and its namespaces say of themselves (5.15.2).

use alloc::boxed::Box;
use alloc::string::String;
use core::ops::Range;

use lostwax_hal::{Attachment, DiskInfo, PAGE_BYTES, Span};

use super::Refusal;

pub const IDENTIFY_BYTES: usize = 4096;

// Of a controller.
const SERIAL: Range<usize> = 4..24;
const MODEL: Range<usize> = 24..64;
const MAX_TRANSFER: usize = 77;
const ADMIN_COMMANDS: Range<usize> = 256..258;
const LAST_NAMESPACE: Range<usize> = 516..520;
const IO_COMMANDS: Range<usize> = 520..522;
const FUSED_COMMANDS: Range<usize> = 522..524;
const WRITE_CACHE: usize = 525;
const SCATTER_GATHER: Range<usize> = 536..540;

const HAS_SHADOW_DOORBELLS: u64 = 1 << 8;
const HAS_DATASET_MANAGEMENT: u64 = 1 << 2;
const HAS_WRITE_ZEROES: u64 = 1 << 3;
const HAS_COPY: u64 = 1 << 8;

// Of a namespace.
const SECTORS: Range<usize> = 0..8;
const FORMAT_IN_USE: usize = 26;
const GUID: Range<usize> = 104..120;
const EUI64: Range<usize> = 120..128;
const FIRST_FORMAT: usize = 128;

/// A controller's Identify data, less what a guest must not use while it is mediated.
pub struct Identity(Box<[u8]>);

impl Identity {
    pub fn new(data: &[u8]) -> Self {
        let mut data = Box::<[u8]>::from(data);
        for (field, hidden) in [
            // Doorbells in memory would not trap.
            (ADMIN_COMMANDS, HAS_SHADOW_DOORBELLS),
            (IO_COMMANDS, HAS_COPY),
            // Their halves must stay side by side, and held commands change places.
            (FUSED_COMMANDS, u64::MAX),
            (SCATTER_GATHER, u64::MAX),
        ] {
            for (byte, hidden) in data[field].iter_mut().zip(hidden.to_le_bytes()) {
                *byte &= !hidden;
            }
        }
        Self(data)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn last_namespace(&self) -> u32 {
        number(&self.0[LAST_NAMESPACE]) as u32
    }

    pub fn max_transfer_bytes(&self) -> u64 {
        match self.0[MAX_TRANSFER] {
            doublings @ 1..32 => (PAGE_BYTES as u64) << doublings,
            _ => u64::MAX,
        }
    }

    pub fn has_dataset_management(&self) -> bool {
        number(&self.0[IO_COMMANDS]) & HAS_DATASET_MANAGEMENT != 0
    }

    pub fn has_write_zeroes(&self) -> bool {
        number(&self.0[IO_COMMANDS]) & HAS_WRITE_ZEROES != 0
    }

    pub fn has_write_cache(&self) -> bool {
        self.0[WRITE_CACHE] & 1 != 0
    }

    /// Reads a namespace's Identify data. An inactive namespace has no sectors, and is `None`.
    pub fn disk(&self, namespace: u32, data: &[u8]) -> Result<Option<DiskInfo>, Refusal> {
        let sectors = number(&data[SECTORS]);
        if sectors == 0 {
            return Ok(None);
        }
        let in_use = usize::from(data[FORMAT_IN_USE]);
        let format = &data[FIRST_FORMAT + 4 * (in_use & 0xF | in_use >> 1 & 0x30)..];
        let (metadata_bytes, sector_bits) = (number(&format[..2]), format[2]);
        if metadata_bytes != 0 {
            return Err(Refusal::Metadata { namespace });
        }
        if !(9..=12).contains(&sector_bits) {
            return Err(Refusal::SectorSize { namespace });
        }
        let name = |field: Range<usize>| {
            let bytes = data[field].iter();
            bytes.fold(0, |name, &byte| name << 8 | u128::from(byte))
        };
        let text = |field: Range<usize>| {
            let text = String::from_utf8_lossy(&self.0[field]);
            text.trim_matches([' ', '\0']).into()
        };
        Ok(Some(DiskInfo {
            serial: text(SERIAL),
            model: text(MODEL),
            wwn: [GUID, EUI64].map(name).into_iter().find(|&name| name != 0),
            bytes: sectors.saturating_mul(1 << sector_bits),
            sector_bytes: 1 << sector_bits,
            rotational: false,
            attachment: Attachment::Nvme { namespace },
        }))
    }
}

/// The mediated namespace, as commands name it and its parts.
#[derive(Clone, Copy)]
pub struct Namespace {
    pub id: u32,
    pub sectors: u64,
    pub sector_bytes: u64,
    pub max_transfer_bytes: u64,
}

impl Namespace {
    pub fn new(id: u32, info: &DiskInfo, identity: &Identity) -> Self {
        let sector_bytes = u64::from(info.sector_bytes);
        Self {
            id,
            sectors: info.bytes / sector_bytes,
            sector_bytes,
            max_transfer_bytes: identity.max_transfer_bytes(),
        }
    }

    /// `None` if the sectors are not all there.
    pub fn span(&self, first: u64, count: u32) -> Option<Span> {
        let end = first.checked_add(count.into())?;
        let bytes = |sectors| sectors * self.sector_bytes;
        (end <= self.sectors).then(|| Span::new(bytes(first), bytes(count.into())))
    }
}

/// The little-endian number in up to eight bytes.
pub fn number(bytes: &[u8]) -> u64 {
    let from_the_top = bytes.iter().rev();
    from_the_top.fold(0, |number, &byte| number << 8 | u64::from(byte))
}
