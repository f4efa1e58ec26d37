//! A polled driver for Intel's e1000 and e1000e cards. It never enables an interrupt.

mod regs;

use alloc::boxed::Box;
use core::mem::offset_of;
use core::time::Duration;

use lostwax_hal::{Clock, DmaBuffer, FRAME_OVERHEAD_BYTES, Nic, PciFunction, Registers, Window};

use super::{Driver, NicError};
use crate::register::{Block, Register};
use regs::{
    Control, Descriptor, DescriptorStatus, ReceiveControl, TransmitCommand, TransmitControl,
};

const MTU: usize = 1500;
const MAX_FRAME_BYTES: usize = MTU + FRAME_OVERHEAD_BYTES;

/// The card's default receive buffer size.
const BUFFER_BYTES: usize = 2048;

/// The ring must hold all that was asked for, because the next poll may be long in coming.
const RECEIVE_SLOTS: usize = 1024;
const TRANSMIT_SLOTS: usize = 64;

/// Buffers go back to the card in batches, since each register write is slow.
const RETURN_BATCH: usize = 32;

/// For DMA under way to end before a reset, and for the address to load from the EEPROM after it.
const SETTLE: Duration = Duration::from_millis(10);
const RESET_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn driver<F: PciFunction, C: Clock + 'static>() -> Driver<F, C> {
    Driver {
        mac: |function| {
            let registers = function.window(Window::Bar(0))?;
            Some(read_mac(&Block { registers, base: 0 }))
        },
        start: |function, clock, _| {
            let registers = function.window(Window::Bar(0)).ok_or(NicError::Unmapped)?;
            Ok(Box::new(E1000::start(registers, clock)?))
        },
    }
}

struct Ring {
    /// Where its registers start.
    base: usize,
    slots: usize,
    descriptors: DmaBuffer,
    buffers: DmaBuffer,
    next: usize,
}

impl Ring {
    fn new(base: usize, slots: usize) -> Self {
        Self {
            base,
            slots,
            descriptors: DmaBuffer::new(slots * size_of::<Descriptor>()),
            buffers: DmaBuffer::new(slots * BUFFER_BYTES),
            next: 0,
        }
    }

    fn register<T>(&self, register: Register<T>) -> Register<T> {
        Register::at(self.base + register.offset)
    }

    fn install(&self, card: &Block<impl Registers>, tail: usize) {
        let bytes = self.slots * size_of::<Descriptor>();
        card.write_address(
            self.register(regs::RING_BASE),
            self.descriptors.address(0).0,
        );
        card.write(self.register(regs::RING_BYTES), bytes as u32);
        card.write(self.register(regs::RING_HEAD), 0);
        self.set_tail(card, tail);
    }

    fn set_tail(&self, card: &Block<impl Registers>, slot: usize) {
        card.write(self.register(regs::RING_TAIL), slot as u32);
    }

    /// Reads the status alone first: the rest is valid only once that says so.
    fn finished(&self, slot: usize) -> Option<Descriptor> {
        let offset = slot * size_of::<Descriptor>();
        let status = self
            .descriptors
            .load(offset + offset_of!(Descriptor, status));
        let done = DescriptorStatus::from_bits_retain(status).contains(DescriptorStatus::DONE);
        done.then(|| self.descriptors.load(offset))
    }

    fn put(&mut self, slot: usize, descriptor: Descriptor) {
        let address = self.buffers.address(slot * BUFFER_BYTES).0;
        let descriptor = Descriptor {
            address,
            ..descriptor
        };
        self.descriptors
            .store(slot * size_of::<Descriptor>(), descriptor);
    }

    fn after(&self, slot: usize) -> usize {
        (slot + 1) % self.slots
    }
}

pub struct E1000<R: Registers, C: Clock> {
    card: Block<R>,
    clock: C,
    mac: [u8; 6],
    receive: Ring,
    transmit: Ring,
}

