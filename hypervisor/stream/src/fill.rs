//! Putting chunks on the disk.

use alloc::collections::BTreeMap;
use core::ops::Range;
use core::time::Duration;

use lostwax_hal::{DiskOp, MAX_ZERO_BYTES, Span};
use lostwax_wire::{CHUNK_BYTES, Slot, Stall};

use crate::fetch::Fetcher;
use crate::layout::{CHUNK, Layout};
use crate::map::{FillMap, Kind};
use crate::setback::{RETRY, Setbacks};
use crate::writes::Sectors;

/// Bounds the time that one poll spends decompressing.
const MAX_CHUNKS_PER_WRITE: u64 = 8;

const MAX_CHUNKS_PER_ZERO: u64 = MAX_ZERO_BYTES / CHUNK;

/// Where a chunk's bytes come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Service,
    Hole,
    /// It has data in the view, all of which the guest is clearing.
    Erased,
}

/// A chunk that is wanted on the disk.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub slot: Slot,
    pub source: Source,
}

impl Need {
    pub fn of(slot: Slot, map: &FillMap) -> Self {
        let source = match map.is_hole(slot) {
            true => Source::Hole,
            false => Source::Service,
        };
        Self { slot, source }
    }
}

/// A disk operation, and the slots that it fills.
pub(crate) struct Fill {
    pub source: Source,
    span: Span,
    slots: Range<u64>,
}

impl Fill {
    pub fn op(&self) -> DiskOp {
        match self.source {
            Source::Service => DiskOp::Write(self.span),
            Source::Hole | Source::Erased => DiskOp::Zero(self.span),
        }
    }
}

#[derive(Default)]
pub(crate) struct Filler {
    pub fetcher: Fetcher,
    pub setbacks: Setbacks,
    /// Chunks that must be filled again around the guest's writes, and their missing sectors.
    pub patches: BTreeMap<Slot, Sectors>,
    /// All holes before this slot are filled, or among the setbacks.
    next_hole: u64,
}

impl Filler {
    /// The background's next holes.
    pub fn next_holes(&mut self, map: &FillMap, layout: &Layout) -> Range<u64> {
        let end = layout.slots();
        let mut holes = map.unfilled(self.next_hole..end, Kind::Holes);
        let first = holes.find(|&slot| !self.setbacks.contains(slot));
        self.next_hole = first.map_or(end, |slot| slot.0);
        self.next_hole..end.min(self.next_hole + MAX_CHUNKS_PER_ZERO)
    }

    /// One operation for the first need that can be met now, and for those that follow it on the
    /// disk.
    pub fn plan(
        &self,
        mut needs: impl Iterator<Item = Need>,
        layout: &Layout,
        now: Duration,
    ) -> Option<Fill> {
        let has_arrived = |slot| self.fetcher.arrived.contains_key(&slot);
        let Need { slot, source } = needs.find(|need| {
            (need.source != Source::Service || has_arrived(need.slot))
                && self.setbacks.allow(need.slot, now)
        })?;
        let (mut span, mut slots) = (place(slot, layout), slot.0..slot.0 + 1);
        if let Some(missing) = self.patches.get(&slot) {
            span = missing.first_run(span);
        }
        let mut continues = |next: Slot| match source {
            Source::Service => next.0 - slot.0 < MAX_CHUNKS_PER_WRITE && has_arrived(next),
            Source::Hole | Source::Erased => {
                next.0 - slot.0 < MAX_CHUNKS_PER_ZERO
                    && needs
                        .next()
                        .is_some_and(|n| (n.slot, n.source) == (next, source))
            }
        };
        while !self.goes_alone(slot)
            && continues(Slot(slots.end))
            && !self.goes_alone(Slot(slots.end))
            && let next = place(Slot(slots.end), layout)
            && next.offset == span.end()
        {
            slots.end += 1;
            span.length += next.length;
        }
        Some(Fill {
            source,
            span,
            slots,
        })
    }

    /// Puts a fill's data in `buffer`, and says whether it could.
    pub fn load(&mut self, fill: &Fill, buffer: &mut [u8], now: Duration) -> bool {
        if fill.source != Source::Service {
            return true;
        }
        let (rooms, _) = buffer.as_chunks_mut::<CHUNK_BYTES>();
        for (slot, room) in fill.slots.clone().map(Slot).zip(rooms) {
            if self.fetcher.arrived[&slot].decode(room).is_err() {
                if !self.setbacks.has(Stall::Service) {
                    log::warn!("the image service sent a chunk that does not decode; asking again");
                }
                self.fetcher.arrived.remove(&slot);
                self.setbacks.add(slot, Stall::Service, now + RETRY);
                return false;
            }
        }
        let skipped = (fill.span.offset % CHUNK) as usize;
        if skipped > 0 {
            buffer.copy_within(skipped..CHUNK_BYTES, 0);
        }
        true
    }

    /// Says whether the fill was part of what the guest has written, and so belongs to its flush.
    pub fn done(&mut self, fill: Fill, map: &mut FillMap, layout: &Layout) -> bool {
        let first = Slot(fill.slots.start);
        if let Some(missing) = self.patches.get_mut(&first) {
            *missing = missing.without(Sectors::touched(place(first, layout), fill.span));
            if !missing.is_empty() {
                return true;
            }
        }
        for slot in fill.slots.map(Slot) {
            self.fetcher.arrived.remove(&slot);
            self.setbacks.remove(slot);
            map.mark_filled(slot);
        }
        self.patches.remove(&first).is_some() || fill.source == Source::Erased
    }

    pub fn failed(&mut self, fill: Fill, retry_at: Duration) {
        // Which of several chunks is bad remains to be found out, at once.
        let alone = fill.slots.clone().count() == 1;
        let due = if alone { retry_at } else { Duration::ZERO };
        for slot in fill.slots.map(Slot) {
            self.setbacks.add(slot, Stall::Disk, due);
            if alone {
                self.fetcher.arrived.remove(&slot);
            }
        }
    }

    /// The map has taken back the chunks that were not flushed. The guest had `written` to some.
    pub fn start_over(
        &mut self,
        written: impl Iterator<Item = (Slot, Sectors)>,
        map: &mut FillMap,
        layout: &Layout,
    ) {
        self.fetcher.start_over();
        self.next_hole = 0;
        for (slot, sectors) in written {
            let place = place(slot, layout);
            let missing = Sectors::touched(place, place).without(sectors);
            if missing.is_empty() {
                map.mark_filled(slot);
            } else if !map.is_filled(slot) {
                self.patches.insert(slot, missing);
            }
        }
    }

    fn goes_alone(&self, slot: Slot) -> bool {
        self.setbacks.contains(slot) || self.patches.contains_key(&slot)
    }
}

fn place(slot: Slot, layout: &Layout) -> Span {
    layout.lodging(layout.chunk_of(slot))
}
