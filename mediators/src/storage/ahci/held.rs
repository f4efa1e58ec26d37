//! Interpretation: holding the guest's commands at the doorbell until the gate decides.

use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{
    Access, Clock, Gate, GuestMemory, GuestPhys, NotGuestMemory, Registers, Ticket, Verdict,
};

use super::command::{Fis, GuestBuffers, HEADER_STRIDE, Header, Request};
use super::{Ahci, Own, regs};
use crate::storage::ata::{Effect, Lba, Protocol, Taskfile, WriteCache};

/// A command that the guest has issued and the controller has not seen.
#[derive(Clone, Copy)]
pub(super) struct Held {
    slot: u8,
    address: GuestPhys,
    header: Header,
    protocol: Protocol,
    effect: Effect,
    /// Whether the disk is held in reset after this.
    resets: bool,
}

/// The guest's doorbells that we have not rung.
#[derive(Default)]
pub(super) struct Doorbells {
    /// In the order of issue.
    held: Vec<Held>,
    /// Bits of the issue register: the held slots, and those whose commands cannot be read. The
    /// latter never complete, as on a controller whose DMA finds nothing there.
    pub issued: u32,
    /// Bits of the NCQ register. A port on loan could not keep them, so each waits for its command.
    pub active: u32,
    /// Slots whose commands a reset took back, of which the gate has yet to hear.
    withdrawn: u32,
}

impl Doorbells {
    pub fn withdraw(&mut self) {
        *self = Self {
            withdrawn: self.withdrawn | self.issued,
            ..Self::default()
        };
    }

    pub fn is_empty(&self) -> bool {
        self.issued | self.active | self.withdrawn == 0
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Ahci<R, M, C> {
    pub(super) fn hold(&mut self, command_list: u64, slots: u32) {
        for slot in regs::each_bit(slots & !self.doorbells.issued) {
            self.doorbells.issued |= 1 << slot;
            let address = GuestPhys(command_list & !0x3FF).plus(u64::from(slot) * HEADER_STRIDE);
            self.doorbells.held.extend(self.interpret(slot, address));
        }
    }

    pub(super) fn release_held(&mut self, gate: &mut dyn Gate) {
        for slot in regs::each_bit(core::mem::take(&mut self.doorbells.withdrawn)) {
            gate.cancel(Ticket(slot.into()));
        }
        let mut next = 0;
        while let Some(&held) = self.doorbells.held.get(next) {
            // Queued commands may overtake each other. All others run in the order of issue.
            let queued = matches!(held.protocol, Protocol::Queued { .. });
            if !queued && next > 0 {
                return;
            }
            match self.judge(&held, gate) {
                Verdict::Hold if queued => next += 1,
                Verdict::Hold => return,
                verdict => {
                    self.doorbells.held.remove(next);
                    self.dispatch(held, verdict);
                }
            }
        }
    }

    fn interpret(&self, slot: u8, address: GuestPhys) -> Result<Held, NotGuestMemory> {
        let header: Header = self.guest.load(address)?;
        let (protocol, effect, resets) = match self.guest.load::<Fis>(header.table())?.request() {
            Request::Command(task) => (task.protocol(), task.effect(self.info.sector_bytes), false),
            Request::Control { reset } => (Protocol::Plain, Effect::Harmless, reset),
            Request::Other => (Protocol::Plain, Effect::Unknown, false),
        };
        Ok(Held {
            slot,
            address,
            header,
            protocol,
            effect,
            resets,
        })
    }

    fn judge(&self, held: &Held, gate: &mut dyn Gate) -> Verdict {
        let access = match (&self.own, held.effect) {
            // The doorbell would be lost.
            _ if !self.usable => return Verdict::Hold,
            (Own::Lent(_), _) => return Verdict::Hold,
            // Our own command may be waiting for the guest to finish a reset with these.
            (_, Effect::Harmless | Effect::SetWriteCache(true)) => return Verdict::Pass,
            (Own::Waiting, _) => return Verdict::Hold,
            // Passing it on could unmap a chunk while it is being filled, or the fill map.
            (_, Effect::Trim) => return Verdict::Served,
            (_, Effect::Unknown) => return Verdict::Fail,
            (_, Effect::Flush | Effect::SpinDown | Effect::SetWriteCache(false)) => Access::Flush,
            (_, Effect::Read(span)) => Access::Read(span),
            (_, Effect::Write { span, fua }) => Access::Write {
                span,
                durable: fua || self.write_cache != WriteCache::On,
            },
        };
        let buffers = GuestBuffers {
            memory: &self.guest,
            header: held.header,
        };
        gate.admit(Ticket(held.slot.into()), access, &buffers)
    }

    fn dispatch(&mut self, held: Held, verdict: Verdict) {
        if verdict == Verdict::Pass {
            self.observe(&held);
        } else if self.substitute(&held, verdict).is_err() {
            return;
        }
        self.guest_task_file = None;
        let bit = 1 << held.slot;
        // The tag is the slot's number (5.3.2.1), but a careless driver is not worth a hang.
        let active = match held.protocol {
            Protocol::Queued { tag } => self.doorbells.active & (bit | 1 << tag),
            _ => self.doorbells.active & bit,
        };
        if active != 0 {
            self.port.write(regs::ACTIVE, active);
        }
        self.port.write(regs::ISSUED, bit);
        self.doorbells.active &= !active;
        self.doorbells.issued &= !bit;
    }

    /// Follows what a command that reaches the disk does to its state.
    fn observe(&mut self, held: &Held) {
        if held.resets {
            self.disk_was_reset();
        }
        self.in_software_reset = held.resets;
        match held.effect {
            Effect::SetWriteCache(on) if self.write_cache != WriteCache::Absent => {
                self.write_cache = if on { WriteCache::On } else { WriteCache::Off };
            }
            Effect::SpinDown => self.unsettle(),
            Effect::Read(_) | Effect::Write { .. } => self.settled_at = Duration::ZERO,
            _ => {}
        }
    }

    fn substitute(&mut self, held: &Held, verdict: Verdict) -> Result<(), NotGuestMemory> {
        let lba = match verdict {
            Verdict::Served => Lba(0),
            _ => Lba(self.info.bytes / u64::from(self.info.sector_bytes)),
        };
        let mut finished = held.header;
        if let Effect::Read(span) | Effect::Write { span, .. } = held.effect {
            finished.transferred = span.length as u32;
        }
        let read = Taskfile::read(held.protocol, lba, 1);
        self.stand_ins
            .install(&self.guest, held.slot, held.address, finished, read)
    }
}
