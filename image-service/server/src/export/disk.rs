//! What both protocols serve: an image's bytes, as holes and checked chunks.

use std::ops::Range;

use lostwax_wire::{CHUNK_BYTES, ChunkIndex};

pub const CHUNK: u64 = CHUNK_BYTES as u64;

static ZEROS: [u8; CHUNK_BYTES] = [0; CHUNK_BYTES];

/// Why bytes cannot be had.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the image is damaged here; import it again to repair it")]
    Damaged,
    #[error("the server cannot reach its store; try again later")]
    Outage,
    #[error("the export was withdrawn")]
    Withdrawn,
}

/// A whole chunk, shared with the store's cache.
pub type Bytes = Box<dyn AsRef<[u8]>>;

pub trait Disk: Send + Sync {
    fn name(&self) -> &str;

    fn size(&self) -> u64;

    fn is_hole(&self, at: ChunkIndex) -> bool;

    /// May wait for the store. A hole is `None`, and past the disk's end there are zeros.
    fn chunk(&self, at: ChunkIndex) -> Result<Option<Bytes>, Fault>;

    /// A hint that `range` will be read soon.
    fn expect(&self, range: Range<u64>);
}

/// The part of a range that lies in one chunk.
pub struct Piece {
    pub range: Range<u64>,
    chunk: Option<Bytes>,
}

impl Piece {
    /// `range` is one of [`by_chunk`]'s.
    pub fn read(disk: &dyn Disk, range: Range<u64>) -> Result<Self, Fault> {
        let chunk = disk.chunk(ChunkIndex::containing(range.start))?;
        Ok(Self { range, chunk })
    }

    pub fn is_hole(&self) -> bool {
        self.chunk.is_none()
    }

    pub fn bytes(&self) -> &[u8] {
        let chunk = self.chunk.as_deref().map_or(&ZEROS[..], AsRef::as_ref);
        let Range { start, end } = self.range;
        &chunk[(start % CHUNK) as usize..][..(end - start) as usize]
    }
}

/// Cuts a range at the chunks' borders.
pub fn by_chunk(mut range: Range<u64>) -> impl Iterator<Item = Range<u64>> + Clone {
    std::iter::from_fn(move || {
        let start = range.start;
        range.start = range.end.min(start - start % CHUNK + CHUNK);
        (start < range.end).then_some(start..range.start)
    })
}
