//! A controller, its mediator and a guest that a test steers one step at a time.

use std::collections::BTreeMap;
use std::iter;
use std::task::Poll;

use lostwax_hal::{DiskError, DiskOp, Verdict};
use lostwax_mediators::storage::{Busy, Mediator, Place};

use super::controller::{Controller, Model, register};
use super::pci::Setting;
use super::queue::{Answer, Queue};
use super::spec::*;
use crate::clock::FakeClock;
use crate::gate::ScriptedGate;
use crate::medium::Medium;

/// The mediated namespace, and one that is not.
pub const ROOT: u32 = 1;
pub const OTHER: u32 = 2;

pub const DISK_BYTES: u64 = 1 << 42;

/// More than anything takes on a healthy controller.
const TURNS: usize = 20_000;

pub struct Bench {
    pub controller: Controller,
    pub mediator: Box<dyn Mediator>,
    pub gate: ScriptedGate,
    pub root: Medium,
    pub other: Medium,
    pub queues: BTreeMap<u16, Queue>,
}

impl Bench {
    /// The disk has been probed, and the guest has done nothing yet.
    pub fn new(model: Model, sector_bytes: u32) -> Self {
        let medium = || Medium::new(DISK_BYTES, sector_bytes, model.write_cache);
        let (root, other) = (medium(), medium());
        let namespaces = vec![root.clone(), other.clone()];
        let controller = Controller::new(model, namespaces, FakeClock::default());
        let mediator = controller.probe().remove(0).expect("a sound controller");
        controller.set_free_running(false);
        controller.take_log();
        controller.take_interrupts();
        Self {
            controller,
            mediator,
            gate: ScriptedGate::default(),
            root,
            other,
            queues: BTreeMap::new(),
        }
    }

    /// Starts the controller as Linux does, with two I/O queue pairs on vectors of their own.
    pub fn boot(&mut self) {
        self.configure(Setting::BusMaster(true));
        self.configure(Setting::MsiX(true));
        for vector in 0..3 {
            for (place, value) in self.controller.vector_setup(vector) {
                self.write_at(place, value);
            }
        }
        self.enable(Queue::new(0, 32, 32));
        let entries = self.controller.model.depth.min(64);
        for id in [1, 2] {
            self.create(Queue::new(id, entries, entries), Some(id));
        }
        self.controller.take_log();
        self.controller.take_interrupts();
    }

    pub fn enable(&mut self, admin: Queue) {
        for (offset, value) in admin.placement() {
            self.write(offset, value);
        }
        self.write(CC, CC_SIZES | CC_EN);
        self.until(|bench| (bench.read(CSTS) == CSTS_RDY).then_some(()));
        self.queues = [(0, admin)].into();
    }

    pub fn disable(&mut self) {
        self.write(CC, 0);
        self.until(|bench| (bench.read(CSTS) == 0).then_some(()));
    }

    pub fn create(&mut self, queue: Queue, vector: Option<u16>) {
        queue.clear(&self.controller.ram);
        for entry in queue.creation(vector) {
            assert_eq!(self.ask(entry), Ok(0));
        }
        self.queues.insert(queue.id, queue);
    }

    /// Lets the mediator and then the controller do all that they can.
    pub fn turn(&mut self) {
        self.mediator.release(&mut self.gate);
        self.controller.settle();
    }

    pub fn until<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut looks = iter::repeat_with(|| look(self).ok_or_else(|| self.turn())).take(TURNS);
        looks.find_map(Result::ok).expect("an end to the wait")
    }

    pub fn read(&mut self, offset: usize) -> u32 {
        self.repeat(|bench| bench.mediator.guest_read(register(offset)))
    }

    pub fn write(&mut self, offset: usize, value: u32) {
        self.write_at(register(offset), value);
    }

    pub fn write_at(&mut self, place: Place, value: u32) {
        self.repeat(|bench| bench.mediator.guest_write(place, value));
    }

    pub fn configure(&mut self, setting: Setting) {
        self.repeat(|bench| bench.controller.configure(&mut *bench.mediator, setting));
    }

    /// Rings once for all the commands, and gives the mediator and the controller a turn.
    pub fn submit(&mut self, id: u16, entries: impl IntoIterator<Item = Entry>) {
        let queue = self.queues.get_mut(&id).expect("an open queue");
        for entry in entries {
            queue.push(&self.controller.ram, entry);
        }
        let tail = queue.tail;
        self.write_at(self.controller.submission_doorbell(id), tail);
        self.turn();
    }

    /// Takes a queue's completions, and acknowledges them.
    pub fn answers(&mut self, id: u16) -> Vec<Answer> {
        let queue = self.queues.get_mut(&id).expect("an open queue");
        let answers: Vec<_> = iter::from_fn(|| queue.pop(&self.controller.ram)).collect();
        if let (head, [_, ..]) = (queue.head(), &answers[..]) {
            self.write_at(self.controller.completion_doorbell(id), head);
        }
        answers
    }

    /// The one completion that a queue must have.
    pub fn answer(&mut self, queue: u16, id: u16) -> Outcome {
        let answers = self.answers(queue);
        assert_eq!(answers.iter().map(|it| it.id).collect::<Vec<_>>(), [id]);
        answers[0].outcome
    }

    /// Runs an admin command that the gate has no say in.
    pub fn ask(&mut self, entry: Entry) -> Outcome {
        self.submit(0, [entry.with_id(0x1234)]);
        self.answer(0, 0x1234)
    }

    /// Gives this verdict on all that the gate holds.
    pub fn decide(&mut self, verdict: Verdict) {
        for ticket in self.gate.held.clone() {
            self.gate.on(ticket as u8, move |_| verdict);
        }
        self.turn();
    }

    /// Waits for the end of our own operation.
    pub fn finish(&mut self) -> Result<(), DiskError> {
        self.until(|bench| match bench.mediator.poll() {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        })
    }

    pub fn run(&mut self, op: DiskOp) -> Result<(), DiskError> {
        self.mediator.start(op);
        self.finish()
    }

    pub fn withdraw(&mut self) {
        self.until(|bench| {
            bench.mediator.withdraw();
            bench.mediator.is_transparent().then_some(())
        });
    }

    fn repeat<T>(&mut self, mut access: impl FnMut(&mut Self) -> Result<T, Busy>) -> T {
        self.until(|bench| access(bench).ok())
    }
}

/// The mediator waits for the controller to stop.
impl Drop for Bench {
    fn drop(&mut self) {
        self.controller.reset_function();
    }
}
