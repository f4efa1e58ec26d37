//! The device's side of a queue.

use std::sync::atomic::{Ordering, fence};

use virtio_bindings::virtio_ring::{
    VIRTIO_RING_F_EVENT_IDX, VRING_AVAIL_F_NO_INTERRUPT, VRING_USED_F_NO_NOTIFY,
};

use crate::journal::Journal;
use crate::rings::{FLAGS, INDEX, has_passed};
use crate::{Area, Chain, Fault, Memory, Rings, feature};

pub struct Queue {
    rings: Rings,
    journal: Option<Journal>,
    has_event_index: bool,
    /// The available index as it was last read, which spares a cache miss for each chain.
    offered: u16,
    taken: u16,
    used: u16,
    published: u16,
}

impl Queue {
    /// Goes on behind what has been given back. That repeats all that an earlier device had begun,
    /// if it gave chains back in order.
    pub fn new(rings: Rings, features: u64) -> Self {
        let used = rings.used_index();
        let queue = Self {
            rings,
            journal: None,
            has_event_index: features & feature(VIRTIO_RING_F_EVENT_IDX) != 0,
            offered: used,
            taken: used,
            used,
            published: used,
        };
        queue.refuse_kicks();
        queue
    }

    /// For a device that gives chains back in any order. `journal` has [`JOURNAL_BYTES`] that
    /// outlive it, and are zero after a reset. Returns the heads that are still owed an answer.
    ///
    /// [`JOURNAL_BYTES`]: crate::JOURNAL_BYTES
    pub fn with_journal(rings: Rings, features: u64, journal: Area) -> (Self, Vec<u16>) {
        let mut queue = Self::new(rings, features);
        let journal = Journal(journal);
        journal.settle(&queue.rings, queue.used);
        let open = journal.open(queue.rings.size);
        queue.taken = queue.used.wrapping_add(open.len() as u16);
        (queue.offered, queue.journal) = (queue.taken, Some(journal));
        (queue, open)
    }

    pub fn size(&self) -> u16 {
        self.rings.size
    }

    /// Takes the next chain, if there is one.
    #[inline]
    pub fn take(&mut self, memory: &Memory, chain: &mut Chain) -> Result<bool, Fault> {
        if self.taken == self.offered {
            let offered = self.rings.available_index();
            if offered.wrapping_sub(self.taken) > self.rings.size {
                return Err(Fault::Index);
            }
            self.offered = offered;
            if offered == self.taken {
                return Ok(false);
            }
        }
        let entry = self.rings.available_entry(self.taken);
        self.load(self.rings.available.bytes().load(entry), memory, chain)?;
        if let Some(journal) = &self.journal {
            journal.begin(chain.head)?;
        }
        self.taken = self.taken.wrapping_add(1);
        Ok(true)
    }

    /// Reads a chain that was taken earlier.
    #[inline]
    pub fn load(&self, head: u16, memory: &Memory, chain: &mut Chain) -> Result<(), Fault> {
        chain.load(self.rings.descriptors.bytes(), head, memory)
    }

    /// The driver sees it once it is [published](Self::publish).
    #[inline]
    pub fn give_back(&mut self, head: u16, written: u32) {
        let (ring, entry) = (self.rings.used.bytes(), self.rings.used_entry(self.used));
        ring.store(entry, u32::from(head));
        ring.store(entry + 4, written);
        self.used = self.used.wrapping_add(1);
    }

    /// If anything was given back, says whether the driver wants an interrupt for it.
    #[inline]
    pub fn publish(&mut self) -> Option<bool> {
        self.publish_with(|_| {})
    }

    /// The same, for a driver that reads the index from wherever `mirror` puts it.
    #[inline]
    pub fn publish_with(&mut self, mirror: impl FnOnce(u16)) -> Option<bool> {
        let (old, new) = (self.published, self.used);
        if old == new {
            return None;
        }
        self.published = new;
        self.rings.used.bytes().store(INDEX, new);
        if let Some(journal) = &self.journal {
            journal.settle(&self.rings, new);
        }
        mirror(new);
        fence(Ordering::SeqCst);
        let available = self.rings.available.bytes();
        Some(match self.has_event_index {
            true => has_passed(available.load(self.rings.used_event()), old, new),
            false => available.load::<u16>(FLAGS) & VRING_AVAIL_F_NO_INTERRUPT as u16 == 0,
        })
    }

    /// How many chains the driver can see given back, modulo 2¹⁶.
    pub fn published(&self) -> u16 {
        self.published
    }

    /// Before a sleep. Says whether a chain has come meanwhile, for which no kick may follow.
    pub fn ask_for_kicks(&self) -> bool {
        let used = self.rings.used.bytes();
        match self.has_event_index {
            true => used.store(self.rings.available_event(), self.taken),
            false => used.store(FLAGS, 0u16),
        }
        fence(Ordering::SeqCst);
        self.rings.available_index() != self.taken
    }

    /// Also takes back a request for a kick that has not come, at the cost of a store that the
    /// driver's cache must fetch.
    pub fn cancel_kicks(&self) {
        self.refuse_kicks();
        if self.has_event_index {
            let (event, behind) = (self.rings.available_event(), self.taken.wrapping_sub(1));
            self.rings.used.bytes().store(event, behind);
        }
    }

    /// An event index that is left behind asks for none by itself.
    pub fn refuse_kicks(&self) {
        if !self.has_event_index {
            let flags = VRING_USED_F_NO_NOTIFY as u16;
            self.rings.used.bytes().store(FLAGS, flags);
        }
    }
}
