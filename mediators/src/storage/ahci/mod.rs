//! The AHCI mediator, for one port of a controller.

mod command;
mod guest;
mod held;
mod loan;
mod regs;
mod stand_in;

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::iter;
use core::task::{Poll, ready};
use core::time::Duration;

use lostwax_hal::{
    Attachment, Clock, Disk, DiskError, DiskInfo, DiskOp, DmaBuffer, GuestMemory, MAX_ZERO_BYTES,
    PciFunction, Registers, Span, TRANSFER_BYTES, Window,
};

use super::Mediator;
use super::ata::{self, IDENTIFY_BYTES, Lba, Protocol, Taskfile, WriteCache};
use crate::register::Block;
use held::Doorbells;
use loan::{Loan, OwnMemory};
use regs::{HostControl, Interrupts};
use stand_in::StandIns;

/// A guest that has left the port's set-up alone for this long is not in the middle of changing it.
const SETTLE: Duration = Duration::from_secs(2);

/// Every descriptor of a zeroing write names the same zeros.
const ZEROS_BYTES: usize = MAX_ZERO_BYTES as usize / loan::MAX_REGIONS;

const WINDOW: Window = Window::Bar(5);

pub(super) fn probe<F, M, C>(function: &F, guest: M, clock: C) -> Vec<Box<dyn Mediator>>
where
    F: PciFunction,
    M: GuestMemory + Clone + 'static,
    C: Clock + Clone + 'static,
{
    let registers = function.window(WINDOW).into_iter();
    let disks =
        registers.flat_map(|registers| Ahci::probe(registers, guest.clone(), clock.clone()));
    disks.map(|disk| Box::new(disk) as _).collect()
}

/// Our own command.
enum Own {
    Idle,
    /// For the guest's commands in flight to end.
    Waiting,
    Lent(Loan),
}

pub struct Ahci<R, M, C> {
    port: Block<R>,
    number: u8,
    guest: M,
    clock: C,
    info: DiskInfo,
    write_cache: WriteCache,
    /// What a reset may set it back to.
    initial_write_cache: WriteCache,

    doorbells: Doorbells,
    stand_ins: StandIns,
    /// The status of the guest's last command, once one of ours has replaced it in the port.
    guest_task_file: Option<u32>,
    /// Whether the controller's PCI configuration lets us use it.
    usable: bool,
    in_software_reset: bool,
    settled_at: Duration,

    own: Own,
    own_memory: OwnMemory,
    /// The transfer buffer and then the zeros. Made on first use: most disks are only probed.
    data: Option<DmaBuffer>,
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
        let mut answer = DmaBuffer::new(IDENTIFY_BYTES);
        let region = iter::once((answer.address(0), IDENTIFY_BYTES));
        own_memory.prepare(Taskfile::identify(), false, region);
        let mut loan = Loan::begin(&port, clock.now());
        loop {
            if let Poll::Ready(result) = loan.poll(&port, &own_memory, clock.now()) {
                break result.ok()?;
            }
        }
        let (info, write_cache) = ata::parse_identity(
            answer.bytes(0, IDENTIFY_BYTES),
            Attachment::Sata { port: number },
        )?;
        Some(Self {
            port,
            number,
            guest,
            clock,
            stand_ins: StandIns::new(info.sector_bytes),
            info,
            write_cache,
            initial_write_cache: write_cache,
            guest_task_file: None,
            doorbells: Doorbells::default(),
            usable: true,
            in_software_reset: false,
            settled_at: Duration::ZERO,
            own: Own::Idle,
            own_memory,
            data: None,
        })
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Ahci<R, M, C> {
    fn unsettle(&mut self) {
        self.settled_at = self.clock.now() + SETTLE;
    }

    fn disk_was_reset(&mut self) {
        self.in_software_reset = false;
        self.guest_task_file = None;
        // Whether the disk keeps its settings is unknown, and only `Off` is safe either way.
        if self.initial_write_cache == WriteCache::Off {
            self.write_cache = WriteCache::Off;
        }
    }

    /// The issue register first: a queued command leaves it only after entering the other.
    fn busy_slots(&self) -> u32 {
        self.port.read(regs::ISSUED) | self.port.read(regs::ACTIVE)
    }

    fn can_borrow(&self) -> bool {
        let host = self.port.registers.read(regs::HOST_CONTROL.offset);
        let host = HostControl::from_bits_retain(host);
        self.usable
            && !self.in_software_reset
            && host.contains(HostControl::AHCI_ENABLE)
            && !host.contains(HostControl::RESET)
            && self.busy_slots() == 0
            && !self
                .port
                .get(regs::INTERRUPTS)
                .intersects(Interrupts::FATAL)
            && !loan::is_stopping(&self.port)
            && loan::is_ready(&self.port)
    }

    fn data(&mut self) -> &mut DmaBuffer {
        self.data
            .get_or_insert_with(|| DmaBuffer::new(TRANSFER_BYTES + ZEROS_BYTES))
    }

    fn sectors(&self, span: Span) -> (Lba, u16) {
        let sector_bytes = u64::from(self.info.sector_bytes);
        let count = (span.length / sector_bytes) as u16;
        (Lba(span.offset / sector_bytes), count)
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Disk for Ahci<R, M, C> {
    fn info(&self) -> &DiskInfo {
        &self.info
    }

    fn buffer(&mut self) -> &mut [u8] {
        self.data().bytes(0, TRANSFER_BYTES)
    }

    fn is_available(&self) -> bool {
        self.usable && !self.in_software_reset && self.clock.now() >= self.settled_at
    }

    fn start(&mut self, op: DiskOp) {
        let (taskfile, length) = match op {
            DiskOp::Flush => (Taskfile::flush(), 0),
            DiskOp::Read(span) => {
                let (lba, count) = self.sectors(span);
                (Taskfile::read(Protocol::Plain, lba, count), span.length)
            }
            DiskOp::Write(span) | DiskOp::Zero(span) => {
                let (lba, count) = self.sectors(span);
                (Taskfile::write(lba, count), span.length)
            }
        };
        let (offset, region_bytes, limit) = match op {
            DiskOp::Zero(_) => (TRANSFER_BYTES, ZEROS_BYTES, MAX_ZERO_BYTES as usize),
            _ => (0, TRANSFER_BYTES, TRANSFER_BYTES),
        };
        let length = length as usize;
        assert!(length <= limit, "a transfer longer than its buffer");
        let address = self.data().address(offset);
        let regions = (0..length).step_by(region_bytes);
        let regions = regions.map(|done| (address, region_bytes.min(length - done)));
        let to_disk = matches!(op, DiskOp::Write(_) | DiskOp::Zero(_));
        self.own_memory.prepare(taskfile, to_disk, regions);
        self.own = Own::Waiting;
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        let now = self.clock.now();
        if matches!(self.own, Own::Waiting) && self.can_borrow() {
            self.guest_task_file
                .get_or_insert(self.port.read(regs::TASK_FILE));
            self.own = Own::Lent(Loan::begin(&self.port, now));
        }
        let Own::Lent(loan) = &mut self.own else {
            return Poll::Pending;
        };
        let result = ready!(loan.poll(&self.port, &self.own_memory, now));
        self.own = Own::Idle;
        // Our recovery may have reset the disk, and may have failed to bring it back.
        if result.is_err() {
            let task_file = self.guest_task_file.filter(|_| loan::is_ready(&self.port));
            self.disk_was_reset();
            self.guest_task_file = task_file;
        }
        Poll::Ready(result)
    }
}
