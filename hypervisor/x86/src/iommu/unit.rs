//! One unit and its queue of commands, which both kinds lay out alike.

use core::hint::spin_loop;
use core::time::Duration;

use lostwax_hal::{Clock, DmaBuffer, HostPhys, PAGE_BYTES, Registers};

use super::{Kind, amd, intel};

const PATIENCE: Duration = Duration::from_secs(2);
/// The queue takes a page. In the next, the unit writes that it has done its commands.
const RECEIPT: usize = PAGE_BYTES;
pub const DONE: u64 = 1;

pub type Command = [u64; 2];

/// A unit has not done what it was told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Silent;

pub struct Unit<R, C> {
    kind: Kind,
    pub registers: R,
    clock: C,
    queue: DmaBuffer,
    tail: usize,
}

impl<R: Registers, C: Clock> Unit<R, C> {
    pub fn new(kind: Kind, registers: R, clock: C) -> Self {
        Self {
            kind,
            registers,
            clock,
            queue: DmaBuffer::new(2 * PAGE_BYTES),
            tail: 0,
        }
    }

    pub fn queue(&self) -> HostPhys {
        self.queue.address(0)
    }

    /// Returns once the unit has forgotten all that it has read of the tables.
    pub fn flush(&mut self) -> Result<(), Silent> {
        let receipt = self.queue.address(RECEIPT);
        let (commands, tail): (&[Command], _) = match self.kind {
            Kind::Amd => (&amd::flush(receipt), amd::QUEUE_TAIL),
            Kind::Intel => (&intel::flush(receipt), intel::QUEUE_TAIL),
        };
        self.queue.store(RECEIPT, 0_u64);
        for &command in commands {
            self.queue.store(self.tail, command);
            self.tail = (self.tail + size_of::<Command>()) % PAGE_BYTES;
        }
        self.registers.write(tail, self.tail as u32);
        self.wait(|| self.queue.load::<u64>(RECEIPT) == DONE)
    }

    pub fn stop(&self) -> Result<(), Silent> {
        match self.kind {
            Kind::Amd => amd::stop(&self.registers),
            Kind::Intel => intel::stop(self)?,
        }
        Ok(())
    }

    /// The low half goes first (VT-d 11.2).
    pub fn write_wide(&self, register: usize, value: u64) {
        self.registers.write(register, value as u32);
        self.registers.write(register + 4, (value >> 32) as u32);
    }

    pub fn wait(&self, is_done: impl Fn() -> bool) -> Result<(), Silent> {
        let deadline = self.clock.now() + PATIENCE;
        loop {
            let is_late = self.clock.now() > deadline;
            match is_done() {
                true => return Ok(()),
                false if is_late => return Err(Silent),
                false => spin_loop(),
            }
        }
    }
}
