//! The driver's side of a queue. Which descriptors are free is its user's business.

use std::sync::atomic::{Ordering, fence};

use virtio_bindings::virtio_ring::{
    VIRTIO_RING_F_EVENT_IDX, VRING_AVAIL_F_NO_INTERRUPT, VRING_USED_F_NO_NOTIFY,
};

use crate::rings::{FLAGS, INDEX, has_passed};
use crate::{Descriptor, Rings, feature};

/// An entry of the used ring, as the device wrote it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Used {
    pub head: u32,
    pub written: u32,
}

pub struct Driver {
    rings: Rings,
    has_event_index: bool,
    offered: u16,
    published: u16,
}

impl Driver {
    /// Goes on behind what has been offered.
    pub fn new(rings: Rings, features: u64) -> Self {
        let offered = rings.available_index();
        Self {
            rings,
            has_event_index: features & feature(VIRTIO_RING_F_EVENT_IDX) != 0,
            offered,
            published: offered,
        }
    }

    pub fn rings(&self) -> &Rings {
        &self.rings
    }

    /// How many chains have been offered, modulo 2¹⁶.
    #[inline]
    pub fn offered(&self) -> u16 {
        self.offered
    }

    #[inline]
    pub fn describe(&self, number: u16, descriptor: Descriptor) {
        descriptor.store(self.rings.descriptors.bytes(), number);
    }

    /// The device sees it once it is [published](Self::publish).
    #[inline]
    pub fn offer(&mut self, head: u16) {
        let (ring, entry) = (
            self.rings.available.bytes(),
            self.rings.available_entry(self.offered),
        );
        // A store would take the line from the device's cache.
        if ring.load::<u16>(entry) != head {
            ring.store(entry, head);
        }
        self.offered = self.offered.wrapping_add(1);
    }

    /// If anything was offered, says whether the device wants a kick for it.
    #[inline]
    pub fn publish(&mut self) -> Option<bool> {
        let (old, new) = (self.published, self.offered);
        if old == new {
            return None;
        }
        self.published = new;
        self.rings.available.bytes().store(INDEX, new);
        fence(Ordering::SeqCst);
        let used = self.rings.used.bytes();
        Some(match self.has_event_index {
            true => has_passed(used.load(self.rings.available_event()), old, new),
            false => used.load::<u16>(FLAGS) & VRING_USED_F_NO_NOTIFY as u16 == 0,
        })
    }

    #[inline]
    pub fn used(&self, index: u16) -> Used {
        let (ring, entry) = (self.rings.used.bytes(), self.rings.used_entry(index));
        Used {
            head: ring.load(entry),
            written: ring.load(entry + 4),
        }
    }

    /// Before a sleep, with so many chains seen. Look at the device's index once more afterwards.
    pub fn ask_for_interrupts(&self, seen: u16) {
        let available = self.rings.available.bytes();
        match self.has_event_index {
            true => available.store(self.rings.used_event(), seen),
            false => available.store(FLAGS, 0u16),
        }
        fence(Ordering::SeqCst);
    }

    pub fn refuse_interrupts(&self) {
        if !self.has_event_index {
            let flags = VRING_AVAIL_F_NO_INTERRUPT as u16;
            self.rings.available.bytes().store(FLAGS, flags);
        }
    }
}
