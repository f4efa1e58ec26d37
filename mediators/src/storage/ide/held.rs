//! Interpretation and redirection: the guest's command, from the command register to its end.
//!
//! Software cannot raise the channel's interrupt. So a command that must not reach the disk is
//! replaced by a stand-in without data, which succeeds or is aborted. The bus master stays stopped,
//! and then shows what it would after a transfer: an interrupt, and no activity.

use alloc::vec::Vec;
use core::mem;

use lostwax_hal::{Clock, DmaBuffer, Gate, GuestMemory, Pool, Registers, Ticket, Verdict};

use super::bus_master::Use;
use super::pio::{PIECE_SECTORS, Pio, Step};
use super::regs::DmaStatus;
use super::{Ide, Own, table};
use crate::storage::ata::{
    DataPath, Effect, IDENTIFY_BYTES, Identity, Petition, Protocol, Taskfile, opcode,
};

/// A channel takes one command at a time.
const TICKET: Ticket = Ticket(0);

pub(super) enum Progress {
    /// There is no command, or one whose end is nothing to us.
    Free,
    /// The guest sees a busy device, which has not heard of the command.
    Held(Taskfile, Petition),
    Pio(Pio),
    /// The disk has a command whose end we must follow.
    Watched(Watch),
}

pub(super) enum Watch {
    StandIn,
    EnablingCache,
    SettingMultiple(u8),
    /// With the bytes that the guest has read so far. After a reset, they are all that tells the
    /// guest, and us, which settings the disk has kept.
    Identifying(Vec<u8>),
}

impl<R: Registers, M: GuestMemory, C: Clock> Ide<R, M, C> {
    pub(super) fn hold(&mut self, command: u8) {
        let taskfile = self.cable.shadow.inputs.taskfile(command);
        let sector_bytes = self.drive.info.sector_bytes;
        let held = |effect| Progress::Held(taskfile, Petition::new(effect));
        let pio = |block| {
            Pio::new(taskfile, sector_bytes, block).map_or(held(Effect::Unknown), Progress::Pio)
        };
        self.progress = match (taskfile.protocol(), taskfile.data_path()) {
            _ if !self.is_selected() => held(Effect::Harmless),
            (Protocol::Queued { .. }, _) => held(Effect::Unknown),
            (_, DataPath::Dma) => held(taskfile.effect(sector_bytes)),
            (_, DataPath::Pio) => pio(1),
            (_, DataPath::PioMultiple) => pio(self.multiple),
        };
        if let Progress::Pio(_) = self.progress {
            let bytes = usize::from(PIECE_SECTORS) * sector_bytes as usize;
            self.piece
                .get_or_insert_with(|| DmaBuffer::in_pool(Pool::Disk, bytes));
        }
    }

    pub(super) fn release_held(&mut self, gate: &mut dyn Gate) {
        if mem::take(&mut self.withdrawn) {
            gate.cancel(TICKET);
        }
        let (taskfile, needs_gate) = match &self.progress {
            // The table need not be in place until the guest starts the transfer.
            Progress::Held(_, petition)
                if petition.effect.moves_data() && !self.cable.master.armed =>
            {
                return;
            }
            Progress::Held(taskfile, petition) => (*taskfile, petition.needs_gate()),
            Progress::Pio(pio) if pio.step == Step::Asking => (pio.taskfile, true),
            Progress::Pio(pio) if matches!(pio.step, Step::Announcing | Step::Failing) => {
                (pio.taskfile, false)
            }
            _ => return,
        };
        let has_turn = match self.own {
            Own::Idle => true,
            Own::Waiting(_) => !needs_gate,
            Own::Lent(..) => false,
        };
        // A verdict must be acted on at once, so the device has to be ready before we ask.
        if !has_turn || !self.usable || !self.cable.channel.select(taskfile.device) {
            return;
        }
        match self.judge(gate) {
            Verdict::Hold => return,
            Verdict::Pass => {
                if let (Progress::Held(_, petition), Some(log)) = (&self.progress, gate.dma_log())
                    && petition.effect.may_fill()
                {
                    table::buffers(&self.guest, self.cable.master.table).log(log);
                }
                self.pass(taskfile)
            }
            Verdict::Served => self.substitute(taskfile, opcode::CHECK_POWER_MODE),
            Verdict::Fail => self.substitute(taskfile, opcode::NOP),
        }
        self.expect_interrupt();
    }

