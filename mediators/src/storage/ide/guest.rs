//! The registers as the guest sees them.
//!
//! The other channel's ports are not trapped, and its half of the bus master is passed through.
//! No access to a register has to wait, not even during a loan.

use alloc::vec::Vec;
use core::mem;

use lostwax_hal::{Clock, Gate, GuestMemory, Registers, Width, Window};

use super::held::{Progress, Watch};
use super::pio::Step;
use super::regs::{self, Control, Status};
use super::{Ide, Own};
use crate::register::Register;
use crate::storage::ata::{IDENTIFY_BYTES, opcode};
use crate::storage::{Busy, Mediator, Place};

// The order of our windows.
const COMMAND_BLOCK: usize = 0;
const CONTROL_BLOCK: usize = 1;

/// What an access reaches.
enum Target {
    Data,
    /// The command block's registers from this one on, each a byte wide.
    Taskfile(usize),
    /// The control block's bytes from this one on.
    Control(usize),
    BusMaster(usize),
    OtherChannel,
}

impl<R: Registers, M: GuestMemory, C: Clock> Mediator for Ide<R, M, C> {
    fn windows(&self) -> Vec<Window> {
        self.windows.to_vec()
    }

    fn is_doorbell(&self, place: Place) -> bool {
        match self.target(place) {
            Target::Taskfile(offset) => offset == regs::COMMAND.offset,
            Target::BusMaster(offset) => offset == regs::DMA_COMMAND.offset,
            _ => false,
        }
    }

    fn guest_read(&mut self, place: Place) -> Result<u32, Busy> {
        self.follow_completion();
        let value = match self.target(place) {
            Target::Data => self.read_data(place.width),
            Target::Taskfile(offset) => gather(offset, place.width, |at| self.read_taskfile(at)),
            Target::Control(offset) => gather(offset, place.width, |at| self.read_control(at)),
            Target::BusMaster(offset) => {
                gather(offset, place.width, |at| self.cable.master.read(at))
            }
            Target::OtherChannel => self
                .cable
                .master
                .block
                .registers
                .load(place.offset, place.width),
        };
        Ok(value & place.width.mask())
    }

    fn guest_write(&mut self, place: Place, value: u32) -> Result<(), Busy> {
        self.follow_completion();
        let bytes = &value.to_le_bytes()[..place.width.bytes()];
        let from = |offset: usize| (offset..).zip(bytes.iter().copied());
        match self.target(place) {
            Target::Data => self.write_data(place.width, value),
            Target::Taskfile(offset) => {
                from(offset).for_each(|(at, byte)| self.write_taskfile(at, byte))
            }
            Target::Control(offset) => {
                from(offset).for_each(|(at, byte)| self.write_control(at, byte))
            }
            Target::BusMaster(offset) => self.write_bus_master(offset, bytes),
            Target::OtherChannel => {
                self.cable
                    .master
                    .block
                    .registers
                    .store(place.offset, place.width, value)
            }
        }
        self.assign_bus_master();
        Ok(())
    }

    fn guest_configures(&mut self, usable: bool) -> Result<(), Busy> {
        if self.is_lent() {
            return Err(Busy);
        }
        if mem::replace(&mut self.usable, usable) != usable {
            self.drive.unsettle(self.clock.now());
        }
        Ok(())
    }

    fn release(&mut self, gate: &mut dyn Gate) {
        self.follow_completion();
        self.release_held(gate);
        self.assign_bus_master();
    }

    fn is_transparent(&self) -> bool {
        matches!((&self.own, &self.progress), (Own::Idle, Progress::Free)) && !self.withdrawn
    }
}

fn gather(offset: usize, width: Width, mut read: impl FnMut(usize) -> u8) -> u32 {
    let bytes = (0..width.bytes()).map(|n| u32::from(read(offset + n)) << (8 * n));
    bytes.sum()
}

impl<R: Registers, M: GuestMemory, C: Clock> Ide<R, M, C> {
    fn target(&self, place: Place) -> Target {
        match place.window {
            COMMAND_BLOCK if place.offset == regs::DATA.offset => Target::Data,
            COMMAND_BLOCK => Target::Taskfile(place.offset),
            CONTROL_BLOCK => Target::Control(place.offset),
            _ => match place.offset.checked_sub(self.cable.master.block.base) {
                Some(offset @ ..regs::DMA_BYTES) => Target::BusMaster(offset),
                _ => Target::OtherChannel,
            },
        }
    }

    /// Whether the device that the guest is talking to is our play.
    fn is_pretending(&self) -> bool {
        matches!(self.progress, Progress::Held(..) | Progress::Pio(_))
    }

