//! Waking on a running port, and finding a moment at which it can be saved.

use alloc::string::String;
use alloc::{format, vec};
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{
    Clock, Disk, DiskError, DmaBuffer, DmaLog, GuestMemory, GuestPhys, Part, Pool, Registers,
};

use super::command::{LIST_BYTES, RECEIVED_FIS_BYTES};
use super::regs::{self, Interrupts, Link};
use super::state::{State, VERSION};
use super::{Ahci, Own};
use crate::register::Block;
use crate::state::{StateError, encode};
use crate::storage::Movable;
use crate::storage::ata::{Commander, IDENTIFY_BYTES, Identity, Settings, Taskfile, Transfer};
use crate::storage::movable::{PATIENCE, unmovable, wait};

pub(super) const DEVICE: &str = "the AHCI controller";

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Movable for Ahci<R, M, C> {
    /// A tag whose command the driver has yet to issue looks like a command in flight. The wait
    /// for it is in vain, and the next try finds the driver further on.
    fn can_rearm(&mut self) -> bool {
        self.usable = true;
        self.in_software_reset = false;
        for _ in 0..u32::BITS {
            let busy = self.busy_slots();
            if busy == 0 || !wait(&self.clock, PATIENCE, || self.busy_slots() != busy) {
                break;
            }
        }
        self.can_borrow(self.clock.now())
    }

    fn rearm(&mut self) -> Result<(), StateError> {
        self.ensure_alone()?;
        self.guest_task_file = None;
        self.enabling_cache = None;
        // Nothing tells what kind of command failed, if one did.
        self.last_was_queued = true;
        self.await_recovery();
        if self.can_borrow(self.clock.now()) {
            self.settings().map_err(|why| unmovable(DEVICE, why))?;
        }
        Ok(())
    }

    fn is_drained(&mut self) -> bool {
        self.follow_completions();
        matches!(self.own, Own::Lent(_)) || self.usable && self.busy_slots() == 0
    }

    fn is_quiet(&mut self) -> bool {
        self.follow_completions();
        let is_acknowledged = |(number, port): (u8, Block<R>)| {
            let mut awaited = port.get(regs::INTERRUPT_ENABLE);
            // A driver that polls looks for these, and nothing can set them on another controller.
            if number == self.number {
                awaited |= Interrupts::COMPLETIONS;
            }
            !port.get(regs::INTERRUPTS).intersects(awaited)
        };
        matches!(self.own, Own::Idle)
            && self.can_borrow(self.clock.now())
            && self.stand_ins.is_empty()
            && self.ports().all(is_acknowledged)
    }

    fn log_dma(&mut self, log: &mut dyn DmaLog) {
        for (number, port) in self.ports() {
            let (list, fis) = match &self.own {
                Own::Lent(loan) if number == self.number => {
                    (loan.guest.command_list, loan.guest.received_fis)
                }
                _ => (
                    port.read_address(regs::COMMAND_LIST),
                    port.read_address(regs::RECEIVED_FIS),
                ),
            };
            log.note(GuestPhys(list), LIST_BYTES as u64);
            log.note(GuestPhys(fis), RECEIVED_FIS_BYTES as u64);
        }
    }

    fn part(&self) -> (String, u16) {
        let name = format!("AHCI controller with the disk at port {}", self.number);
        (name, VERSION)
    }

    fn save(&mut self) -> Result<Part, StateError> {
        self.ensure_alone()?;
        if !self.is_quiet() {
            return Err(unmovable(DEVICE, "it is not at rest"));
        }
        Ok(encode(self.part().0, VERSION, &self.state()?))
    }

    fn check(&self, part: &Part) -> Result<(), StateError> {
        self.fitting(part).map(|_: State| ())
    }

    fn restore(&mut self, part: &Part) -> Result<(), StateError> {
        let state = self.fitting(part)?;
        self.recovering_until = Duration::ZERO;
        self.rebuild(&state).map_err(|why| unmovable(DEVICE, why))
    }
}

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Ahci<R, M, C> {
    pub(super) fn host(&self) -> Block<R> {
        let registers = self.port.registers.clone();
        Block { registers, base: 0 }
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = (u8, Block<R>)> + use<R, M, C> {
        let host = self.host();
        regs::each_bit(host.read(regs::PORTS_IMPLEMENTED)).map(move |number| {
            let base = regs::FIRST_PORT + usize::from(number) * regs::PORT_BYTES;
            let registers = host.registers.clone();
            (number, Block { registers, base })
        })
    }

    fn ensure_alone(&self) -> Result<(), StateError> {
        let is_taken = |port: &Block<R>| {
            let link = port.get(regs::LINK_STATUS);
            link & Link::DETECTION == Link::STATUS_ESTABLISHED
                || link.intersects(Link::STATUS_ASLEEP)
        };
        let mut others = self.ports().filter(|(number, _)| *number != self.number);
        let Some((number, port)) = others.find(|(_, port)| is_taken(port)) else {
            return Ok(());
        };
        let kind = match port.read(regs::SIGNATURE) {
            regs::ATA_SIGNATURE => "a second disk",
            regs::ATAPI_SIGNATURE => "an optical drive",
            _ => "another device",
        };
        Err(unmovable(DEVICE, format!("it has {kind} at port {number}")))
    }

    /// Runs a command of our own to its end, which the loan's time-outs bound.
    fn transfer(&mut self, transfer: Transfer) -> Result<(), DiskError> {
        self.own = Own::Waiting(transfer);
        loop {
            match (self.poll(), &self.own) {
                (Poll::Ready(result), _) => return result,
                (Poll::Pending, Own::Lent(_)) => {}
                (Poll::Pending, _) => {
                    self.own = Own::Idle;
                    return Err(DiskError::Timeout);
                }
            }
        }
    }
}

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Commander for Ahci<R, M, C> {
    fn run(&mut self, taskfile: Taskfile) -> bool {
        self.transfer(taskfile.into()).is_ok()
    }

    fn settings(&mut self) -> Result<Settings, &'static str> {
        let mut answer = DmaBuffer::in_pool(Pool::Disk, IDENTIFY_BYTES);
        let result = self.transfer(Transfer {
            regions: vec![(answer.address(0), IDENTIFY_BYTES)],
            ..Taskfile::identify().into()
        });
        let data = answer.bytes(0, IDENTIFY_BYTES);
        let identity = Identity::parse(data, self.drive.info.attachment).filter(|_| result.is_ok());
        let identity = identity.ok_or("its disk does not identify itself")?;
        self.drive.learn(&identity);
        Ok(identity.settings)
    }
}
