//! An instance under load, and a small engine that takes it to another machine.

use std::collections::BTreeSet;
use std::mem;
use std::task::Poll;
use std::time::Duration;

use fastrand::Rng;
use lostwax_hal::{Access, DiskOp, DmaLog, Gate, GuestPhys, Part, Payload, Span, Ticket, Verdict};
use lostwax_mediators::state::StateError;
use lostwax_mediators::storage::Mediator;
use lostwax_sim::clock::FakeClock;
use lostwax_sim::ram::RAM_BYTES;
use lostwax_sim::resident::{Board, DISK_BYTES, Host, Instance};

pub const WHOLE_DISK: Span = Span {
    offset: 0,
    length: DISK_BYTES,
};

const CHUNK: u64 = 8192;

/// More than anything takes that is not stuck.
const TICKS: usize = 100_000;

#[derive(Default)]
pub struct Ledger {
    pub holding: bool,
    /// A read of ours may overtake the writes that marked these.
    chunks: BTreeSet<u64>,
    /// Those whose writes have landed.
    due: BTreeSet<u64>,
    memory: BTreeSet<(u64, u64)>,
}

impl Gate for Ledger {
    fn admit(&mut self, _: Ticket, access: Access, _: &dyn Payload) -> Verdict {
        if self.holding {
            return Verdict::Hold;
        }
        if let Access::Write { span, .. } | Access::Clear { span, .. } = access {
            (self.chunks).extend(span.offset / CHUNK..span.end().div_ceil(CHUNK));
        }
        Verdict::Pass
    }

    fn cancel(&mut self, _: Ticket) {}

    fn dma_log(&mut self) -> Option<&mut dyn DmaLog> {
        Some(self)
    }
}

impl DmaLog for Ledger {
    fn note(&mut self, start: GuestPhys, bytes: u64) {
        let end = start.plus(bytes).0;
        (self.memory).insert((start.0.min(RAM_BYTES), end.min(RAM_BYTES)));
    }
}

pub struct World<B: Board> {
    pub instance: Instance<B>,
    pub ledger: Ledger,
    pub random: Rng,
    clock: FakeClock,
    model: u64,
}

impl<B: Board> World<B> {
    /// The guest's driver has started the controller, and has used it.
    pub fn boot(seed: u64, mediated: bool, crowded: bool) -> Self {
        let clock = FakeClock::default();
        let mut host = Host::new(&clock, seed, crowded);
        host.mediator.os_started();
        host.is_armed = mediated;
        let mut world = Self {
            instance: Instance::boot(host, seed),
            ledger: Ledger::default(),
            random: Rng::with_seed(seed),
            clock,
            model: seed,
        };
        world.work(20);
        world
    }

    pub fn spare(&self) -> Host<B> {
        Host::new(&self.clock, self.model, false)
    }

    pub fn with<T>(&mut self, call: impl FnOnce(&mut dyn Mediator) -> T) -> T {
        call(&mut *self.instance.guest.host().mediator)
    }

    pub fn blocking<T>(&mut self, call: impl FnOnce(&mut dyn Mediator) -> T) -> T {
        self.instance.guest.host().blocking(call)
    }

