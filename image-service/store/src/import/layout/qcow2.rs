//! qcow2, as in QEMU's `docs/interop/qcow2.rst`. Only the active state is walked: internal
//! snapshots are left out of the import.

use std::ops::{Range, RangeInclusive};

use flate2::{Decompress, FlushDecompress, Status};
use zerocopy::FromBytes;
use zerocopy::big_endian::{U32, U64};

use super::{DiskFile, Fault, Layout, SECTOR, check_size};

#[derive(FromBytes)]
#[repr(C)]
pub(in crate::import) struct Header {
    _magic: U32,
    version: U32,
    backing_file_offset: U64,
    _backing_file_size: U32,
    cluster_bits: U32,
    size: U64,
    crypt_method: U32,
    l1_entries: U32,
    l1_offset: U64,
    refcount_table_offset: U64,
    refcount_table_clusters: U32,
    snapshots: U32,
    snapshots_offset: U64,
    /// From version 3 on.
    incompatible_features: U64,
}

const CLUSTER_BITS: RangeInclusive<u32> = 9..=21;

// Incompatible features.
const DIRTY: u64 = 1 << 0;
const CORRUPT: u64 = 1 << 1;
const DATA_FILE: u64 = 1 << 2;
/// Says that the compression type is not zlib, and zstd is the only other.
const ZSTD: u64 = 1 << 3;
const EXTENDED_L2: u64 = 1 << 4;
const UNKNOWN: u64 = !0 << 5;

// Table entries.
const OFFSET: u64 = 0x00FF_FFFF_FFFF_FE00;
const READS_AS_ZEROS: u64 = 1 << 0;
const COMPRESSED: u64 = 1 << 62;

const SUBCLUSTERS: u32 = 32;
const MIN_SNAPSHOT_BYTES: u64 = 40;
const MIN_COMPRESSED_BYTES: u64 = 8;

pub(super) fn is_genuine(head: &[u8]) -> bool {
    matches!(head.get(4..8), Some([0, 0, 0, 2 | 3]))
}

impl Header {
    pub fn check(head: &[u8]) -> Result<Self, Fault> {
        let (header, _) = Self::read_from_prefix(head).map_err(|_| Fault::cut_off("its header"))?;
        if !is_genuine(head) {
            return Err(Fault::damaged("its version is neither 2 nor 3"));
        }
        Fault::refuse(&[
            (header.backing_file_offset != 0, "has a backing file"),
            (header.has(DATA_FILE), "has an external data file"),
            (header.crypt_method != 0, "is encrypted"),
            (header.has(DIRTY | CORRUPT), "is marked as dirty or corrupt"),
            (header.has(UNKNOWN), "needs an unknown feature"),
        ])?;
        check_size(header.size.get())?;
        if !CLUSTER_BITS.contains(&header.cluster_bits.get()) {
            return Err(Fault::damaged("its cluster size is impossible"));
        }
        Ok(header)
    }

    /// Whether it has neither zstd clusters nor subclusters.
    pub fn is_plain(&self) -> bool {
        !self.has(ZSTD | EXTENDED_L2)
    }

    fn has(&self, features: u64) -> bool {
        self.version >= 3 && self.incompatible_features & features != 0
    }

    fn cluster(&self) -> u64 {
        1 << self.cluster_bits.get()
    }

    /// Where a compressed cluster is. Its end is only known to the sector.
    fn compressed(&self, entry: u64) -> Range<u64> {
        let offset_bits = 62 - (self.cluster_bits.get() - 8);
        let offset = entry & ((1 << offset_bits) - 1);
        let more_sectors = (entry & (COMPRESSED - 1)) >> offset_bits;
        offset..(offset / SECTOR + 1 + more_sectors) * SECTOR
    }