impl<R: Registers, C: Clock> E1000<R, C> {
    /// Resets the card, whoever was using it, and brings it up.
    pub fn start(registers: R, clock: C) -> Result<Self, NicError> {
        let card = Block { registers, base: 0 };
        let mut nic = Self {
            mac: read_mac(&card),
            card,
            clock,
            receive: Ring::new(regs::RECEIVE_RING, RECEIVE_SLOTS),
            transmit: Ring::new(regs::TRANSMIT_RING, TRANSMIT_SLOTS),
        };
        nic.reset()?;

        for slot in 0..RECEIVE_SLOTS {
            nic.receive.put(slot, Descriptor::default());
        }
        for slot in 0..TRANSMIT_SLOTS {
            let free = Descriptor {
                status: DescriptorStatus::DONE.bits(),
                ..Descriptor::default()
            };
            nic.transmit.put(slot, free);
        }

        let card = &nic.card;
        let mut address = [0; 8];
        address[..6].copy_from_slice(&nic.mac);
        let address = u64::from_le_bytes(address) | regs::ADDRESS_VALID;
        card.write_address(regs::RECEIVE_ADDRESS, address);
        card.set(
            regs::CONTROL,
            card.get(regs::CONTROL) | Control::SET_LINK_UP,
        );
        nic.receive.install(card, RECEIVE_SLOTS - 1);
        nic.transmit.install(card, 0);
        card.write(regs::TRANSMIT_GAP, regs::COPPER_GAP);
        card.set(regs::TRANSMIT_CONTROL, TransmitControl::all());
        card.set(regs::RECEIVE_CONTROL, ReceiveControl::all());
        Ok(nic)
    }

    fn reset(&self) -> Result<(), NicError> {
        let card = &self.card;
        card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
        card.set(regs::RECEIVE_CONTROL, ReceiveControl::empty());
        card.set(regs::TRANSMIT_CONTROL, TransmitControl::empty());
        self.settle();
        card.set(regs::CONTROL, card.get(regs::CONTROL) | Control::RESET);
        self.settle();
        let deadline = self.clock.now() + RESET_TIMEOUT;
        while card.get(regs::CONTROL).contains(Control::RESET) {
            if self.clock.now() > deadline {
                return Err(NicError::ResetTimeout);
            }
        }
        card.write(regs::INTERRUPT_MASK_CLEAR, u32::MAX);
        Ok(())
    }

    fn settle(&self) {
        let until = self.clock.now() + SETTLE;
        while self.clock.now() < until {
            core::hint::spin_loop();
        }
    }
}

impl<R: Registers, C: Clock> Nic for E1000<R, C> {
    fn mac(&self) -> [u8; 6] {
        self.mac
    }

    fn mtu(&self) -> usize {
        MTU
    }

    fn backlog(&self) -> usize {
        RECEIVE_SLOTS - RETURN_BATCH
    }

    fn transmit(&mut self, frame: &[u8]) {
        let ring = &mut self.transmit;
        let slot = ring.next;
        // One slot stays free, or a full ring would look empty to the card.
        if frame.len() > MAX_FRAME_BYTES || ring.finished(ring.after(slot)).is_none() {
            return;
        }
        let buffer = ring.buffers.bytes(slot * BUFFER_BYTES, frame.len());
        buffer.copy_from_slice(frame);
        let descriptor = Descriptor {
            length: frame.len() as u16,
            command: TransmitCommand::all().bits(),
            ..Descriptor::default()
        };
        ring.put(slot, descriptor);
        ring.next = ring.after(slot);
        ring.set_tail(&self.card, ring.next);
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        let ring = &mut self.receive;
        for _ in 0..RECEIVE_SLOTS {
            let slot = ring.next;
            let descriptor = ring.finished(slot)?;
            let length = usize::from(descriptor.length);
            let sound = descriptor.errors == 0
                && length <= into.len()
                && DescriptorStatus::from_bits_retain(descriptor.status)
                    .contains(DescriptorStatus::END_OF_PACKET);
            if sound {
                into[..length].copy_from_slice(ring.buffers.bytes(slot * BUFFER_BYTES, length));
            }
            ring.put(slot, Descriptor::default());
            ring.next = ring.after(slot);
            if ring.next.is_multiple_of(RETURN_BATCH) {
                ring.set_tail(&self.card, slot);
            }
            if sound {
                return Some(length);
            }
        }
        None
    }

    fn stop(&mut self) {
        // Both units are off even if the reset never ends.
        let _ = self.reset();
    }
}

/// The card must not write to rings that have been freed.
impl<R: Registers, C: Clock> Drop for E1000<R, C> {
    fn drop(&mut self) {
        if self
            .card
            .get(regs::RECEIVE_CONTROL)
            .contains(ReceiveControl::ENABLE)
        {
            self.stop();
        }
    }
}

fn read_mac(card: &Block<impl Registers>) -> [u8; 6] {
    let [mac @ .., _, _] = card.read_address(regs::RECEIVE_ADDRESS).to_le_bytes();
    mac
}