    /// Catches up with a command that has ended.
    pub(super) fn follow_completion(&mut self) {
        match &mut self.progress {
            _ if !self.usable => {}
            Progress::Pio(pio) if pio.step == Step::Running => match self.cable.outcome() {
                None => {}
                Some(Ok(())) => pio.announced(),
                Some(Err(_)) if self.cable.master.status().contains(DmaStatus::ERROR) => {
                    pio.step = Step::Failing
                }
                // The disk's own account of the error is in its registers.
                Some(Err(_)) => pio.step = Step::Done,
            },
            Progress::Watched(_) => {
                let status = self.cable.channel.status();
                if status.is_quiet()
                    && let Progress::Watched(watch) =
                        mem::replace(&mut self.progress, Progress::Free)
                {
                    self.conclude(watch, !status.has_failed());
                }
            }
            _ => {}
        }
        if matches!(&self.progress, Progress::Pio(pio) if pio.step == Step::Done) {
            self.progress = Progress::Free;
        }
        self.assign_bus_master();
    }

    pub(super) fn assign_bus_master(&mut self) {
        let next = match (&self.own, &self.progress) {
            _ if !self.usable => return,
            (Own::Lent(..), _) => Use::Hidden,
            (_, Progress::Pio(pio)) if pio.step == Step::Running => Use::Proxy,
            (_, Progress::Held(..) | Progress::Pio(_) | Progress::Watched(Watch::StandIn)) => {
                Use::Withheld
            }
            _ => Use::Guest,
        };
        self.cable.master.put_to(next);
    }

    fn is_selected(&self) -> bool {
        self.cable.shadow.inputs.unit() == self.cable.unit
    }

    fn judge(&mut self, gate: &mut dyn Gate) -> Verdict {
        match (&mut self.progress, &mut self.piece) {
            (Progress::Held(_, petition), _) => {
                let buffers = table::buffers(&self.guest, self.cable.master.table);
                petition.judge(&self.drive, TICKET, &buffers, gate)
            }
            (Progress::Pio(pio), Some(piece)) if pio.step == Step::Asking => {
                pio.judge(&self.drive, TICKET, piece, gate)
            }
            (Progress::Pio(pio), _) if pio.step == Step::Announcing => Verdict::Served,
            _ => Verdict::Fail,
        }
    }

    fn pass(&mut self, taskfile: Taskfile) {
        if self.is_selected() {
            self.drive
                .was_given(taskfile.effect(self.drive.info.sector_bytes), &self.clock);
        }
        if let (Progress::Pio(pio), Some(piece)) = (&mut self.progress, &self.piece) {
            pio.step = Step::Running;
            self.cable.master.put_to(Use::Proxy);
            return self.cable.start(&pio.transfer(&self.drive, piece));
        }
        self.cable.channel.issue(taskfile);
        self.progress = self
            .watch(taskfile)
            .map_or(Progress::Free, Progress::Watched);
        // Like a reset, it leaves the first device selected.
        if taskfile.command == opcode::EXECUTE_DEVICE_DIAGNOSTIC {
            self.cable.shadow.inputs.device = 0;
        }
    }

    fn substitute(&mut self, taskfile: Taskfile, command: u8) {
        match &mut self.progress {
            Progress::Pio(pio) if command != opcode::NOP => {
                pio.step = Step::Running;
                self.cable.master.put_to(Use::Proxy);
            }
            progress => *progress = Progress::Watched(Watch::StandIn),
        }
        // The guest's address stays, for it to read back with the error.
        self.cable.channel.issue(Taskfile {
            command,
            features: 0,
            ..taskfile
        });
    }

    fn watch(&self, taskfile: Taskfile) -> Option<Watch> {
        match (
            taskfile.command,
            taskfile.effect(self.drive.info.sector_bytes),
        ) {
            _ if !self.is_selected() => None,
            (_, Effect::SetWriteCache(true)) => Some(Watch::EnablingCache),
            (opcode::SET_MULTIPLE_MODE, _) => Some(Watch::SettingMultiple(taskfile.count as u8)),
            (opcode::IDENTIFY_DEVICE, _) => Some(Watch::Identifying(Vec::new())),
            _ => None,
        }
    }

    fn conclude(&mut self, watch: Watch, succeeded: bool) {
        match watch {
            Watch::StandIn => self.cable.master.armed = false,
            _ if !succeeded => {}
            Watch::EnablingCache => self.drive.cache_came_on(),
            Watch::SettingMultiple(sectors) => self.multiple = sectors,
            Watch::Identifying(answer) => {
                let whole = answer.get(..IDENTIFY_BYTES);
                if let Some(identity) =
                    whole.and_then(|data| Identity::parse(data, self.drive.info.attachment))
                {
                    self.multiple = identity.settings.multiple;
                    self.drive.learn(&identity);
                }
            }
        }
    }
}
