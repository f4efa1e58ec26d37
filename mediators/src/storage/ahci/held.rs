//! Interpretation: holding the guest's commands at the doorbell until the gate decides.

use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{
    Clock, Gate, GuestMemory, GuestPhys, NotGuestMemory, Registers, Ticket, Verdict,
};

use super::command::{self, Fis, HEADER_STRIDE, Header, Request};
use super::{Ahci, Own, regs};
use crate::storage::ata::{Effect, Lba, Petition, Protocol, Taskfile};

/// A command that the guest has issued and the controller has not seen.
pub(super) struct Held {
    slot: u8,
    address: GuestPhys,
    header: Header,
    /// All zeros, for a FIS that is not a command.
    taskfile: Taskfile,
    petition: Petition,
    /// Whether the disk is held in reset after this.
    resets: bool,
}

impl Held {
    fn is_queued(&self) -> bool {
        matches!(self.taskfile.protocol(), Protocol::Queued { .. })
    }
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

    /// The held slots in the order of issue, and then those whose commands cannot be read.
    pub fn slots(&self) -> impl Iterator<Item = u8> {
        let held = self.held.iter().map(|held| held.slot);
        let unread = held
            .clone()
            .fold(self.issued, |rest, slot| rest & !(1 << slot));
        held.chain(regs::each_bit(unread))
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
        while let Some(held) = self.doorbells.held.get(next) {
            // Queued commands may overtake each other. All others run in the order of issue.
            let queued = held.is_queued();
            if !queued && next > 0 {
                return;
            }
            match self.judge(next, gate) {
                Verdict::Hold if queued => next += 1,
                Verdict::Hold => return,
                verdict => {
                    let held = self.doorbells.held.remove(next);
                    if let Some(log) = gate.dma_log().filter(|_| held.petition.effect.may_fill()) {
                        command::buffers(&self.guest, held.header).log(log);
                    }
                    self.dispatch(held, verdict);
                }
            }
        }
    }

    fn interpret(&self, slot: u8, address: GuestPhys) -> Result<Held, NotGuestMemory> {
        let header: Header = self.guest.load(address)?;
        let (taskfile, effect, resets) = match self.guest.load::<Fis>(header.table())?.request() {
            Request::Command(task) => (task, task.effect(self.drive.info.sector_bytes), false),
            Request::Control { reset } => (Taskfile::default(), Effect::Harmless, reset),
            Request::Other => (Taskfile::default(), Effect::Unknown, false),
        };
        Ok(Held {
            slot,
            address,
            header,
            taskfile,
            petition: Petition::new(effect),
            resets,
        })
    }

    fn judge(&mut self, index: usize, gate: &mut dyn Gate) -> Verdict {
        let held = &mut self.doorbells.held[index];
        match self.own {
            // The doorbell would be lost.
            _ if !self.usable => Verdict::Hold,
            Own::Lent(_) => Verdict::Hold,
            // Our own command may be waiting for the guest to finish a reset with the others.
            Own::Waiting(_) if held.petition.needs_gate() => Verdict::Hold,
            _ => {
                let buffers = command::buffers(&self.guest, held.header);
                held.petition
                    .judge(&self.drive, Ticket(held.slot.into()), &buffers, gate)
            }
        }
    }

    fn dispatch(&mut self, held: Held, verdict: Verdict) {
        if verdict == Verdict::Pass {
            self.observe(&held);
        } else if self.substitute(&held, verdict).is_err() {
            return;
        }
        self.guest_task_file = None;
        self.last_was_queued = held.is_queued();
        let bit = 1 << held.slot;
        // The tag is the slot's number (5.3.2.1), but a careless driver is not worth a hang.
        let active = match held.taskfile.protocol() {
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
        if held.taskfile.reads_queue_error_log() {
            self.recovering_until = Duration::ZERO;
        }
        let effect = held.petition.effect;
        if let Effect::SetWriteCache(on) = effect {
            self.enabling_cache = on.then_some(held.slot);
        }
        self.drive.was_given(effect, &self.clock);
    }

    fn substitute(&mut self, held: &Held, verdict: Verdict) -> Result<(), NotGuestMemory> {
        let lba = match verdict {
            Verdict::Served => Lba(0),
            _ => Lba(self.drive.info.bytes / u64::from(self.drive.info.sector_bytes)),
        };
        let mut finished = held.header;
        if let Effect::Read(span) | Effect::Write { span, .. } = held.petition.effect {
            finished.transferred = span.length as u32;
        }
        let read = Taskfile::read(held.taskfile.protocol(), lba, 1);
        self.stand_ins
            .install(&self.guest, held.slot, held.address, finished, read)
    }
}
