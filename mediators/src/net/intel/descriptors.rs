//! A table of descriptors, of which the card owns those from its head up to our tail.

use core::mem::{self, offset_of};

use lostwax_hal::{DmaBuffer, HostPhys, Registers};

use super::regs::{self, AdvancedStatus, Descriptor, Status, TransmitCommand};
use crate::net::ring::{Descriptors, Returned, Shape};
use crate::register::Block;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Transmit,
    LegacyReceive,
    AdvancedReceive,
}

impl Format {
    pub fn registers<R: Clone>(self, card: &Block<R>) -> Block<R> {
        let base = match self {
            Self::Transmit => regs::TRANSMIT_RING,
            Self::LegacyReceive | Self::AdvancedReceive => regs::RECEIVE_RING,
        };
        let registers = card.registers.clone();
        Block { registers, base }
    }
}

pub struct Table<R> {
    ring: Block<R>,
    format: Format,
    memory: DmaBuffer,
    slots: usize,
    tail: usize,
    /// The card is spreading a frame that is too long over several buffers.
    spilling: bool,
}

impl<R: Registers + Clone> Table<R> {
    /// Gives the card an empty table.
    pub fn install(card: &Block<R>, format: Format, Shape { slots, pool, .. }: Shape) -> Self {
        let bytes = slots * size_of::<Descriptor>();
        let (ring, memory) = (format.registers(card), DmaBuffer::in_pool(pool, bytes));
        ring.write_address(regs::RING_BASE, memory.address(0).0);
        ring.write(regs::RING_BYTES, bytes as u32);
        ring.write(regs::RING_HEAD, 0);
        ring.write(regs::RING_TAIL, 0);
        Self {
            ring,
            format,
            memory,
            slots,
            tail: 0,
            spilling: false,
        }
    }
}

impl<R> Table<R> {
    /// The status of the descriptor at `offset`, and its length unless it tells of an error.
    ///
    /// The status is read first: the rest is valid only once that says so.
    fn outcome(&self, offset: usize) -> (Status, Option<u16>) {
        if self.format == Format::AdvancedReceive {
            let word: u32 = self.memory.load(offset + regs::ADVANCED_STATUS);
            let length = self.memory.load(offset + regs::ADVANCED_LENGTH);
            let sound =
                !AdvancedStatus::from_bits_retain(word).contains(AdvancedStatus::DATA_ERROR);
            return (
                Status::from_bits_retain(word as u8),
                sound.then_some(length),
            );
        }
        let status = self.memory.load(offset + offset_of!(Descriptor, status));
        let Descriptor { length, errors, .. } = self.memory.load(offset);
        (
            Status::from_bits_retain(status),
            (errors == 0).then_some(length),
        )
    }
}

impl<R: Registers> Descriptors for Table<R> {
    fn give(&mut self, slot: usize, buffer: HostPhys, bytes: usize) {
        let mut descriptor = Descriptor {
            address: buffer.0,
            ..Descriptor::default()
        };
        if self.format == Format::Transmit {
            descriptor.length = bytes as u16;
            descriptor.command = TransmitCommand::all().bits();
        }
        self.memory
            .store(slot * size_of::<Descriptor>(), descriptor);
        self.tail = (slot + 1) % self.slots;
    }

    fn notify(&mut self) {
        self.ring.write(regs::RING_TAIL, self.tail as u32);
    }

    fn take(&mut self, slot: usize) -> Option<Returned> {
        let (status, length) = self.outcome(slot * size_of::<Descriptor>());
        status.contains(Status::DONE).then(|| {
            let last = status.contains(Status::END_OF_PACKET);
            let first = !mem::replace(&mut self.spilling, !last);
            let filled = length.filter(|_| first && last).map(usize::from);
            Returned { slot, filled }
        })
    }
}
