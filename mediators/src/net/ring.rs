//! Buffers of one frame each, which go round between us and a card.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use core::sync::atomic::{Ordering, fence};

use lostwax_hal::{DmaBuffer, FRAME_OVERHEAD_BYTES, HostPhys, Pool};

use super::STANDARD_MTU;

const CACHE_LINE_BYTES: usize = 64;

/// A card's descriptors for one direction. The nth descriptor always names the nth buffer.
pub trait Descriptors {
    /// Slots come in the order in which the card returned them, and one always stays ours.
    fn give(&mut self, slot: usize, buffer: HostPhys, bytes: usize);

    /// Tells the card of the slots that it was given.
    fn notify(&mut self);

    /// A slot that the card has finished with. Most cards return the `oldest` that they hold.
    fn take(&mut self, oldest: usize) -> Option<Returned>;
}

/// The card's word, which nobody has checked.
pub struct Returned {
    pub slot: usize,
    /// How much of the buffer a whole and sound received frame fills.
    pub filled: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Receive,
    Transmit,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub slots: usize,
    pub buffer_bytes: usize,
    pub pool: Pool,
}

impl Shape {
    /// As many buffers of at least this size as a direction's memory holds, in eights.
    ///
    /// Receiving gets most of it: the ring must hold all that was asked for, because the next poll
    /// may be long in coming.
    pub fn of(direction: Direction, buffer_bytes: usize) -> Self {
        let buffer_bytes = buffer_bytes.next_multiple_of(CACHE_LINE_BYTES);
        let (most_slots, memory) = match direction {
            Direction::Receive => (1024, 2304 << 10),
            Direction::Transmit => (64, 288 << 10),
        };
        let slots = (memory / buffer_bytes / 8 * 8).min(most_slots);
        Self {
            slots,
            buffer_bytes,
            pool: Pool::Management,
        }
    }

    pub fn at_most(self, slots: usize) -> Self {
        let slots = self.slots.min(slots);
        Self { slots, ..self }
    }
}

/// The longest frame that a buffer must hold. Cards take standard frames whatever our MTU.
pub fn frame_bytes(mtu: usize) -> usize {
    mtu.max(STANDARD_MTU) + FRAME_OVERHEAD_BYTES
}

pub struct Ring {
    pub shape: Shape,
    descriptors: Box<dyn Descriptors>,
    buffers: DmaBuffer,
    ours: VecDeque<usize>,
    lent: VecDeque<usize>,
}

impl Ring {
    pub fn new(shape: Shape, descriptors: impl Descriptors + 'static) -> Self {
        Self {
            shape,
            descriptors: Box::new(descriptors),
            buffers: DmaBuffer::in_pool(shape.pool, shape.slots * shape.buffer_bytes),
            ours: (0..shape.slots).collect(),
            lent: VecDeque::with_capacity(shape.slots),
        }
    }

    pub fn can_lend(&self) -> bool {
        // One slot stays ours, or a full ring would look empty to a card with a head and a tail.
        self.ours.len() >= 2
    }

    /// Lends the card the first `bytes` of a buffer, and says whether there was one to lend.
    pub fn lend(&mut self, bytes: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        if !self.can_lend() {
            return false;
        }
        let slot = self.ours[0];
        let offset = slot * self.shape.buffer_bytes;
        fill(self.buffers.bytes(offset, bytes));
        fence(Ordering::Release);
        let buffer = self.buffers.address(offset);
        self.descriptors.give(slot, buffer, bytes);
        self.lent.extend(self.ours.pop_front());
        true
    }

    pub fn notify(&mut self) {
        self.descriptors.notify();
    }

    /// Takes back every buffer that the card has finished with.
    pub fn reclaim_all(&mut self) {
        for _ in 0..self.shape.slots {
            if self.reclaim().is_none() {
                break;
            }
        }
    }

    /// Takes a buffer back, with what the card received in it. That is empty unless it is sound.
    pub fn reclaim(&mut self) -> Option<&[u8]> {
        let Returned { slot, filled } = self.descriptors.take(*self.lent.front()?)?;
        let Some(at) = self.lent.iter().position(|&lent| lent == slot) else {
            return Some(&[]);
        };
        self.ours.extend(self.lent.remove(at));
        let size = self.shape.buffer_bytes;
        let filled = filled.filter(|&filled| filled <= size).unwrap_or(0);
        Some(self.buffers.bytes(slot * size, filled))
    }
}
