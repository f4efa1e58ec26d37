//! Disk views to deploy.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use lostwax_hal::Span;
use lostwax_sim::contents::{Contents, Run};
use lostwax_wire::{
    Blob, CHUNK_BYTES, ChunkIndex, ChunkRange, Plan, SLOTS_PER_HOLE_PAGE, map_partition_bytes,
};

use crate::{CHUNK, SECTOR, chunks};

/// By chunk: the image 0..10, of which 3, 4, 5 and 8 are holes; free space 10..12; the config drive
/// 12; the map partition 13..29; the backup table 29 and 30, which the disk's end cuts short.
pub static SMALL: LazyLock<View> = LazyLock::new(|| View::new(10, &SMALL_DATA));

/// The same, with sectors of 4096 bytes.
pub static SMALL_4KN: LazyLock<View> = LazyLock::new(|| View::with_sectors(10, &SMALL_DATA, 4096));

const SMALL_DATA: [u64; 6] = [0, 1, 2, 6, 7, 9];

pub struct View {
    pub plan: Plan,
    pub disk_bytes: u64,
    pub sector_bytes: u32,
    /// What the guest must see. Where the view says nothing, that is the disk's garbage.
    pub contents: Contents,
    /// The chunks that are not holes.
    pub data: BTreeMap<u64, Blob>,
    pub hole_pages: Vec<Blob>,
}

impl View {
    /// An image that is all holes but for the `data` chunks, on a disk laid out like [`SMALL`]'s.
    pub fn new(image_chunks: u64, data: &[u64]) -> Self {
        Self::with_sectors(image_chunks, data, SECTOR as u32)
    }

    fn with_sectors(image_chunks: u64, data: &[u64], sector_bytes: u32) -> Self {
        let range = |first, count| ChunkRange {
            first: ChunkIndex(first),
            count,
        };
        let config = image_chunks + 2;
        let map_bytes = map_partition_bytes((image_chunks + 3) * CHUNK);
        let map = range(config + 1, map_bytes / CHUNK);
        let last = map.end().0 + 1;
        let plan = Plan {
            content: vec![range(0, image_chunks), range(config, 1), range(last - 1, 2)],
            tables: vec![ChunkIndex(0), ChunkIndex(last)],
            map,
        };
        let disk_bytes = last * CHUNK + 3 * u64::from(sector_bytes);

        let mut contents = Contents::default();
        contents.put(Run::zeros(chunks(0, image_chunks)));
        contents.put(Run::zeros(chunks(config, last + 1 - config)));
        let pages = plan.slots().div_ceil(SLOTS_PER_HOLE_PAGE) as usize;
        let mut holes = vec![0xFF; pages * CHUNK_BYTES];
        let data = data.iter().copied().chain([config, last - 1, last]);
        let data = data.map(|chunk| {
            let span = Span::new(chunk * CHUNK, CHUNK.min(disk_bytes - chunk * CHUNK));
            contents.put(Run::of(span.offset, &labelled(span, 0)));
            let slot = plan.slot_of(ChunkIndex(chunk)).unwrap().0 as usize;
            holes[slot / 8] &= !(1 << (slot % 8));
            let bytes = contents.read(chunks(chunk, 1));
            (chunk, Blob::encode(bytes.first_chunk().unwrap()))
        });
        Self {
            data: data.collect(),
            hole_pages: holes.as_chunks().0.iter().map(Blob::encode).collect(),
            plan,
            disk_bytes,
            sector_bytes,
            contents,
        }
    }

    pub fn whole(&self) -> Span {
        Span::new(0, self.disk_bytes)
    }

    /// The disk's first chunk, and its last.
    pub fn tables(&self) -> [Span; 2] {
        let last = self.plan.tables[1].offset();
        [chunks(0, 1), Span::new(last, self.disk_bytes - last)]
    }

    /// The rest of the disk, before the map partition and after it.
    pub fn body(&self) -> [Span; 2] {
        let map = self.plan.map;
        [chunks(1, map.first.0 - 1), chunks(map.end().0, 1)]
    }

    pub fn map_partition(&self) -> Span {
        chunks(self.plan.map.first.0, self.plan.map.count)
    }

    /// Where a table chunk is kept during the copy.
    pub fn lodging(&self, table: usize) -> Span {
        let offset = self.map_partition().offset + table as u64 * CHUNK;
        Span::new(offset, self.tables()[table].length)
    }

    /// A page in each copy of a fill map of at most 16 pages.
    pub fn map_page(&self, page: u64) -> [Span; 2] {
        let start = self.map_partition().offset + page * 4096;
        [2, 3].map(|chunk| Span::new(start + chunk * CHUNK, 4096))
    }
}

/// Sectors that each name their own place and their writer, so that none passes for another.
pub(crate) fn labelled(span: Span, writer: u32) -> Vec<u8> {
    let sector = |lba: u64| {
        let label = [(lba as u32).to_le_bytes(), (!writer).to_le_bytes()];
        label.as_flattened().repeat(SECTOR as usize / 8)
    };
    let lbas = span.offset / SECTOR..span.end() / SECTOR;
    lbas.map(sector).collect::<Vec<_>>().concat()
}