    /// How many bytes of an uncompressed cluster are in the file.
    fn stored_bytes(&self, entry: &[U64]) -> u64 {
        match *entry {
            [_, subclusters] => {
                let allocated = subclusters.get() as u32;
                let used = SUBCLUSTERS - allocated.leading_zeros();
                self.cluster() / u64::from(SUBCLUSTERS) * u64::from(used)
            }
            [entry] if entry & OFFSET != 0 && entry & READS_AS_ZEROS == 0 => self.cluster(),
            _ => 0,
        }
    }
}

pub(super) fn walk(file: &mut DiskFile<'_>) -> Result<Layout, Fault> {
    let header = Header::check(&file.up_to("its header", 0, SECTOR)?)?;
    check_bookkeeping(file, &header)?;
    let mut layout = Layout::empty(header.size.get())?;
    let cluster = header.cluster();
    let entry_words = 1 + usize::from(header.has(EXTENDED_L2));
    let table_span = cluster / 8 / entry_words as u64 * cluster;
    let l1_entries = header.l1_entries.get().into();
    if layout.size.div_ceil(table_span) > l1_entries {
        return Err(Fault::damaged("its L1 table is too small for its disk"));
    }
    let l1: Vec<U64> = file.table("its L1 table", header.l1_offset.get(), l1_entries)?;

    let mut last_compressed = 0..0;
    for (start, table) in (0..layout.size).step_by(table_span as usize).zip(l1) {
        if table & OFFSET == 0 {
            continue;
        }
        let l2: Vec<U64> = file.table("an L2 table", table.get() & OFFSET, cluster / 8)?;
        let offsets = (start..layout.size).step_by(cluster as usize);
        for (offset, entry) in offsets.zip(l2.chunks_exact(entry_words)) {
            if entry[0] & COMPRESSED != 0 {
                layout.fill(offset, cluster);
                let place = header.compressed(entry[0].get());
                let at_least = (place.end - place.start).saturating_sub(SECTOR);
                file.spend(at_least.max(MIN_COMPRESSED_BYTES))?;
                if place.start >= last_compressed.start {
                    last_compressed = place;
                }
            } else if let stored @ 1.. = layout.fill(offset, header.stored_bytes(entry)) {
                file.holds("a cluster", entry[0].get() & OFFSET, stored)?;
            }
        }
    }
    if last_compressed.end > file.length && !ends_with_cluster(file, &header, last_compressed)? {
        return Err(Fault::cut_off("a compressed cluster"));
    }
    Ok(layout)
}

/// Nothing here is needed to read the disk, but it may be what a cut-off file lacks.
fn check_bookkeeping(file: &mut DiskFile<'_>, header: &Header) -> Result<(), Fault> {
    let entries = u64::from(header.refcount_table_clusters.get()) * header.cluster() / 8;
    let offset = header.refcount_table_offset.get();
    let blocks: Vec<U64> = file.table("its refcount table", offset, entries)?;
    for block in blocks.into_iter().filter(|block| *block != 0) {
        file.holds("a refcount block", block.get(), header.cluster())?;
    }
    if header.snapshots != 0 {
        let bytes = u64::from(header.snapshots.get()) * MIN_SNAPSHOT_BYTES;
        file.holds("its snapshot table", header.snapshots_offset.get(), bytes)?;
    }
    Ok(())
}

/// `qemu-img convert` pads its last compressed cluster to a sector. Other writers stop with the
/// cluster's last byte, and only the compressed stream tells such a file from one that is cut off.
fn ends_with_cluster(
    file: &mut DiskFile<'_>,
    header: &Header,
    place: Range<u64>,
) -> Result<bool, Fault> {
    let rest = file.up_to("a compressed cluster", place.start, place.end - place.start)?;
    if header.has(ZSTD) {
        return Ok(zstd::zstd_safe::find_frame_compressed_size(&rest) == Ok(rest.len()));
    }
    let mut inflater = Decompress::new(false);
    let mut cluster = vec![0; header.cluster() as usize + 1];
    let status = inflater.decompress(&rest, &mut cluster, FlushDecompress::Finish);
    Ok(matches!(status, Ok(Status::StreamEnd)) && inflater.total_in() == rest.len() as u64)
}