    pub fn tick(&mut self) {
        self.clock.advance(Duration::from_micros(200));
        for _ in 0..self.random.usize(..6) {
            self.instance.step();
            self.release();
        }
        self.instance.guest.host().board.work(&mut self.random);
        self.release();
    }

    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let came = (0..TICKS).any(|_| {
            self.tick();
            done(self)
        });
        assert!(came, "stuck");
    }

    /// Lets the guest complete this many commands, or more.
    #[track_caller]
    pub fn work(&mut self, commands: usize) {
        let goal = self.instance.guest.work().completed + commands + self.random.usize(..commands);
        self.until(|world| world.instance.guest.work().completed >= goal);
    }

    pub fn rest(&mut self) {
        self.instance.guest.work().is_idle = true;
        self.until(|world| world.instance.guest.work().busy() == 0);
    }

    pub fn arm(&mut self) -> Result<(), StateError> {
        self.until(|world| world.blocking(|it| it.can_rearm()));
        self.blocking(|it| it.rearm())?;
        self.instance.guest.host().is_armed = true;
        self.ledger = Ledger::default();
        Ok(())
    }

    pub fn disarm(&mut self) {
        self.ledger.holding = false;
        self.until(|world| {
            world.with(|it| it.withdraw());
            world.with(|it| it.is_transparent())
        });
        self.instance.guest.host().is_armed = false;
    }

    /// From now on, the CPU's and the mediator's writes reach the destination's memory too.
    pub fn begin_copy(&mut self, to: &Host<B>) {
        self.instance.guest.ram().mirror(Some(to.board.ram()));
        self.ledger.due.extend(0..DISK_BYTES / CHUNK);
    }

    /// Copies the disk's dirty chunks, beside the guest or with its CPU stopped.
    pub fn copy_disk(&mut self, to: &mut Host<B>, is_running: bool) {
        for chunk in mem::take(&mut self.ledger.due) {
            let span = Span::new(chunk * CHUNK, CHUNK);
            if is_running {
                self.until(|world| world.with(|it| it.is_available()));
                self.with(|it| it.start(DiskOp::Read(span)));
                self.until(|world| world.with(|it| it.poll()) == Poll::Ready(Ok(())));
            } else {
                self.blocking(|it| run(it, DiskOp::Read(span)));
            }
            let data = self.with(|it| it.buffer()[..CHUNK as usize].to_vec());
            to.mediator.buffer()[..data.len()].copy_from_slice(&data);
            to.blocking(|it| run(it, DiskOp::Write(span)));
        }
    }

    /// Holds the guest's commands, and stops at a quiet point.
    pub fn quieten(&mut self) {
        self.ledger.holding = true;
        self.until(|world| world.with(|it| it.is_drained()));
        (0..self.random.usize(..20)).for_each(|_| self.tick());
        self.until(|world| world.with(|it| it.is_quiet()));
        self.ledger.due.append(&mut self.ledger.chunks);
    }

    /// Copies what the log names, byte for byte, which must be all that differs.
    pub fn copy_memory(&mut self, to: &Host<B>) {
        (self.instance.guest.host().mediator).log_dma(&mut self.ledger);
        let (from, to) = (self.instance.guest.ram(), to.board.ram());
        for (start, end) in mem::take(&mut self.ledger.memory) {
            to.put(start, &from.get(start, (end - start) as usize));
        }
        assert_eq!(to.first_difference(&from), None, "DMA that was not logged");
    }

    /// Does all of a move but its last step.
    pub fn prepare(&mut self, to: &mut Host<B>) -> Part {
        self.begin_copy(to);
        for _ in 0..2 {
            self.copy_disk(to, true);
            self.instance.guest.work().wants_identity = true;
            self.until(|world| !world.instance.guest.work().wants_identity);
            self.quieten();
            self.copy_memory(to);
            self.ledger.holding = false;
            (0..self.random.usize(..100)).for_each(|_| self.tick());
        }
        self.quieten();
        let part = self.blocking(|it| it.save()).unwrap();
        assert_eq!(self.with(|it| it.part()), (part.name.clone(), part.version));
        self.copy_disk(to, false);
        self.copy_memory(to);
        self.instance.guest.ram().mirror(None);
        part
    }

    /// Returns the machine that the guest has left.
    pub fn land(&mut self, mut to: Host<B>, part: &Part) -> Host<B> {
        let from = self.instance.guest.host();
        to.board.configure_like(&from.board);
        assert_eq!(to.mediator.check(part), Ok(()));
        assert_eq!(to.blocking(|it| it.restore(part)), Ok(()));
        assert_eq!(to.board.take_interrupts(), 0, "an interrupt from nowhere");
        assert_eq!(to.board.ram().first_difference(from.board.ram()), None);
        assert!(to.disk.peek(WHOLE_DISK) == from.disk.peek(WHOLE_DISK));
        assert_eq!(to.disk.is_caching(), from.disk.is_caching());
        drop(from);
        (to.is_armed, self.ledger) = (true, Ledger::default());
        self.instance.move_to(to)
    }

    /// Checks the whole disk against what the guest has written.
    pub fn audit(&mut self) {
        self.rest();
        let guest = &self.instance.guest;
        assert!(guest.host().disk.peek(WHOLE_DISK) == guest.work().expected);
    }

    fn release(&mut self) {
        let mut host = self.instance.guest.host();
        if host.is_armed {
            host.mediator.release(&mut self.ledger);
        }
    }
}

pub fn run(disk: &mut dyn Mediator, op: DiskOp) {
    disk.start(op);
    let result = (0..TICKS).map(|_| disk.poll()).find(Poll::is_ready);
    assert_eq!(result, Some(Poll::Ready(Ok(()))));
}
