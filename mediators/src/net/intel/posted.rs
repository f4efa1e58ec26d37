//! Follows the buffers that the guest gives a card to receive in.
//!
//! The card writes over a descriptor's addresses when it fills it, so they are remembered as the tail
//! passes them. A buffer is noted when its slot is given again, or when it is found filled.

use alloc::vec::Vec;

use lostwax_hal::{DmaLog, GuestMemory, GuestPhys, Registers};

use super::regs;
use super::ring::{self, MAX_SLOTS, Ring};
use crate::net::tenant::{Mapped, REARRANGED, page_of};
use crate::register::Block;
use crate::state::Refusal;

pub struct Posted<R, M> {
    start: u64,
    card: Block<R>,
    memory: M,
    ring: Ring,
    /// What each slot held when it was last given to the card.
    slots: Vec<[u64; 2]>,
    is_lost: bool,
}

impl<R: Registers + Clone, M: GuestMemory> Posted<R, M> {
    /// A slot that is already written back gives no address, but then its buffer is filled before the
    /// copy starts.
    pub fn new(Mapped { start, card }: Mapped<R>, memory: M) -> Self {
        let ring = Ring::read(&ring::registers(&card, regs::RECEIVE_RING));
        let slots = 0..ring.slots().min(MAX_SLOTS);
        let slots = slots.map(|slot| memory.load(ring.slot(slot)).unwrap_or_default());
        Self {
            slots: slots.collect(),
            start,
            card,
            memory,
            ring,
            is_lost: false,
        }
    }

    pub fn page(&self) -> GuestPhys {
        page_of(self.start + regs::RECEIVE_RING as u64)
    }

    /// Whether the log is whole, for a card whose registers are now at `start`.
    pub fn has_followed(&self, start: u64) -> bool {
        !self.is_lost && start == self.start && self.now().place() == self.ring.place()
    }

    pub fn before_write(
        &mut self,
        at: GuestPhys,
        bytes: u8,
        value: u64,
        log: &mut dyn DmaLog,
    ) -> Result<(), Refusal> {
        let first = self.start + regs::RECEIVE_RING as u64;
        let tail = first + regs::RING_TAIL.offset as u64;
        if at.0 == tail && bytes >= 2 {
            self.post(value as u16, log);
        } else if at.0 < tail + 4 && at.plus(bytes.into()).0 > first {
            self.is_lost = true;
            return Err(REARRANGED);
        }
        Ok(())
    }

    pub fn collect(&self, log: &mut dyn DmaLog) {
        let ring = self.now();
        ring.note(log);
        Ring::read(&ring::registers(&self.card, regs::TRANSMIT_RING)).note(log);
        let sizes = ring::buffer_bytes(&self.card);
        // With the head at the tail the card has filled them all.
        let all = (0..self.slots.len() as u32).filter(|_| ring.head == ring.tail);
        for slot in ring.between(ring.tail, ring.head).chain(all) {
            self.note(slot, sizes, log);
        }
    }

    fn post(&mut self, tail: u16, log: &mut dyn DmaLog) {
        let registers = ring::registers(&self.card, regs::RECEIVE_RING);
        let (before, sizes) = (
            registers.read(regs::RING_TAIL) as u16,
            ring::buffer_bytes(&self.card),
        );
        for slot in self.ring.between(before, tail) {
            self.note(slot, sizes, log);
            if let Some(held) = self.slots.get_mut(slot as usize) {
                *held = self.memory.load(self.ring.slot(slot)).unwrap_or_default();
            }
        }
    }

    fn note(&self, slot: u32, sizes: [[u32; 2]; 2], log: &mut dyn DmaLog) {
        let addresses = self.slots.get(slot as usize).into_iter().flatten();
        for (&address, bytes) in addresses.zip(sizes[slot as usize % 2]) {
            if bytes != 0 && address.checked_add(bytes.into()).is_some() {
                log.note(GuestPhys(address), bytes.into());
            }
        }
    }

    fn now(&self) -> Ring {
        Ring::read(&ring::registers(&self.card, regs::RECEIVE_RING))
    }
}
