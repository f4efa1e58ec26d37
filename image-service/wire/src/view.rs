//! The geometry of a disk view.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

/// The unit in which images are stored, fetched and marked as filled.
pub const CHUNK_BYTES: usize = 64 * 1024;

/// How many slots one [`Object::Holes`](crate::Object::Holes) page describes.
pub const SLOTS_PER_HOLE_PAGE: u64 = 8 * CHUNK_BYTES as u64;

/// A chunk's place on the disk: its byte offset divided by [`CHUNK_BYTES`].
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ChunkIndex(pub u64);

impl ChunkIndex {
    pub fn containing(offset: u64) -> Self {
        Self(offset / CHUNK_BYTES as u64)
    }

    pub fn offset(self) -> u64 {
        self.0 * CHUNK_BYTES as u64
    }
}

/// A chunk's rank among those of [`Plan::content`].
///
/// Bitmaps are indexed by slot, so that they grow with the image and not with the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot(pub u64);

/// `count` chunks, from `first` on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChunkRange {
    pub first: ChunkIndex,
    pub count: u64,
}

impl ChunkRange {
    pub fn contains(&self, chunk: ChunkIndex) -> bool {
        chunk >= self.first && chunk.0 - self.first.0 < self.count
    }

    /// The first chunk after the range.
    pub fn end(&self) -> ChunkIndex {
        ChunkIndex(self.first.0.saturating_add(self.count))
    }
}

/// Where a disk view lies on its disk. It never changes once a deployment is bound.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Everything that must be written: the image, the config drive and the backup table. The
    /// ranges ascend, and overlap neither each other nor `map`.
    pub content: Vec<ChunkRange>,
    /// The chunks of `content` that make the disk bootable, and so reach their place last: those
    /// with the disk's first and last sector.
    pub tables: Vec<ChunkIndex>,
    /// The partition lent to the hypervisor, of at least [`map_partition_bytes`].
    pub map: ChunkRange,
}

impl Plan {
    pub fn slots(&self) -> u64 {
        self.content.iter().map(|range| range.count).sum()
    }

    pub fn slot_of(&self, chunk: ChunkIndex) -> Option<Slot> {
        let mut before = 0;
        for range in &self.content {
            if range.contains(chunk) {
                return Some(Slot(before + chunk.0 - range.first.0));
            }
            before += range.count;
        }
        None
    }

    pub fn chunk_of(&self, Slot(mut rank): Slot) -> Option<ChunkIndex> {
        for range in &self.content {
            if rank < range.count {
                return Some(ChunkIndex(range.first.0 + rank));
            }
            rank -= range.count;
        }
        None
    }
}

/// The size of the map partition for a view with this much content, in whole MiB.
pub fn map_partition_bytes(content_bytes: u64) -> u64 {
    const MIB: u64 = 1 << 20;
    // Half a MiB for the tables' copies, and four bits a chunk for two maps and their headers.
    (MIB / 2 + content_bytes.div_ceil(2 * CHUNK_BYTES as u64)).next_multiple_of(MIB)
}
