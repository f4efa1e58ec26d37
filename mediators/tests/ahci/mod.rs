//! The AHCI mediator, between a mock guest and a simulated controller.

mod holding;
mod hostile;
mod interpretation;
mod multiplexing;
mod probing;
mod queue_errors;
mod recovery;
mod registers;
mod resets;
mod stand_ins;
mod trim;

use std::task::Poll;
use std::time::Duration;

use lostwax_hal::{DiskError, DiskOp, Span, Verdict};

use lostwax_sim::ahci::guest::{DATA, Guest, ROOT};
use lostwax_sim::ahci::hba::Hba;
use lostwax_sim::ahci::regs::{CI, IS_DHRS, SACT};
use lostwax_sim::ata::{Drive, Fis, READ_DMA_EXT, READ_QUEUED};
use lostwax_sim::gate::ScriptedGate;

/// The port of a second disk, which is not mediated.
const OTHER: usize = 3;

/// A buffer for one sector.
const SECTOR: &[(u64, u32)] = &[(DATA, 512)];

/// More than any operation on a healthy disk needs.
const POLLS: usize = 20;

/// A machine whose guest has brought up the root disk's port.
struct Rig {
    hba: Hba,
    guest: Guest,
    gate: ScriptedGate,
}

impl Rig {
    fn new() -> Self {
        Self::with(Drive::disk("root", 512))
    }

    fn with(root: Drive) -> Self {
        let other = Drive::disk("other", 512);
        let hba = Hba::new([Some(Drive::optical()), Some(root), None, Some(other)]);
        let mut guest = Guest::new(hba.probe().remove(0), hba.clone());
        guest.start();
        hba.drive(ROOT).log.clear();
        let gate = ScriptedGate::default();
        Self { hba, guest, gate }
    }

    fn release(&mut self) {
        self.guest.mediator.release(&mut self.gate);
    }

    fn decide(&mut self, slot: u8, verdict: Verdict) {
        self.gate.on(slot, move |_| verdict);
        self.release();
    }

    /// Runs a guest command in slot 0 to its end, and leaves its interrupt pending.
    fn pass(&mut self, fis: Fis) {
        self.guest.issue(0, fis, SECTOR);
        self.decide(0, Verdict::Pass);
        self.hba.step();
        self.gate = ScriptedGate::default();
    }

    fn poll(&mut self) -> Poll<Result<(), DiskError>> {
        self.guest.mediator.poll()
    }

    /// Gives our own operation time to end, and calls `between` after each poll at which it has not.
    fn watch(&mut self, mut between: impl FnMut(&mut Self)) -> Poll<Result<(), DiskError>> {
        for _ in 0..POLLS {
            if let Poll::Ready(result) = self.poll() {
                return Poll::Ready(result);
            }
            between(self);
            self.hba.step();
            self.hba.clock.advance(Duration::from_millis(1));
        }
        Poll::Pending
    }

    fn wait(&mut self) -> Poll<Result<(), DiskError>> {
        self.watch(|_| {})
    }

    fn run(&mut self, op: DiskOp) -> Poll<Result<(), DiskError>> {
        self.guest.mediator.start(op);
        self.wait()
    }

    /// Starts an operation of our own, and returns once the controller has its command.
    fn lend(&mut self) {
        self.guest.mediator.start(DiskOp::Flush);
        for _ in 0..POLLS {
            self.hba.step();
            assert!(self.poll().is_pending());
            if self.real_doorbells() != (0, 0) {
                return;
            }
        }
        panic!("the port was never borrowed");
    }

    /// The controller's own CI and SACT.
    fn real_doorbells(&self) -> (u32, u32) {
        let port = self.hba.port(ROOT);
        (port.read(CI), port.read(SACT))
    }

    /// The opcode and address of each command that the root disk has run.
    fn commands(&self) -> Vec<(u8, u64)> {
        self.hba.drive(ROOT).commands()
    }

    /// Checks that both the guest and an engine can read the disk.
    #[track_caller]
    fn assert_healthy(&mut self) {
        let expected = self.hba.drive(ROOT).contents(77, 1);
        self.hba.ram.put(DATA, &[0; 512]);
        self.guest.acknowledge();
        self.pass(read(77));
        assert_eq!(self.guest.acknowledge(), IS_DHRS);
        assert_eq!(self.hba.ram.get(DATA, 512), expected);
        assert_eq!(self.run(DiskOp::Read(sectors(77, 1))), DONE);
        assert_eq!(self.guest.mediator.buffer()[..512], expected);
        assert!(self.guest.mediator.is_transparent());
    }
}

const DONE: Poll<Result<(), DiskError>> = Poll::Ready(Ok(()));

fn sectors(lba: u64, count: u64) -> Span {
    Span::new(lba * 512, count * 512)
}

fn read(lba: u64) -> Fis {
    Fis::command(READ_DMA_EXT, lba, 1)
}

fn queued_read(tag: u8, lba: u64) -> Fis {
    Fis::queued(READ_QUEUED, tag, lba, 1)
}
