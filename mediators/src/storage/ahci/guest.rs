//! The registers as the guest sees them.
//!
//! Other ports, and nearly all of the controller's own registers, are passed through.

use alloc::vec;
use alloc::vec::Vec;

use lostwax_hal::{Clock, Gate, GuestMemory, Registers, Window};

use super::loan::GuestState;
use super::regs::{self, Command, HostControl, Interrupts, Link, TaskFile};
use super::{Ahci, Own};
use crate::storage::ata::SETTLE;
use crate::storage::{Busy, Mediator, Place};

// Offsets alone, since only they can be matched on.
const HOST_CONTROL: usize = regs::HOST_CONTROL.offset;
const HOST_INTERRUPTS: usize = regs::HOST_INTERRUPTS.offset;
const COMMAND_LIST: usize = regs::COMMAND_LIST.offset;
const COMMAND_LIST_HIGH: usize = COMMAND_LIST + 4;
const RECEIVED_FIS: usize = regs::RECEIVED_FIS.offset;
const RECEIVED_FIS_HIGH: usize = RECEIVED_FIS + 4;
const INTERRUPTS: usize = regs::INTERRUPTS.offset;
const INTERRUPT_ENABLE: usize = regs::INTERRUPT_ENABLE.offset;
const COMMAND: usize = regs::COMMAND.offset;
const TASK_FILE: usize = regs::TASK_FILE.offset;
const LINK_CONTROL: usize = regs::LINK_CONTROL.offset;
const ACTIVE: usize = regs::ACTIVE.offset;
const ISSUED: usize = regs::ISSUED.offset;

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Mediator for Ahci<R, M, C> {
    fn windows(&self) -> Vec<Window> {
        vec![super::WINDOW]
    }

    fn is_doorbell(&self, place: Place) -> bool {
        matches!(self.within_port(place.offset), Some(ACTIVE | ISSUED))
    }

    fn guest_read(&mut self, place: Place) -> Result<u32, Busy> {
        let value = self.value(place.offset / 4 * 4);
        // After the read, so that the guest never hears of a completion before its header is back.
        self.follow_completions();
        Ok(value >> (8 * (place.offset % 4)) & place.width.mask())
    }

    fn guest_write(&mut self, place: Place, value: u32) -> Result<(), Busy> {
        let (offset, shift) = (place.offset / 4 * 4, 8 * (place.offset % 4));
        let (value, lanes) = (value << shift, place.width.mask() << shift);
        let value = match lanes == u32::MAX || regs::acts_on_ones(offset) {
            true => value & lanes,
            false => value & lanes | self.value(offset) & !lanes,
        };
        self.follow_completions();
        match self.within_port(offset) {
            Some(register) => self.write_port(register, value)?,
            None if offset == HOST_CONTROL => self.write_host_control(value)?,
            None => self.port.registers.write(offset, value),
        }
        self.follow_completions();
        Ok(())
    }

    fn guest_configures(&mut self, usable: bool) -> Result<(), Busy> {
        self.ensure_returned()?;
        if self.usable != usable {
            self.usable = usable;
            self.unsettle();
        }
        Ok(())
    }

    fn release(&mut self, gate: &mut dyn Gate) {
        self.follow_completions();
        self.release_held(gate);
    }

    fn is_transparent(&self) -> bool {
        matches!(self.own, Own::Idle) && self.doorbells.is_empty() && self.stand_ins.is_empty()
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Ahci<R, M, C> {
    fn within_port(&self, offset: usize) -> Option<usize> {
        let register = offset.checked_sub(self.port.base)?;
        (register < regs::PORT_BYTES).then_some(register)
    }

    fn lent(&self) -> Option<&GuestState> {
        match &self.own {
            Own::Lent(loan) => Some(&loan.guest),
            _ => None,
        }
    }

    fn ensure_returned(&self) -> Result<(), Busy> {
        self.lent().map_or(Ok(()), |_| Err(Busy))
    }

    fn value(&self, offset: usize) -> u32 {
        let real = || self.port.registers.read(offset);
        match (self.within_port(offset), self.lent()) {
            (Some(ISSUED), None) => real() | self.doorbells.issued,
            (Some(ACTIVE), None) => real() | self.doorbells.active,
            (Some(ISSUED), Some(_)) => self.doorbells.issued,
            (Some(ACTIVE), Some(_)) => self.doorbells.active,
            (Some(COMMAND_LIST), Some(guest)) => guest.command_list as u32,
            (Some(COMMAND_LIST_HIGH), Some(guest)) => (guest.command_list >> 32) as u32,
            (Some(RECEIVED_FIS), Some(guest)) => guest.received_fis as u32,
            (Some(RECEIVED_FIS_HIGH), Some(guest)) => (guest.received_fis >> 32) as u32,
            (Some(INTERRUPTS), Some(guest)) => guest.interrupts.bits(),
            (Some(INTERRUPT_ENABLE), Some(guest)) => guest.interrupt_enable.bits(),
            (Some(COMMAND), Some(guest)) => guest.command.bits(),
            (Some(TASK_FILE), _) => self.guest_task_file.unwrap_or_else(real),
            // The interrupt for the guest's last command may be on its way while the port is masked.
            (None, Some(guest)) if offset == HOST_INTERRUPTS => {
                let pending = guest.interrupts.intersects(guest.interrupt_enable);
                real() | u32::from(pending) << self.number
            }
            _ => real(),
        }
    }

    fn write_port(&mut self, register: usize, value: u32) -> Result<(), Busy> {
        let interrupts = Interrupts::from_bits_retain(value);
        match (register, &mut self.own) {
            (ACTIVE | ISSUED, _) => self.ring(register, value),
            (INTERRUPTS, Own::Lent(loan)) => loan.guest.interrupts -= interrupts,
            (INTERRUPT_ENABLE, Own::Lent(loan)) => loan.guest.interrupt_enable = interrupts,
            (_, Own::Lent(_)) => return Err(Busy),
            _ => {
                self.follow(register, value);
                self.port.registers.write(self.port.base + register, value);
            }
        }
        Ok(())
    }

    fn ring(&mut self, register: usize, slots: u32) {
        let (command, command_list) = match self.lent() {
            Some(guest) => (guest.command, guest.command_list),
            None => (
                self.port.get(regs::COMMAND),
                self.port.read_address(regs::COMMAND_LIST),
            ),
        };
        // A stopped port ignores both doorbells (3.3.13, 3.3.14).
        if !command.contains(Command::START) {
            return;
        }
        // Some drivers write back the bits of commands that are still running.
        let slots = slots & !self.value(self.port.base + register);
        match register {
            ACTIVE => self.doorbells.active |= slots,
            _ => self.hold(command_list, slots),
        }
    }

    /// Notes a write that is about to reach the port.
    fn follow(&mut self, register: usize, value: u32) {
        let command = Command::from_bits_retain(value);
        match register {
            COMMAND if !command.contains(Command::START) => {
                self.doorbells.withdraw();
                self.enabling_cache = None;
                self.await_recovery();
                self.guest_task_file
                    .take_if(|_| command.contains(Command::LIST_OVERRIDE));
            }
            LINK_CONTROL if Link::from_bits_retain(value).intersects(Link::DETECTION) => {
                self.doorbells.withdraw();
                self.disk_was_reset();
            }
            COMMAND | COMMAND_LIST..=RECEIVED_FIS_HIGH => {}
            // The guest is starting to recover from an error.
            INTERRUPTS
                if value & self.port.read(regs::INTERRUPTS) & Interrupts::FATAL.bits() != 0 =>
            {
                self.await_recovery();
            }
            _ => return,
        }
        self.unsettle();
    }

    /// The guest is about to wipe out a sign of an error, if there is one.
    pub(super) fn await_recovery(&mut self) {
        if self.last_was_queued && self.has_failed() {
            self.recovering_until = self.clock.now() + SETTLE;
        }
    }

    fn has_failed(&self) -> bool {
        self.port
            .get(regs::INTERRUPTS)
            .intersects(Interrupts::FATAL)
            || self.port.get(regs::TASK_FILE).contains(TaskFile::ERROR)
    }

    fn write_host_control(&mut self, value: u32) -> Result<(), Busy> {
        let control = HostControl::from_bits_retain(value);
        if control.contains(HostControl::RESET) || !control.contains(HostControl::AHCI_ENABLE) {
            self.ensure_returned()?;
            self.unsettle();
        }
        if control.contains(HostControl::RESET) {
            self.doorbells.withdraw();
            self.disk_was_reset();
        }
        self.port.registers.write(HOST_CONTROL, value);
        Ok(())
    }

    /// Catches up with the commands that have ended.
    pub(super) fn follow_completions(&mut self) {
        if !self.usable || (self.stand_ins.is_empty() && self.enabling_cache.is_none()) {
            return;
        }
        let busy = self.lent().map_or_else(|| self.busy_slots(), |_| 0);
        self.stand_ins.retire(&self.guest, busy);
        let ended = self.enabling_cache.take_if(|slot| busy >> *slot & 1 == 0);
        if ended.is_some() && !self.has_failed() {
            self.drive.cache_came_on();
        }
    }
}
