//! The real devices of a channel, through its command block and its control block.

use lostwax_hal::Registers;

use super::regs::{self, Control, Status};
use super::shadow::{Bank, Outputs};
use crate::register::{Block, Register};
use crate::storage::ata::Taskfile;

/// A status means nothing for 400 ns after a command or a selection, which is this many reads.
const PAUSE_READS: usize = 4;

#[derive(Clone)]
pub struct Channel<R> {
    pub command: Block<R>,
    pub control: Block<R>,
}

/// The device register's value that selects a device.
pub fn selector(unit: u8) -> u8 {
    regs::OBSOLETE_ONES | (unit * regs::SECOND_DEVICE)
}

impl<R: Registers> Channel<R> {
    pub fn status(&self) -> Status {
        self.control.get(regs::ALTERNATE_STATUS)
    }

    pub fn acknowledge(&self) -> Status {
        self.command.get(regs::STATUS)
    }

    pub fn set_control(&self, control: Control) {
        self.control.set(regs::CONTROL, control);
    }

    /// Says whether the device is now selected, and would take a command.
    pub fn select(&self, device: u8) -> bool {
        if !self.status().is_quiet() {
            return false;
        }
        self.command.store(regs::DEVICE, device);
        self.pause();
        self.status().is_quiet()
    }

    pub fn load(&self, bank: Bank) {
        for (offset, field) in regs::FIELDS.zip(bank.fields) {
            for byte in field.to_be_bytes() {
                self.command.store(Register::at(offset), byte);
            }
        }
        self.command.store(regs::DEVICE, bank.device);
    }

    /// The command's device must have been selected.
    pub fn issue(&self, taskfile: Taskfile) {
        self.load(Bank::of(taskfile));
        self.command.store(regs::COMMAND, taskfile.command);
        self.pause();
    }

    /// What both devices show, if both are quiet. It acknowledges their interrupts, and leaves
    /// them masked.
    pub fn outputs(&self) -> Option<[Outputs; 2]> {
        let device = self.command.load(regs::DEVICE);
        let of = |unit| {
            self.select(selector(unit))
                .then(|| self.selected_outputs(device))
        };
        Some([of(0)?, of(1)?])
    }

    /// What can be read back of the guest's writes. It leaves a pending interrupt pending.
    pub fn inputs(&self) -> Bank {
        let [_, count, low, middle, high] = self.fields(Control::empty());
        Bank {
            fields: [0, count, low, middle, high],
            device: self.command.load(regs::DEVICE),
        }
    }

    fn fields(&self, control: Control) -> [u16; 5] {
        let mut fields = [0; 5];
        for byte in [Control::HIGH_BYTE, Control::empty()] {
            self.set_control(control | byte);
            for (offset, field) in regs::FIELDS.zip(&mut fields) {
                *field = *field << 8 | u16::from(self.command.load::<u8>(Register::at(offset)));
            }
        }
        fields
    }

    fn selected_outputs(&self, device: u8) -> Outputs {
        let fields = self.fields(Control::NO_INTERRUPT);
        Outputs {
            status: self.acknowledge(),
            error: self.command.load(regs::ERROR),
            bank: Bank { fields, device },
        }
    }

    fn pause(&self) {
        for _ in 0..PAUSE_READS {
            self.status();
        }
    }
}
