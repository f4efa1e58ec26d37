//! The IDE mediator, between a mock guest and a simulated controller.

mod dma;
mod hostile;
mod multiplexing;
mod neighbours;
mod pio;
mod probing;
mod recovery;
mod settings;

use std::task::Poll;
use std::time::Duration;

use lostwax_hal::{Access, DiskError, DiskOp, Span, Verdict};
use lostwax_sim::ata::{Drive, Fis, READ_DMA_EXT};
use lostwax_sim::gate::{Event, ScriptedGate};
use lostwax_sim::ide::controller::{Controller, Position};
use lostwax_sim::ide::guest::{BUFFER, Guest};
use lostwax_sim::ide::regs::*;

const ROOT: Position = Position::at(1, 1);

/// A buffer for one sector.
const SECTOR: &[(u64, u32)] = &[(BUFFER, 512)];

/// What an interrupt handler reads after a command that succeeded, and after one that failed.
const SUCCESS: (u8, u8) = (BM_INTERRUPT, IDLE);
const FAILURE: (u8, u8) = (BM_INTERRUPT, IDLE | ERR);

const DONE: Poll<Result<(), DiskError>> = Poll::Ready(Ok(()));

/// A disk, with an optical drive on its cable and another disk on the other channel.
struct Rig {
    ide: Controller,
    guest: Guest,
    gate: ScriptedGate,
}

impl Rig {
    fn new() -> Self {
        Self::with(Drive::disk("root", 512), Drive::optical())
    }

    fn with(root: Drive, neighbour: Drive) -> Self {
        let far = (Position::at(0, 0), Drive::disk("far", 512));
        let ide = Controller::new([far, (ROOT.neighbour(), neighbour), (ROOT, root)], true);
        let mediator = ide.probe().pop().unwrap();
        ide.drive(ROOT).log.clear();
        let guest = Guest {
            mediator,
            at: ROOT,
            controller: ide.clone(),
        };
        Self {
            ide,
            guest,
            gate: ScriptedGate::default(),
        }
    }

    /// Gives the mediator a turn, and then the controller.
    fn turn(&mut self) {
        self.guest.mediator.release(&mut self.gate);
        self.ide.step();
    }

    fn decide(&mut self, verdict: Verdict) {
        self.gate.on(0, move |_| verdict);
        self.turn();
    }

    /// Runs a guest command to its interrupt, and leaves that pending.
    fn pass(&mut self, fis: Fis) {
        self.guest.issue(fis, SECTOR);
        self.decide(Verdict::Pass);
        self.gate = ScriptedGate::default();
    }

    /// What the gate is asked about a command, which then fails.
    fn access(&mut self, fis: Fis) -> Access {
        self.gate.events.clear();
        self.guest.issue(fis, SECTOR);
        self.turn();
        let Some(&Event::Asked(_, access)) = self.gate.events.last() else {
            panic!("the gate was not asked about {fis:x?}");
        };
        self.decide(Verdict::Fail);
        assert_eq!(self.guest.acknowledge(), FAILURE);
        access
    }

    /// Gives our own operation time to end, and calls `between` after each poll at which it has not.
    fn watch(&mut self, mut between: impl FnMut(&mut Self)) -> Poll<Result<(), DiskError>> {
        let mut polls = (0..20).map(|_| {
            let result = self.guest.mediator.poll();
            if result.is_pending() {
                between(self);
                self.ide.step();
                self.ide.clock.advance(Duration::from_millis(1));
            }
            result
        });
        polls.find(Poll::is_ready).unwrap_or(Poll::Pending)
    }

    fn wait(&mut self) -> Poll<Result<(), DiskError>> {
        self.watch(|_| {})
    }

    fn run(&mut self, op: DiskOp) -> Poll<Result<(), DiskError>> {
        self.guest.mediator.start(op);
        self.wait()
    }

    /// Starts a read of our own, and returns once the disk has it.
    fn lend(&mut self) {
        self.guest.mediator.start(DiskOp::Read(sectors(8, 8)));
        assert!(self.guest.mediator.poll().is_pending());
        assert_ne!(self.ide.channel(ROOT.channel).bm_status & BM_ACTIVE, 0);
    }

    fn interrupts(&self) -> usize {
        self.ide.channel(ROOT.channel).interrupts
    }

    fn commands(&self) -> Vec<(u8, u64)> {
        self.ide.drive(ROOT).commands()
    }

    /// Checks that both the guest and an engine can read the disk.
    #[track_caller]
    fn assert_healthy(&mut self) {
        let sector = self.ide.drive(ROOT).contents(77, 1);
        self.guest.at = ROOT;
        self.guest.acknowledge();
        self.pass(read(77));
        assert_eq!(self.guest.acknowledge(), SUCCESS);
        assert_eq!(self.run(DiskOp::Read(sectors(77, 1))), DONE);
        let copies = [
            self.ide.ram.get(BUFFER, 512),
            self.guest.mediator.buffer()[..512].to_vec(),
        ];
        assert_eq!(copies, [sector.clone(), sector]);
        assert!(self.guest.mediator.is_transparent());
    }
}

fn sectors(lba: u64, count: u64) -> Span {
    Span::new(512 * lba, 512 * count)
}

fn read(lba: u64) -> Fis {
    Fis::command(READ_DMA_EXT, lba, 1)
}
