//! Sparse VMDK extents, as in VMware's "Virtual Disk Format 5.0".

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use super::{DiskFile, Fault, Layout, SECTOR, check_size};

/// Sizes and places are in sectors.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
pub(super) struct Header {
    magic: [u8; 4],
    _version: U32,
    flags: U32,
    capacity: U64,
    grain: U64,
    descriptor: U64,
    descriptor_length: U64,
    table_entries: U32,
    _redundant_directory: U64,
    directory: U64,
    overhead: U64,
}

/// Comes before the bytes of a compressed grain.
#[derive(Clone, FromBytes, IntoBytes)]
#[repr(C)]
struct GrainMarker {
    _lba: U64,
    bytes: U32,
}

// Flags.
const ZEROED_GRAINS: u32 = 1 << 2;
const COMPRESSED: u32 = 1 << 16;

/// The table entry of a grain that reads as zeros.
const ZEROED: u32 = 1;

/// In place of the directory's sector: a footer repeats the header and gives the true one.
const DIRECTORY_AT_END: u64 = u64::MAX;

const MAX_GRAIN_BYTES: u64 = 64 << 20;
const MAX_TABLE_ENTRIES: u32 = 512;
const MAX_DESCRIPTOR_BYTES: u64 = 1 << 20;

fn bytes(sectors: impl Into<u64>) -> u64 {
    sectors.into().saturating_mul(SECTOR)
}

pub(super) fn is_genuine(head: &[u8]) -> bool {
    matches!(head.get(4..8), Some([1..=3, 0, 0, 0]))
}

impl Header {
    pub fn check(head: &[u8]) -> Result<Self, Fault> {
        let (header, _) = Self::read_from_prefix(head).map_err(|_| Fault::cut_off("its header"))?;
        if !is_genuine(head) {
            return Err(Fault::damaged("its version is not 1, 2 or 3"));
        }
        // qemu takes such a file for a descriptor, and opens the extents that it names.
        Fault::refuse(&[(header.capacity == 0, "keeps its data in extent files")])?;
        check_size(bytes(header.capacity))?;
        if !(SECTOR..=MAX_GRAIN_BYTES).contains(&bytes(header.grain))
            || !(1..=MAX_TABLE_ENTRIES).contains(&header.table_entries.get())
        {
            return Err(Fault::damaged("its grain or table size is impossible"));
        }
        Ok(header)
    }

    /// The footer, for a file that has one.
    fn in_force(file: &mut DiskFile<'_>) -> Result<Self, Fault> {
        let header = Self::check(&file.up_to("its header", 0, SECTOR)?)?;
        if header.directory != DIRECTORY_AT_END {
            return Ok(header);
        }
        // An end-of-stream marker follows it.
        let offset = file.length.saturating_sub(2 * SECTOR);
        let footer = file.up_to("its footer", offset, SECTOR)?;
        if offset == 0 || !footer.starts_with(&header.magic) {
            return Err(Fault::cut_off("its footer"));
        }
        Self::check(&footer)
    }
}

pub(super) fn walk(file: &mut DiskFile<'_>) -> Result<Layout, Fault> {
    let header = Header::in_force(file)?;
    file.holds("its tables", 0, bytes(header.overhead))?;
    let length = bytes(header.descriptor_length).min(MAX_DESCRIPTOR_BYTES);
    check_descriptor(&file.table("its descriptor", bytes(header.descriptor), length)?)?;

    let mut layout = Layout::empty(bytes(header.capacity))?;
    let (grain, entries) = (bytes(header.grain), header.table_entries.get().into());
    let tables = layout.size.div_ceil(grain * entries);
    let directory: Vec<U32> = file.table("its grain directory", bytes(header.directory), tables)?;
    let is_stored = |sector: u32| match sector {
        ZEROED => header.flags & ZEROED_GRAINS == 0,
        _ => sector != 0,
    };

    let mut last_compressed = None;
    let starts = (0..).step_by((grain * entries) as usize);
    for (start, table) in starts.zip(directory).filter(|it| is_stored(it.1.get())) {
        let table: Vec<U32> = file.table("a grain table", bytes(table.get()), entries)?;
        let grains = (start..layout.size).step_by(grain as usize).zip(table);
        for (offset, sector) in grains.filter(|it| is_stored(it.1.get())) {
            let (place, length) = (bytes(sector.get()), layout.fill(offset, grain));
            if header.flags & COMPRESSED == 0 {
                file.holds("a grain", place, length)?;
            } else {
                file.spend(SECTOR)?;
                last_compressed = last_compressed.max(Some(place));
            }
        }
    }
    if let Some(place) = last_compressed {
        let marker: GrainMarker = file.read("a grain", place)?;
        let length = size_of::<GrainMarker>() as u64 + u64::from(marker.bytes.get());
        file.holds("a grain", place, length)?;
    }
    if !file.length.is_multiple_of(SECTOR) {
        return Err(Fault::cut_off("its last sector"));
    }
    Ok(layout)
}

/// The descriptor must say that this file is the whole disk.
fn check_descriptor(descriptor: &[u8]) -> Result<(), Fault> {
    let text = descriptor
        .split(|&byte| byte == 0)
        .next()
        .unwrap_or_default();
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    let lines = || text.lines().map(str::trim);
    let value = |key: &str| {
        let mut pairs = lines().filter_map(|line| line.split_once('='));
        let pair = pairs.find(|(known, _)| known.trim() == key);
        pair.map(|(_, value)| value.trim().trim_matches('"'))
    };
    let extents = lines().filter(|line| {
        let access = line.split_whitespace().next();
        matches!(access, Some("rw" | "rdonly" | "noaccess"))
    });
    let has_parent = value("parentcid").is_some_and(|id| id != "ffffffff")
        || text.contains("parentfilenamehint");
    let is_encrypted = lines().any(|line| line.starts_with("encryption."));
    let kind = value("createtype");
    let is_whole = matches!(kind, Some("monolithicsparse" | "streamoptimized"));
    Fault::refuse(&[
        (has_parent, "has a parent (backing) file"),
        (is_encrypted, "is encrypted"),
        (kind.is_none(), "is one extent file of a split disk"),
        (!is_whole || extents.count() > 1, "has other extent files"),
    ])
}
