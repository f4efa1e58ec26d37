//! Where each part of a view lives while the disk is being filled.
//!
//! The map partition holds a copy of each table chunk, and then the two copies of the fill map.

use core::ops::Range;

use lostwax_hal::Span;
use lostwax_wire::{CHUNK_BYTES, ChunkIndex, Plan, Slot};

use crate::map::{self, MapCopy, PageIndex};

pub(crate) const CHUNK: u64 = CHUNK_BYTES as u64;

/// A [`Plan`] that was checked against its disk.
pub(crate) struct Layout {
    plan: Plan,
    disk_bytes: u64,
    slots: u64,
}

impl Layout {
    pub fn new(plan: Plan, disk_bytes: u64) -> Option<Self> {
        let disk_end = ChunkIndex(disk_bytes.div_ceil(CHUNK));
        let (content, map) = (&plan.content, plan.map);
        let sound = content.is_sorted_by(|a, b| a.end() <= b.first)
            && content.iter().all(|range| {
                range.end() <= disk_end && (range.end() <= map.first || map.end() <= range.first)
            })
            && map.end() <= ChunkIndex::containing(disk_bytes)
            && plan.tables.is_sorted_by(|a, b| a < b)
            && plan.tables.iter().all(|&t| plan.slot_of(t).is_some());
        if !sound {
            return None;
        }
        let slots = plan.slots();
        let layout = Self {
            plan,
            disk_bytes,
            slots,
        };
        let used = layout
            .map_page(MapCopy::Second, map::last_page(slots))
            .end();
        (used <= layout.map_partition().end()).then_some(layout)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn disk_bytes(&self) -> u64 {
        self.disk_bytes
    }

    pub fn slots(&self) -> u64 {
        self.slots
    }

    pub fn tables(&self) -> &[ChunkIndex] {
        &self.plan.tables
    }

    pub fn slot_of(&self, chunk: ChunkIndex) -> Option<Slot> {
        self.plan.slot_of(chunk)
    }

    pub fn chunk_of(&self, slot: Slot) -> ChunkIndex {
        self.plan.chunk_of(slot).expect("a slot of this view")
    }

    /// The slots of the view that a span touches.
    pub fn slots_in(&self, span: Span) -> Range<u64> {
        let first = self.slots_before(span.offset / CHUNK);
        match span.length {
            0 => first..first,
            _ => first..self.slots_before(span.end().div_ceil(CHUNK)),
        }
    }

    /// The slots that lie wholly within a span.
    pub fn slots_within(&self, span: Span) -> Range<u64> {
        let end = match span.end() >= self.disk_bytes {
            true => self.slots,
            false => self.slots_before(span.end() / CHUNK),
        };
        self.slots_before(span.offset.div_ceil(CHUNK))..end
    }

    /// The slots from a chunk on.
    pub fn slots_from(&self, first: ChunkIndex) -> Range<u64> {
        self.slots_before(first.0)..self.slots
    }

    fn slots_before(&self, chunk: u64) -> u64 {
        let ranges = self.plan.content.iter();
        let before = ranges.map(|range| chunk.saturating_sub(range.first.0).min(range.count));
        before.sum()
    }

    /// A chunk's true place on the disk.
    pub fn home(&self, chunk: ChunkIndex) -> Span {
        Span::new(chunk.offset(), CHUNK.min(self.disk_bytes - chunk.offset()))
    }

    /// Where a chunk is kept until the tables are published.
    pub fn lodging(&self, chunk: ChunkIndex) -> Span {
        let home = self.home(chunk);
        match self.plan.tables.iter().position(|&table| table == chunk) {
            Some(rank) => Span::new(
                self.plan.map.first.offset() + rank as u64 * CHUNK,
                home.length,
            ),
            None => home,
        }
    }

    /// The first byte of a span that belongs to a table.
    pub fn first_in_tables(&self, span: Span) -> Option<u64> {
        let mut homes = self.plan.tables.iter().map(|&table| self.home(table));
        let home = homes.find(|&home| overlap(home, span))?;
        Some(home.offset.max(span.offset))
    }

    pub fn touches_map(&self, span: Span) -> bool {
        overlap(self.map_partition(), span)
    }

    pub fn map_partition(&self) -> Span {
        Span::new(self.plan.map.first.offset(), self.plan.map.count * CHUNK)
    }

    pub fn map_page(&self, copy: MapCopy, PageIndex(page): PageIndex) -> Span {
        let page_bytes = map::PAGE_BYTES as u64;
        // Whole chunks apart, so that no physical sector holds a part of both copies.
        let copy_bytes = (map::pages_for(self.slots) as u64 * page_bytes).next_multiple_of(CHUNK);
        let first = self.plan.map.first.offset() + self.plan.tables.len() as u64 * CHUNK;
        let offset = first + copy as u64 * copy_bytes + page as u64 * page_bytes;
        Span::new(offset, page_bytes)
    }
}

pub(crate) fn overlap(a: Span, b: Span) -> bool {
    a.offset.max(b.offset) < a.end().min(b.end())
}
