//! A split virtqueue, with one descriptor for each buffer.

use lostwax_hal::{DmaBuffer, HostPhys, Pool, Registers};

use super::regs::{self, Descriptor, RING_ENTRIES, RING_INDEX, Used};
use super::transport::Transport;
use crate::net::NicError;
use crate::net::ring::{Descriptors, Direction, Returned, Ring, Shape};
use crate::register::Block;

/// The event index that ends either ring.
const RING_TRAILER_BYTES: usize = 2;

pub struct Queue<R> {
    doorbell: Block<R>,
    number: u16,
    descriptor_flags: u16,
    slots: usize,
    /// The descriptors, and then the two rings at these offsets.
    memory: DmaBuffer,
    available: usize,
    used: usize,
    given: u16,
    taken: u16,
}

impl<R: Registers + Clone + 'static> Queue<R> {
    /// Gives the device an empty queue.
    pub fn install(
        transport: &Transport<R>,
        direction: Direction,
        buffer_bytes: usize,
    ) -> Result<Ring, NicError> {
        let (number, descriptor_flags) = match direction {
            Direction::Receive => (0, regs::DEVICE_WRITES),
            Direction::Transmit => (1, 0),
        };
        let common = &transport.common;
        common.store(regs::QUEUE_SELECT, number);
        let shape =
            Shape::of(direction, buffer_bytes).at_most(common.load(regs::QUEUE_SIZE).into());
        if shape.slots < 2 {
            return Err(NicError::Unsupported("one of its queues is missing"));
        }
        let slots = 1 << shape.slots.ilog2();

        let ring_bytes = |entry_bytes| RING_ENTRIES + slots * entry_bytes + RING_TRAILER_BYTES;
        let available = slots * size_of::<Descriptor>();
        let used = (available + ring_bytes(size_of::<u16>())).next_multiple_of(align_of::<Used>());
        let mut memory = DmaBuffer::in_pool(Pool::Management, used + ring_bytes(size_of::<Used>()));
        memory.store(available, regs::NO_INTERRUPT);
        common.store(regs::QUEUE_SIZE, slots as u16);
        common.write_address(regs::QUEUE_DESCRIPTORS, memory.address(0).0);
        common.write_address(regs::QUEUE_AVAILABLE, memory.address(available).0);
        common.write_address(regs::QUEUE_USED, memory.address(used).0);
        common.store(regs::QUEUE_ENABLE, 1);
        let queue = Self {
            doorbell: transport.doorbell(),
            number,
            descriptor_flags,
            slots,
            memory,
            available,
            used,
            given: 0,
            taken: 0,
        };
        Ok(Ring::new(shape.at_most(slots), queue))
    }
}

impl<R> Queue<R> {
    fn entry<T>(&self, ring: usize, index: u16) -> usize {
        ring + RING_ENTRIES + usize::from(index) % self.slots * size_of::<T>()
    }
}

impl<R: Registers> Descriptors for Queue<R> {
    fn give(&mut self, slot: usize, buffer: HostPhys, bytes: usize) {
        let descriptor = Descriptor {
            address: buffer.0,
            length: bytes as u32,
            flags: self.descriptor_flags,
            next: 0,
        };
        let entry = self.entry::<u16>(self.available, self.given);
        self.given = self.given.wrapping_add(1);
        self.memory
            .store(slot * size_of::<Descriptor>(), descriptor);
        self.memory.store(entry, slot as u16);
        self.memory.store(self.available + RING_INDEX, self.given);
    }

    fn notify(&mut self) {
        self.doorbell.store(regs::DOORBELL, self.number);
    }

    fn take(&mut self, _oldest: usize) -> Option<Returned> {
        if self.memory.load::<u16>(self.used + RING_INDEX) == self.taken {
            return None;
        }
        let Used { id, length } = self.memory.load(self.entry::<Used>(self.used, self.taken));
        self.taken = self.taken.wrapping_add(1);
        Some(Returned {
            slot: id as usize,
            filled: Some(length as usize),
        })
    }
}