    /// An access of 32 bits moves two words, and one of 8 bits a whole word.
    fn read_data(&mut self, width: Width) -> u32 {
        if let (Progress::Pio(pio), Some(piece)) = (&mut self.progress, &mut self.piece) {
            let words = (0..width.bytes()).step_by(2);
            return words
                .map(|n| u32::from(pio.read_word(piece)) << (8 * n))
                .sum();
        }
        if self.is_lent() || self.is_pretending() {
            return u32::MAX;
        }
        let value = self
            .cable
            .channel
            .command
            .registers
            .load(regs::DATA.offset, width);
        if let Progress::Watched(Watch::Identifying(answer)) = &mut self.progress
            && answer.len() < IDENTIFY_BYTES
        {
            answer.extend(&value.to_le_bytes()[..width.bytes()]);
        }
        value
    }

    fn write_data(&mut self, width: Width, value: u32) {
        if let (Progress::Pio(pio), Some(piece)) = (&mut self.progress, &mut self.piece) {
            for n in (0..width.bytes()).step_by(2) {
                pio.write_word(piece, (value >> (8 * n)) as u16);
            }
        } else if !self.is_lent() && !self.is_pretending() {
            self.cable
                .channel
                .command
                .registers
                .store(regs::DATA.offset, width, value);
        }
    }

    fn read_taskfile(&mut self, offset: usize) -> u8 {
        if offset >= regs::STATUS.offset {
            return self.status(true).bits();
        }
        let real = || self.cable.channel.command.load(Register::at(offset));
        self.cable.shadow.read(offset).unwrap_or_else(real)
    }

    fn write_taskfile(&mut self, offset: usize, value: u8) {
        // A device ignores these while it has a command.
        if self.is_pretending() {
            return;
        }
        if offset >= regs::COMMAND.offset {
            return self.write_command(value);
        }
        self.cable.shadow.write(offset, value);
        if !self.is_lent() {
            self.cable
                .channel
                .command
                .store(Register::at(offset), value);
        }
    }

    fn write_command(&mut self, command: u8) {
        self.cable.shadow.control -= Control::HIGH_BYTE;
        if self.cable.shadow.control.contains(Control::RESET)
            || !matches!(self.progress, Progress::Free)
        {
            return;
        }
        // A command takes back the interrupt of the one before.
        if self.is_lent() || !self.usable || self.cable.channel.acknowledge().is_quiet() {
            self.hold(command);
        } else if command == opcode::DEVICE_RESET {
            // An optical drive takes this one even while it is busy. No disk knows it.
            self.cable.channel.command.store(regs::COMMAND, command);
        }
    }

    fn status(&mut self, acknowledges: bool) -> Status {
        let (busy, ready) = (
            Status::BUSY | Status::READY,
            Status::READY | Status::SEEK_COMPLETE,
        );
        let step = match &self.progress {
            Progress::Pio(pio) => Some(pio.step),
            _ => None,
        };
        let real = match acknowledges {
            // It may have ended this instant, and its interrupt must not be lost.
            _ if step == Some(Step::Running) || self.is_lent() => busy,
            true => self.cable.channel.acknowledge(),
            false => self.cable.channel.status(),
        };
        self.unacknowledged &= !(acknowledges && real.is_quiet());
        match self.cable.shadow.selected() {
            _ if step == Some(Step::Moving) => ready | Status::DATA_REQUEST,
            _ if self.is_pretending() => busy,
            Some(outputs) => outputs.status,
            None => real,
        }
    }

    fn read_control(&mut self, offset: usize) -> u8 {
        let block = &self.cable.channel.control;
        match offset == block.base {
            true => self.status(false).bits(),
            false => block.registers.load(offset, Width::Byte) as u8,
        }
    }

    fn write_control(&mut self, offset: usize, value: u8) {
        let block = &self.cable.channel.control;
        if offset != block.base {
            return block.registers.store(offset, Width::Byte, value.into());
        }
        let control = Control::from_bits_retain(value);
        let before = mem::replace(&mut self.cable.shadow.control, control);
        if (before | control).contains(Control::RESET) {
            self.withdrawn |= self.is_pretending();
            self.follow_reset();
        }
        if !self.is_lent() {
            self.cable.channel.set_control(control);
        }
    }

    fn write_bus_master(&mut self, offset: usize, bytes: &[u8]) {
        let was_armed = self.cable.master.armed;
        self.cable.master.write(offset, bytes);
        // The buffers of a transfer that the guest has given up on are no longer ours to touch.
        if let Progress::Held(_, petition) = &self.progress {
            self.withdrawn |= petition.effect.moves_data() && was_armed && !self.cable.master.armed;
        }
    }
}
