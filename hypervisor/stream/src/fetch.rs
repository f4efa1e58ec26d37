//! Chunks on their way from the service, or waiting for the disk.

use alloc::collections::BTreeMap;

use lostwax_hal::Datagrams;
use lostwax_wire::{Blob, Object, Slot};

use crate::Service;
use crate::layout::{CHUNK, Layout};
use crate::map::{FillMap, Kind};

/// Why a chunk is fetched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Demand,
    Ahead,
    Background,
}

impl Purpose {
    /// How many chunks there may be in all before this purpose gets no more. That bounds the
    /// memory, and what a demand can find ahead of it, and it always leaves room for a demand.
    fn limit(self) -> usize {
        match self {
            Self::Demand => 24,
            Self::Ahead => 16,
            Self::Background => 8,
        }
    }
}

#[derive(Default)]
pub(crate) struct Fetcher {
    in_flight: BTreeMap<Slot, Purpose>,
    pub arrived: BTreeMap<Slot, Blob>,
    /// The background has asked for all data before this slot.
    next_data: u64,
    pub fetched_bytes: u64,
}

impl Fetcher {
    pub fn is_waiting(&self) -> bool {
        !self.in_flight.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.chunks() == 0
    }

    /// Whether chunks take the room that is kept for demands, perhaps of withdrawn commands.
    pub fn is_crowded(&self) -> bool {
        self.chunks() > Purpose::Ahead.limit()
    }

    pub fn has(&self, slot: Slot) -> bool {
        self.arrived.contains_key(&slot) || self.in_flight.contains_key(&slot)
    }

    /// A multicast group may send one batch while the last is written.
    pub fn room_for_shared(&self) -> usize {
        Purpose::Ahead.limit().saturating_sub(self.chunks())
    }

    pub fn has_asked_for_all(&self, layout: &Layout) -> bool {
        self.next_data == layout.slots()
    }

    pub fn start_over(&mut self) {
        self.next_data = 0;
    }

    pub fn collect(
        &mut self,
        map: &FillMap,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        while let Some((object, blob)) = service.take_fetched() {
            if let Object::Chunk(chunk) = object
                && let Some(slot) = layout.slot_of(chunk)
                && self.in_flight.remove(&slot).is_some()
            {
                self.keep(slot, blob, map);
            }
        }
        while let Some((chunk, blob)) = service.take_shared() {
            if let Some(slot) = layout.slot_of(chunk) {
                self.keep(slot, blob, map);
            }
        }
    }

    /// Asks for as many of the slots as there is room for.
    pub fn fetch(
        &mut self,
        mut slots: impl Iterator<Item = Slot>,
        purpose: Purpose,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        while self.has_room(purpose, service)
            && let Some(slot) = slots.next()
        {
            self.ask(slot, purpose, layout, service);
        }
    }

    pub fn fetch_background(
        &mut self,
        map: &FillMap,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        let end = layout.slots();
        while !service.is_sharing() && self.has_room(Purpose::Background, service) {
            let Some(slot) = map.unfilled(self.next_data..end, Kind::Data).next() else {
                self.next_data = end;
                return;
            };
            self.next_data = slot.0 + 1;
            self.ask(slot, Purpose::Background, layout, service);
        }
    }

    fn keep(&mut self, slot: Slot, blob: Blob, map: &FillMap) {
        self.fetched_bytes += CHUNK;
        // The guest may have cleared it meanwhile, or not waited for a group to send it.
        if !map.is_filled(slot) {
            self.arrived.insert(slot, blob);
        }
    }

    fn has_room(&self, purpose: Purpose, service: &Service<impl Datagrams>) -> bool {
        let is_first = || self.in_flight.values().all(|&other| other != purpose);
        self.chunks() < purpose.limit()
            && (service.can_fetch() || (purpose == Purpose::Demand && is_first()))
    }

    fn chunks(&self) -> usize {
        self.in_flight.len() + self.arrived.len()
    }

    fn ask(
        &mut self,
        slot: Slot,
        purpose: Purpose,
        layout: &Layout,
        service: &mut Service<impl Datagrams>,
    ) {
        if !self.has(slot) {
            self.in_flight.insert(slot, purpose);
            let object = Object::Chunk(layout.chunk_of(slot));
            service.fetch(object, purpose == Purpose::Demand);
        }
    }
}
