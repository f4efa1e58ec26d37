//! The AHCI mediator, for one port of a controller.

mod command;
mod guest;
mod held;
mod loan;
mod moving;
mod regs;
mod stand_in;
mod state;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::task::{Poll, ready};
use core::time::Duration;

use lostwax_hal::{
    Attachment, Clock, Disk, DiskError, DiskInfo, DiskOp, DmaBuffer, GuestMemory, PciFunction,
    Pool, Registers, Window,
};

use super::Probed;
use super::ata::{Drive, IDENTIFY_BYTES, Identity, Taskfile, Transfer};
use crate::register::Block;
use held::Doorbells;
use loan::{Loan, OwnMemory};
use regs::{HostControl, Interrupts};
use stand_in::StandIns;

const WINDOW: Window = Window::Bar(5);

pub(super) fn probe<F, M, C>(function: &F, guest: M, clock: C) -> Vec<Probed>
where
    F: PciFunction,
    M: GuestMemory + Clone + 'static,
    C: Clock + Clone + 'static,
{
    let registers = function.window(WINDOW).into_iter();
    let disks =
        registers.flat_map(|registers| Ahci::probe(registers, guest.clone(), clock.clone()));
    disks.map(|disk| Ok(Box::new(disk) as _)).collect()
}

/// Our own command.
enum Own {
    Idle,
    /// For the guest's commands in flight to end.
    Waiting(Transfer),
    Lent(Loan),
}

pub struct Ahci<R, M, C> {
    port: Block<R>,
    number: u8,
    guest: M,
    clock: C,
    drive: Drive,

    doorbells: Doorbells,
    stand_ins: StandIns,
    /// The status of the guest's last command, once one of ours has replaced it in the port.
    guest_task_file: Option<u32>,
    /// Whether the controller's PCI configuration lets us use it.
    usable: bool,
    in_software_reset: bool,
    /// The slot of a command that turns the write cache on, unless it fails.
    enabling_cache: Option<u8>,
    /// Until when we leave the disk to a guest that is recovering from an error. After an error in
    /// its queue, a disk aborts every command until its log has been read (SATA 3.2, 13.6.4.4).
    recovering_until: Duration,
    last_was_queued: bool,

    own: Own,
    own_memory: OwnMemory,
}

impl<R: Registers + Clone, M: GuestMemory + Clone, C: Clock + Clone> Ahci<R, M, C> {
    /// A mediator for each disk of the controller. Use only one of them.
    pub fn probe(registers: R, guest: M, clock: C) -> Vec<Self> {
        let host = Block { registers, base: 0 };
        let control = host.get(regs::HOST_CONTROL);
        host.set(regs::HOST_CONTROL, control | HostControl::AHCI_ENABLE);
        regs::each_bit(host.read(regs::PORTS_IMPLEMENTED))
            .filter_map(|n| Self::identify(host.registers.clone(), n, guest.clone(), clock.clone()))
            .collect()
    }

    fn identify(registers: R, number: u8, guest: M, clock: C) -> Option<Self> {
        let base = regs::FIRST_PORT + usize::from(number) * regs::PORT_BYTES;
        let port = Block { registers, base };
        if !loan::is_ready(&port) || port.read(regs::SIGNATURE) != regs::ATA_SIGNATURE {
            return None;
        }
        // Whatever the firmware left there has no reader any more.
        port.write(regs::INTERRUPTS, u32::MAX);

        let mut own_memory = OwnMemory::new();
        let mut answer = DmaBuffer::in_pool(Pool::Disk, IDENTIFY_BYTES);
        let identify = Transfer {
            regions: vec![(answer.address(0), IDENTIFY_BYTES)],
            ..Taskfile::identify().into()
        };
        let tidying = Taskfile::check_power_mode();
        let mut loan = Loan::begin(&port, &mut own_memory, &identify, tidying, clock.now());
        loop {
            if let Poll::Ready(result) = loan.poll(&port, &own_memory, clock.now()) {
                break result.ok()?;
            }
        }
        let identity = Identity::parse(
            answer.bytes(0, IDENTIFY_BYTES),
            Attachment::Sata { port: number },
        )?;
        Some(Self {
            port,
            number,
            guest,
            clock,
            stand_ins: StandIns::new(identity.info.sector_bytes),
            drive: Drive::new(identity),
            guest_task_file: None,
            doorbells: Doorbells::default(),
            usable: true,
            in_software_reset: false,
            enabling_cache: None,
            recovering_until: Duration::ZERO,
            last_was_queued: false,
            own: Own::Idle,
            own_memory,
        })
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Ahci<R, M, C> {
    fn unsettle(&mut self) {
        self.drive.unsettle(self.clock.now());
    }

    fn disk_was_reset(&mut self) {
        self.in_software_reset = false;
        self.guest_task_file = None;
        self.enabling_cache = None;
        self.recovering_until = Duration::ZERO;
        self.drive.was_reset();
    }

    /// The issue register first: a queued command leaves it only after entering the other.
    fn busy_slots(&self) -> u32 {
        self.port.read(regs::ISSUED) | self.port.read(regs::ACTIVE)
    }

    fn can_borrow(&self, now: Duration) -> bool {
        if !self.usable || self.in_software_reset || now < self.recovering_until {
            return false;
        }
        let host = self.port.registers.read(regs::HOST_CONTROL.offset);
        let host = HostControl::from_bits_retain(host);
        host.contains(HostControl::AHCI_ENABLE)
            && !host.contains(HostControl::RESET)
            && self.busy_slots() == 0
            && !self
                .port
                .get(regs::INTERRUPTS)
                .intersects(Interrupts::FATAL)
            && !loan::is_stopping(&self.port)
            && loan::is_ready(&self.port)
    }

    fn lend(&mut self, now: Duration) {
        if let Own::Waiting(transfer) = &self.own {
            self.guest_task_file
                .get_or_insert(self.port.read(regs::TASK_FILE));
            let (memory, tidying) = (&mut self.own_memory, self.drive.tidying());
            self.own = Own::Lent(Loan::begin(&self.port, memory, transfer, tidying, now));
        }
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Disk for Ahci<R, M, C> {
    fn info(&self) -> &DiskInfo {
        &self.drive.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        self.drive.buffer()
    }

    fn is_available(&self) -> bool {
        self.usable && !self.in_software_reset && self.drive.is_settled(self.clock.now())
    }

    fn start(&mut self, op: DiskOp) {
        self.own = Own::Waiting(self.drive.plan(op));
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let now = self.clock.now();
        if matches!(self.own, Own::Waiting(_)) && self.can_borrow(now) {
            self.follow_completions();
            self.lend(now);
        }
        let Own::Lent(loan) = &mut self.own else {
            return Poll::Pending;
        };
        let result = ready!(loan.poll(&self.port, &self.own_memory, now));
        if loan.has_reset {
            self.drive.was_reset();
            // The reset may have failed to bring the disk back.
            self.guest_task_file
                .take_if(|_| !loan::is_ready(&self.port));
        }
        self.own = Own::Idle;
        Poll::Ready(result)
    }

    fn recall(&mut self) -> bool {
        let is_waiting = matches!(self.own, Own::Waiting(_));
        if is_waiting {
            self.own = Own::Idle;
        }
        is_waiting
    }
}
