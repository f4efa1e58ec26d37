//! Bringing chunks from the service to the disk.

use alloc::collections::{BTreeMap, BTreeSet};
use core::ops::Range;

use lostwax_hal::{Datagrams, DiskOp, MAX_ZERO_BYTES, Span};
use lostwax_wire::{Blob, CHUNK_BYTES, Object, Slot};

use crate::Service;
use crate::bitmap::{Bitmap, first_set};
use crate::layout::{CHUNK, Layout};
use crate::map::FillMap;

/// Chunks on their way or waiting for the disk. This bounds the memory that they take.
const MAX_CHUNKS: usize = 24;

/// The background's part of those, which is all that a guest's request can find ahead of it.
const MAX_BACKGROUND_CHUNKS: usize = 8;

/// Bounds the time that one poll spends decompressing.
const MAX_CHUNKS_PER_WRITE: usize = 4;

/// A disk operation, and the slots that are filled once it succeeds.
pub(crate) struct Fill {
    pub op: DiskOp,
    pub slots: Range<u64>,
}

pub(crate) struct Filler {
    holes: Bitmap,
    fetching: BTreeSet<Slot>,
    arrived: BTreeMap<Slot, Blob>,
    /// The background has asked for all data before this slot.
    next_data: Slot,
    /// All holes before this slot are filled.
    next_hole: Slot,
    /// The latest chunk that did not decode, until it does.
    undecodable: Option<Slot>,
    /// After such a chunk, nothing is asked for until [`Self::wake`].
    resting: bool,
    pub fetched_bytes: u64,
}

impl Filler {
    pub fn new(holes: Bitmap) -> Self {
        Self {
            holes,
            fetching: BTreeSet::new(),
            arrived: BTreeMap::new(),
            next_data: Slot(0),
            next_hole: Slot(0),
            undecodable: None,
            resting: false,
            fetched_bytes: 0,
        }
    }

    /// Whether anything is on its way or waiting for the disk.
    pub fn is_busy(&self) -> bool {
        self.chunks() > 0
    }

    pub fn has_asked_for_all(&self, layout: &Layout) -> bool {
        self.next_data.0 == layout.slots()
    }

    pub fn is_stalled(&self) -> bool {
        self.undecodable.is_some()
    }

    pub fn wake(&mut self) {
        self.resting = false;
    }

    pub fn collect(&mut self, layout: &Layout, service: &mut Service<impl Datagrams>) {
        while let Some((object, blob)) = service.take_fetched() {
            if let Object::Chunk(chunk) = object
                && let Some(slot) = layout.slot_of(chunk)
                && self.fetching.remove(&slot)
            {
                self.fetched_bytes += CHUNK;
                self.arrived.insert(slot, blob);
            }
        }
    }

    /// Fetches slots that the guest waits for, as far as there is room.
    pub fn fetch_wanted(
        &mut self,
        wanted: impl Iterator<Item = Slot>,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        for slot in wanted {
            if !self.has_room(MAX_CHUNKS, service) {
                return;
            }
            if !self.holes.get(slot) {
                self.fetch(slot, true, layout, service);
            }
        }
    }

    pub fn fetch_background(
        &mut self,
        map: &FillMap,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        let end = Slot(layout.slots());
        while self.has_room(MAX_BACKGROUND_CHUNKS, service) {
            let missing = |n: usize| !map.filled().words[n] & !self.holes.words[n];
            let Some(slot) = first_set(self.next_data, end, missing) else {
                self.next_data = end;
                return;
            };
            self.next_data = Slot(slot.0 + 1);
            self.fetch(slot, false, layout, service);
        }
    }

    /// Zeros the first run of holes among slots that the guest waits for.
    pub fn zero_wanted(&self, wanted: impl Iterator<Item = Slot>, layout: &Layout) -> Option<Fill> {
        let holes = wanted.filter(|&slot| self.holes.get(slot));
        run(
            holes.take((MAX_ZERO_BYTES / CHUNK) as usize),
            layout,
            DiskOp::Zero,
        )
    }

    pub fn zero_background(&mut self, map: &FillMap, layout: &Layout) -> Option<Fill> {
        let end = Slot(layout.slots());
        let missing = |n: usize| !map.filled().words[n] & self.holes.words[n];
        self.next_hole = first_set(self.next_hole, end, missing).unwrap_or(end);
        let holes = (self.next_hole.0..end.0).map(Slot);
        let holes = holes.take_while(|&slot| self.holes.get(slot) && !map.is_filled(slot));
        self.zero_wanted(holes, layout)
    }

    /// Decodes a run of arrived chunks into `buffer`, from the first that the guest waits for, or
    /// else from the lowest.
    pub fn write_arrived(
        &mut self,
        mut wanted: impl Iterator<Item = Slot>,
        layout: &Layout,
        buffer: &mut [u8],
    ) -> Option<Fill> {
        let lowest = *self.arrived.keys().next()?;
        let first = wanted.find(|slot| self.arrived.contains_key(slot));
        let blobs = self.arrived.range(first.unwrap_or(lowest)..);
        let slots = blobs.clone().map(|(&slot, _)| slot);
        let fill = run(slots.take(MAX_CHUNKS_PER_WRITE), layout, DiskOp::Write)?;

        let (rooms, _) = buffer.as_chunks_mut::<CHUNK_BYTES>();
        let undecodable = blobs
            .zip(rooms)
            .take(fill.slots.clone().count())
            .find_map(|((&slot, blob), room)| blob.decode(room).is_err().then_some(slot));
        if let Some(slot) = undecodable {
            if self.undecodable.replace(slot).is_none() {
                log::warn!("the image service sent a chunk that does not decode; asking again");
            }
            self.arrived.remove(&slot);
            self.next_data = self.next_data.min(slot);
            self.resting = true;
            return None;
        }
        Some(fill)
    }

    pub fn done(&mut self, slots: Range<u64>, map: &mut FillMap) {
        for slot in slots.map(Slot) {
            self.arrived.remove(&slot);
            self.undecodable.take_if(|bad| *bad == slot);
            map.mark_filled(slot);
        }
    }

    fn has_room(&self, limit: usize, service: &Service<impl Datagrams>) -> bool {
        !self.resting && self.chunks() < limit && service.can_fetch()
    }

    fn chunks(&self) -> usize {
        self.fetching.len() + self.arrived.len()
    }

    fn fetch(
        &mut self,
        slot: Slot,
        urgent: bool,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        if !self.arrived.contains_key(&slot) && self.fetching.insert(slot) {
            service.fetch(Object::Chunk(layout.chunk_of(slot)), urgent);
        }
    }
}

/// One operation on as many of the leading `slots` as follow each other on the disk.
fn run(
    mut slots: impl Iterator<Item = Slot>,
    layout: &Layout,
    op: fn(Span) -> DiskOp,
) -> Option<Fill> {
    let first = slots.next()?;
    let mut covered = first.0..first.0 + 1;
    let mut span = layout.lodging(layout.chunk_of(first));
    for slot in slots {
        let next = layout.lodging(layout.chunk_of(slot));
        if slot.0 != covered.end || next.offset != span.end() {
            break;
        }
        covered.end += 1;
        span.length += next.length;
    }
    Some(Fill {
        op: op(span),
        slots: covered,
    })
}
