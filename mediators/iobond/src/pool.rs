//! A shadow queue's descriptors. Each has a buffer of its own, at a fixed address.

use lostwax_virtq::{Buffers, Chain, Descriptor, Driver, Segment};

use crate::data::{BUFFER_BYTES, SHADOW_SIZE};

const BUFFER: u64 = BUFFER_BYTES as u64;

pub(crate) struct Pool {
    start: u64,
    /// The last to be freed is used first, while its buffer is in the base's cache.
    free: Vec<u16>,
}

impl Pool {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            free: (0..SHADOW_SIZE).rev().collect(),
        }
    }

    /// Makes `chain` one of these lengths, which are not both zero, if there are enough buffers.
    pub fn allot(&mut self, readable: u64, writable: u64, chain: &mut Chain) -> bool {
        if readable.div_ceil(BUFFER) + writable.div_ceil(BUFFER) > self.free.len() as u64 {
            return false;
        }
        chain.head = self.free[self.free.len() - 1];
        self.fill(&mut chain.readable, readable);
        self.fill(&mut chain.writable, writable);
        true
    }

    fn fill(&mut self, buffers: &mut Buffers, length: u64) {
        buffers.clear();
        while buffers.len() < length {
            let number = self.free.pop().expect("they were counted");
            buffers.push(Segment {
                address: self.start + u64::from(number) * BUFFER,
                length: (length - buffers.len()).min(BUFFER) as u32,
            });
        }
    }

    /// Writes an allotted chain to the descriptor table, which is never read back.
    pub fn describe(&self, chain: &Chain, driver: &Driver) {
        let readable = chain.readable.segments().iter().map(|it| (it, 0));
        let writable = chain.writable.segments().iter();
        let all = readable.chain(writable.map(|it| (it, Descriptor::WRITE)));
        let mut next = None;
        for (segment, flags) in all.rev() {
            let descriptor = Descriptor {
                address: segment.address,
                length: segment.length,
                flags: flags | next.map_or(0, |_| Descriptor::NEXT),
                next: next.unwrap_or(0),
            };
            let number = self.number(segment);
            driver.describe(number, descriptor);
            next = Some(number);
        }
    }

    pub fn release(&mut self, chain: &Chain) {
        let (readable, writable) = (chain.readable.segments(), chain.writable.segments());
        for segment in readable.iter().chain(writable).rev() {
            self.free.push(self.number(segment));
        }
    }

    fn number(&self, segment: &Segment) -> u16 {
        ((segment.address - self.start) / BUFFER) as u16
    }
}
