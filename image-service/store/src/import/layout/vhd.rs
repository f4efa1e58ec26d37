//! VHD, as in Microsoft's "Virtual Hard Disk Image Format Specification".
//!
//! A footer gives the disk's size twice: in bytes, and as a geometry that may round it down. Virtual
//! PC went by the geometry, and qemu does so for files that name it as their creator. The size in
//! bytes is what Hyper-V and Azure use and never drops a sector, so it is the one that counts here.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{DiskFile, Fault, Layout, SECTOR, check_size};

pub(in crate::import) const COOKIE: &[u8] = b"conectix";

/// The last sector of every VHD, and also the first of one that is not fixed.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Footer {
    _cookie_features_and_version: [u8; 16],
    dynamic_header: U64,
    _creation: [u8; 24],
    size: U64,
    _geometry: U32,
    disk_type: U32,
    checksum: U32,
    _rest: [u8; 444],
}

#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct DynamicHeader {
    cookie: [u8; 8],
    _next: U64,
    table: U64,
    _version: U32,
    table_entries: U32,
    block_bytes: U32,
}

// Disk types.
const FIXED: u32 = 2;
const DYNAMIC: u32 = 3;
const DIFFERENCING: u32 = 4;

const UNALLOCATED: u32 = u32::MAX;

impl Footer {
    fn parse(sector: &[u8]) -> Option<Self> {
        let (footer, _) = Self::read_from_prefix(sector).ok()?;
        let sum = |bytes: &[u8]| bytes.iter().copied().map(u32::from).sum::<u32>();
        let checksum = !(sum(footer.as_bytes()) - sum(footer.checksum.as_bytes()));
        (sector.starts_with(COOKIE) && footer.checksum == checksum).then_some(footer)
    }

    /// Takes the copy that a file starts with.
    pub fn check(head: &[u8]) -> Result<Self, Fault> {
        if head.len() < size_of::<Self>() {
            return Err(Fault::cut_off("its header"));
        }
        let footer = Self::parse(head).ok_or(Fault::damaged("its header's checksum is wrong"))?;
        let has_parent = footer.disk_type == DIFFERENCING;
        Fault::refuse(&[(has_parent, "has a parent (backing) file")])?;
        if footer.disk_type != DYNAMIC {
            return Err(Fault::damaged("its header is not that of a dynamic disk"));
        }
        check_size(footer.size.get())?;
        Ok(footer)
    }
}

pub(super) fn is_genuine(head: &[u8]) -> bool {
    Footer::parse(head).is_some_and(|footer| footer.disk_type != FIXED)
}

/// A fixed VHD is a raw disk and a footer. Given the `tail` of a file that looked raw so far, from
/// `offset` on, this returns the tail without the footer if the file is one.
pub(in crate::import) fn strip_footer(tail: &[u8], offset: u64) -> Result<Option<&[u8]>, Fault> {
    let last_sector = tail.len().saturating_sub(1) / SECTOR as usize * SECTOR as usize;
    let (data, sector) = tail.split_at(last_sector);
    if sector.starts_with(COOKIE) && sector.len() < size_of::<Footer>() {
        return Err(Fault::cut_off("its footer"));
    }
    let Some(footer) = Footer::parse(sector) else {
        return Ok(None);
    };
    if footer.disk_type != FIXED {
        return Err(Fault::damaged("its header is missing"));
    }
    let data_bytes = offset + data.len() as u64;
    if footer.size > data_bytes {
        return Err(Fault::cut_off("the disk that its footer describes"));
    }
    // A footer that describes less belongs to a file on the disk.
    Ok((footer.size == data_bytes).then_some(data))
}

pub(super) fn walk(file: &mut DiskFile<'_>) -> Result<Layout, Fault> {
    let footer = Footer::check(&file.up_to("its header", 0, SECTOR)?)?;
    let header: DynamicHeader = file.read("its header", footer.dynamic_header.get())?;
    let block = u64::from(header.block_bytes.get());
    if header.cookie != *b"cxsparse" || !block.is_power_of_two() || block < SECTOR {
        return Err(Fault::damaged("its dynamic disk header is not valid"));
    }
    let mut layout = Layout::empty(footer.size.get())?;
    let blocks = layout.size.div_ceil(block);
    if blocks > header.table_entries.get().into() {
        return Err(Fault::damaged("its block table is too small for its disk"));
    }
    // Each block starts with a bit for each of its sectors.
    let bitmap = (block / SECTOR).div_ceil(8).next_multiple_of(SECTOR);
    let table: Vec<U32> = file.table("its block table", header.table.get(), blocks)?;
    for (offset, sector) in (0..).step_by(block as usize).zip(table) {
        if sector != UNALLOCATED {
            let length = bitmap + layout.fill(offset, block);
            file.holds("a block", u64::from(sector.get()) * SECTOR, length)?;
        }
    }
    let last_sector = file.up_to("its footer", file.length - SECTOR, SECTOR)?;
    if !last_sector.starts_with(COOKIE) {
        return Err(Fault::cut_off("its footer"));
    }
    Ok(layout)
}
