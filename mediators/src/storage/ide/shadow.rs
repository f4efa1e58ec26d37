//! The task file as the guest left it.

use serde::{Deserialize, Serialize};

use super::regs::{self, Control, Status};
use crate::storage::ata::{Lba, Taskfile};

/// The registers that both devices of a channel take every write to.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bank {
    /// In the order of [`regs::FIELDS`], each with its latest byte at the low end.
    pub fields: [u16; 5],
    pub device: u8,
}

impl Bank {
    pub fn of(taskfile: Taskfile) -> Self {
        let lba = taskfile.lba.0.to_le_bytes();
        let part = |n: usize| u16::from_le_bytes([lba[n], lba[n + 3]]);
        Self {
            fields: [taskfile.features, taskfile.count, part(0), part(1), part(2)],
            device: taskfile.device,
        }
    }

    pub fn taskfile(&self, command: u8) -> Taskfile {
        let [features, count, low, middle, high] = self.fields;
        let [[a, d], [b, e], [c, f]] = [low, middle, high].map(u16::to_le_bytes);
        let lba = Lba(u64::from_le_bytes([a, b, c, d, e, f, 0, 0]));
        Taskfile {
            command,
            features,
            count,
            lba,
            device: self.device,
        }
    }

    /// Which of the two devices is selected.
    pub fn unit(&self) -> u8 {
        u8::from(self.device & regs::SECOND_DEVICE != 0)
    }

    fn write(&mut self, offset: usize, value: u8) {
        match self.fields.get_mut(offset - regs::FIELDS.start()) {
            Some(field) => *field = *field << 8 | u16::from(value),
            None => self.device = value,
        }
    }
}

/// What one device shows.
#[derive(Clone, Copy)]
pub struct Outputs {
    pub status: Status,
    pub error: u8,
    pub bank: Bank,
}

#[derive(Default)]
pub struct Shadow {
    /// What the guest wrote. A command is judged by this and loaded from it, so that the disk
    /// cannot run anything other than what the gate was told.
    pub inputs: Bank,
    pub control: Control,
    /// What both devices showed before a command of ours. It cannot be put back, since a write
    /// reaches both and none sets a status, so the guest reads this until its next command.
    pub outputs: Option<[Outputs; 2]>,
}

impl Shadow {
    /// Follows a write to one of the fields, or to the device register.
    pub fn write(&mut self, offset: usize, value: u8) {
        self.control -= Control::HIGH_BYTE;
        self.inputs.write(offset, value);
        for outputs in self.outputs.iter_mut().flatten() {
            outputs.bank.write(offset, value);
        }
    }

    /// Reads the error, one of the fields or the device register, unless the device can.
    pub fn read(&self, offset: usize) -> Option<u8> {
        let Outputs { error, bank, .. } = self.selected()?;
        let byte = usize::from(self.control.contains(Control::HIGH_BYTE));
        Some(match bank.fields.get(offset - regs::FIELDS.start()) {
            _ if offset == regs::ERROR.offset => error,
            Some(field) => field.to_le_bytes()[byte],
            None => bank.device,
        })
    }

    pub fn selected(&self) -> Option<Outputs> {
        self.outputs
            .map(|both| both[usize::from(self.inputs.unit())])
    }

    /// What to leave in the devices, so that a guest which is handed them halfway through writing
    /// a command, or through reading its result, can go on.
    pub fn to_restore(&self) -> Bank {
        let mut bank = self.inputs;
        if let Some(outputs) = self.selected() {
            // The features cannot be read.
            bank.fields[1..].copy_from_slice(&outputs.bank.fields[1..]);
        }
        bank
    }
}
