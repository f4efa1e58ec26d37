//! VHDX, as in Microsoft's [MS-VHDX]. qemu checks the CRCs of the structures that are read here.

use std::ops::RangeInclusive;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::{DiskFile, Fault, Layout, SECTOR};
use crate::size::MIB;

type Guid = [u8; 16];

/// From a GUID as it is written, to its bytes: the first three groups are little-endian.
const fn guid(id: u128) -> Guid {
    let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = id.to_be_bytes();
    [d, c, b, a, f, e, h, g, i, j, k, l, m, n, o, p]
}

const HEADERS: [u64; 2] = [64 << 10, 128 << 10];
const HEADER_SIGNATURE: [u8; 4] = *b"head";
const REGION_TABLE: u64 = 192 << 10;

const BLOCK_TABLE: Guid = guid(0x2DC27766_F623_4200_9D64_115E9BFD4A08);
const METADATA: Guid = guid(0x8B7CA206_4790_4B9A_B8FE_575F050F886E);
const FILE_PARAMETERS: Guid = guid(0xCAA16737_FA36_4D43_B3B6_33F0AA44E76B);
const DISK_SIZE: Guid = guid(0x2FA54224_CD1B_4876_B211_5DBED83BF4B8);
const LOGICAL_SECTOR_SIZE: Guid = guid(0x8141BF1D_A96F_4709_BA47_F233A8FAAB5F);

const HAS_PARENT: u32 = 1 << 1;
const BLOCK_BYTES: RangeInclusive<u64> = MIB..=256 * MIB;

// Block table entries.
const STATE: u64 = 0b111;
const FULLY_PRESENT: u64 = 6;
const OFFSET: u64 = !(MIB - 1);

/// After the blocks of this many sectors, the table has an entry for their bitmap.
const SECTORS_PER_BITMAP: u64 = 1 << 23;

/// Section 2.2.2.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct Header {
    signature: [u8; 4],
    _checksum: U32,
    sequence: U64,
    _write_guids: [Guid; 2],
    log: Guid,
}

/// Section 2.2.3.1.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct RegionTable {
    _signature_and_checksum: [u8; 8],
    entries: U32,
    _reserved: U32,
}

/// Section 2.2.3.2.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct Region {
    id: Guid,
    offset: U64,
    length: U32,
    _required: U32,
}

/// Section 2.6.1.1.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct MetadataTable {
    _signature: [u8; 10],
    entries: U16,
    _reserved: [u8; 20],
}

/// Section 2.6.1.2.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct Item {
    id: Guid,
    offset: U32,
    _length_and_flags: [u8; 12],
}

pub(super) fn is_genuine(head: &[u8]) -> bool {
    let has_header = |at| {
        head.get(at..)
            .is_some_and(|it| it.starts_with(&HEADER_SIGNATURE))
    };
    HEADERS.into_iter().any(|at| has_header(at as usize))
}

pub(super) fn walk(file: &mut DiskFile<'_>) -> Result<Layout, Fault> {
    check_log(file)?;
    let regions = regions(file)?;
    let region = |id| {
        let region = regions.iter().find(|region| region.id == id);
        Ok::<_, Fault>(
            region
                .ok_or(Fault::damaged("a region is missing"))?
                .offset
                .get(),
        )
    };
    let (size, block) = size_and_block(file, region(METADATA)?)?;

    let mut layout = Layout::empty(size)?;
    let (blocks, per_bitmap) = (size.div_ceil(block), SECTORS_PER_BITMAP * SECTOR / block);
    let entries = blocks + blocks.saturating_sub(1) / per_bitmap;
    let table: Vec<U64> = file.table("its block table", region(BLOCK_TABLE)?, entries)?;
    for index in 0..blocks {
        let entry = table[(index + index / per_bitmap) as usize].get();
        if entry & STATE == FULLY_PRESENT {
            file.holds("a block", entry & OFFSET, layout.fill(index * block, block))?;
        }
    }
    // Everything in the file is allocated in whole mebibytes.
    if !file.length.is_multiple_of(MIB) {
        return Err(Fault::cut_off("its last block"));
    }
    Ok(layout)
}

/// Until a log is replayed, the tables may be stale.
fn check_log(file: &mut DiskFile<'_>) -> Result<(), Fault> {
    let [first, second] = HEADERS.map(|offset| file.read::<Header>("its header", offset));
    let headers = [first?, second?].into_iter();
    let headers = headers.filter(|header| header.signature == HEADER_SIGNATURE);
    match headers.max_by_key(|header| header.sequence.get()) {
        None => Err(Fault::damaged("its headers are missing")),
        Some(header) if header.log == Guid::default() => Ok(()),
        Some(_) => Err(Fault::damaged(
            "it was not closed, and `qemu-img check -r all` must replay its log",
        )),
    }
}

fn regions(file: &mut DiskFile<'_>) -> Result<Vec<Region>, Fault> {
    let table: RegionTable = file.read("its region table", REGION_TABLE)?;
    let first = REGION_TABLE + size_of::<RegionTable>() as u64;
    let regions: Vec<Region> = file.table("its region table", first, table.entries.get().into())?;
    for region in &regions {
        file.holds("a region", region.offset.get(), region.length.get().into())?;
    }
    Ok(regions)
}

fn size_and_block(file: &mut DiskFile<'_>, metadata: u64) -> Result<(u64, u64), Fault> {
    const PART: &str = "its metadata";
    let table: MetadataTable = file.read(PART, metadata)?;
    let first = metadata + size_of::<MetadataTable>() as u64;
    let items: Vec<Item> = file.table(PART, first, table.entries.get().into())?;
    let place = |id| match items.iter().find(|item| item.id == id) {
        Some(item) => Ok(metadata + u64::from(item.offset.get())),
        None => Err(Fault::damaged("a metadata item is missing")),
    };
    let [block, flags]: [U32; 2] = file.read(PART, place(FILE_PARAMETERS)?)?;
    let size: U64 = file.read(PART, place(DISK_SIZE)?)?;
    let sector: U32 = file.read(PART, place(LOGICAL_SECTOR_SIZE)?)?;
    Fault::refuse(&[
        (flags & HAS_PARENT != 0, "has a parent (backing) file"),
        (sector != SECTOR as u32, "has 4096-byte logical sectors"),
    ])?;
    let block = u64::from(block.get());
    if !block.is_power_of_two() || !BLOCK_BYTES.contains(&block) {
        return Err(Fault::damaged("its block size is impossible"));
    }
    Ok((size.get(), block))
}
