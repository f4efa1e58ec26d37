//! The controller's queues and life cycle. Nothing happens between two steps.

use std::collections::BTreeMap;
use std::mem;

use fastrand::Rng;

use super::controller::Model;
use super::pci::Pci;
use super::spec::*;
use crate::medium::Medium;
use crate::ram::Ram;

pub struct Sq {
    pub base: u64,
    pub entries: u32,
    pub head: u32,
    pub tail: u32,
    pub cq: u16,
}

pub struct Cq {
    pub base: u64,
    pub entries: u32,
    pub head: u32,
    /// How many entries were ever posted.
    pub posted: u32,
    pub vector: Option<usize>,
}

/// A command that has been fetched, and whose completion has not been posted.
pub struct Task {
    pub queue: u16,
    pub entry: Entry,
    pub outcome: Option<Outcome>,
}

pub struct State {
    pub model: Model,
    pub ram: Ram,
    /// The first has id 1.
    pub namespaces: Vec<Medium>,
    pub pci: Pci,
    pub cc: u32,
    pub csts: u32,
    pub admin_registers: [u32; 5],
    pub sqs: BTreeMap<u16, Sq>,
    pub cqs: BTreeMap<u16, Cq>,
    pub tasks: Vec<Task>,
    /// How many queue pairs the host may create, and whether it has begun to.
    pub granted: u16,
    pub has_created: bool,
    /// Asynchronous events that no request has taken yet.
    pub events: u32,
    /// Whether I/O commands are fetched, and then left waiting.
    pub io_stalled: bool,
    /// Whether a breach of the specification is a panic.
    pub strict: bool,
    /// Every command that was carried out, with its queue.
    pub log: Vec<(u16, Entry)>,
    pub random: Rng,
}

impl State {
    pub fn new(model: Model, namespaces: Vec<Medium>, ram: Ram) -> Self {
        Self {
            random: Rng::with_seed(model.seed),
            model,
            ram,
            namespaces,
            pci: Pci::default(),
            cc: 0,
            csts: 0,
            admin_registers: [0; 5],
            sqs: BTreeMap::new(),
            cqs: BTreeMap::new(),
            tasks: Vec::new(),
            granted: 0,
            has_created: false,
            events: 0,
            io_stalled: false,
            strict: true,
            log: Vec::new(),
        }
    }

    #[track_caller]
    pub fn require(&self, holds: bool, breach: &str) -> bool {
        assert!(holds || !self.strict, "{breach}");
        holds
    }

    pub fn configure(&mut self, value: u32) {
        let old = mem::replace(&mut self.cc, value);
        if value & !old & CC_EN != 0 {
            self.require(self.csts & CSTS_RDY == 0, "enabled before it had stopped");
            self.clear();
        }
        if value & 3 << 14 == 0 {
            self.csts &= !SHST;
        } else if old & 3 << 14 == 0 {
            self.csts |= SHST_OCCURRING;
        }
    }

    pub fn ring(&mut self, doorbell: usize, index: u32) {
        let queue = (doorbell / 2) as u16;
        let is_open = self.cc & CC_EN != 0 && self.csts & SHST == 0;
        let ahead = |from: u32, to: u32, entries: u32| (to + entries - from) % entries;
        let sound = match (self.sqs.get_mut(&queue), self.cqs.get_mut(&queue)) {
            (Some(sq), _) if doorbell.is_multiple_of(2) && index < sq.entries && is_open => {
                let old = mem::replace(&mut sq.tail, index);
                ahead(sq.head, index, sq.entries) >= ahead(sq.head, old, sq.entries)
            }
            (_, Some(cq)) if doorbell % 2 == 1 && index < cq.entries => {
                let old = mem::replace(&mut cq.head, index);
                ahead(old, index, cq.entries) <= ahead(old, cq.posted, cq.entries)
            }
            _ => false,
        };
        self.require(sound, "an invalid doorbell write");
    }

    /// Does one thing, and says whether there was anything to do.
    pub fn step(&mut self) -> bool {
        let worked = match (self.cc & CC_EN != 0, self.csts & (CSTS_RDY | CSTS_CFS)) {
            (false, 0) => self.shut_down(),
            (false, _) => self.stop(),
            (true, 0) => self.start(),
            (true, CSTS_RDY) if self.pci.bus_master => {
                let mut work = [Self::fetch, Self::execute, Self::post];
                self.random.shuffle(&mut work);
                work.iter().any(|work| work(self)) || self.shut_down()
            }
            (true, _) => self.shut_down(),
        };
        self.update_pin();
        worked
    }

    pub fn update_pin(&mut self) {
        let calls = |cq: &Cq| cq.vector.is_some() && cq.head != cq.posted % cq.entries;
        self.pci.drive_pin(self.cqs.values().any(calls));
    }

    pub fn clear(&mut self) {
        (self.sqs, self.cqs, self.tasks) = Default::default();
        (self.csts, self.events, self.pci.pin_masked) = (0, 0, 0);
        (self.granted, self.has_created) = (0, false);
    }

    pub fn add_sq(&mut self, id: u16, base: u64, entries: u32, cq: u16) {
        let (head, tail) = (0, 0);
        let sq = Sq {
            base,
            entries,
            head,
            tail,
            cq,
        };
        self.sqs.insert(id, sq);
    }

    pub fn add_cq(&mut self, id: u16, base: u64, entries: u32, vector: Option<usize>) {
        let cq = Cq {
            base,
            entries,
            head: 0,
            posted: 0,
            vector,
        };
        self.cqs.insert(id, cq);
    }

    fn start(&mut self) -> bool {
        let [sizes, addresses @ ..] = self.admin_registers.map(u64::from);
        let (sq, cq) = (
            addresses[1] << 32 | addresses[0],
            addresses[3] << 32 | addresses[2],
        );
        let [sq_entries, cq_entries] = [sizes, sizes >> 16].map(|last| (last & 0xFFF) as u32 + 1);
        let sound = sq_entries.min(cq_entries) >= 2 && (sq | cq) % PAGE == 0;
        self.csts |= CSTS_CFS;
        if self.require(sound && self.cc & 0x7F0 == 0, "a bad configuration") {
            self.add_sq(0, sq, sq_entries, 0);
            self.add_cq(0, cq, cq_entries, Some(0));
            self.csts ^= CSTS_CFS | CSTS_RDY;
        }
        true
    }

    /// A command that was under way may still reach the medium, until the controller is not ready.
    fn stop(&mut self) -> bool {
        match self.tasks.pop() {
            Some(task) if task.queue != 0 && task.outcome.is_none() && self.random.bool() => {
                _ = self.pci.bus_master.then(|| self.run_io(task.entry));
            }
            Some(_) => {}
            None => {
                let shutdown = self.csts & SHST;
                self.clear();
                self.csts = shutdown;
            }
        }
        true
    }

    fn shut_down(&mut self) -> bool {
        let due = self.csts & (SHST | CSTS_CFS) == SHST_OCCURRING;
        if due {
            match self.namespaces.iter().try_for_each(Medium::flush) {
                Ok(()) => self.csts ^= SHST,
                Err(_) => self.csts |= CSTS_CFS,
            }
        }
        due
    }

    fn fetch(&mut self) -> bool {
        let waiting = self.sqs.iter_mut().filter(|(_, sq)| sq.head != sq.tail);
        let Some((&queue, sq)) = self.random.choice(waiting.collect::<Vec<_>>()) else {
            return false;
        };
        let address = sq.base.saturating_add(64 * u64::from(sq.head));
        sq.head = (sq.head + 1) % sq.entries;
        let Some(entry) = self.dma(address, 64, |bytes| Entry::from_bytes(bytes)) else {
            self.csts |= CSTS_CFS;
            return true;
        };
        let clash = |task: &Task| task.queue == queue && task.entry.id() == entry.id();
        self.require(!self.tasks.iter().any(clash), "a command id is in use");
        let outcome = None;
        self.tasks.push(Task {
            queue,
            entry,
            outcome,
        });
        true
    }

    fn execute(&mut self) -> bool {
        let is_request = |task: &Task| task.queue == 0 && task.entry.opcode() == ASYNC_EVENT;
        let is_parked = |task: &Task| task.outcome.is_none() && is_request(task);
        let parked = self.tasks.iter().filter(|task| is_parked(task)).count();
        let answerable = self.events > 0 || parked > 4;
        let Some(at) = self.choose(|state, task| {
            let is_stalled = state.io_stalled && task.queue != 0;
            task.outcome.is_none() && !is_stalled && (answerable || !is_request(task))
        }) else {
            return false;
        };
        let mut task = self.tasks.remove(at);
        self.log.push((task.queue, task.entry));
        task.outcome = Some(match task.queue {
            0 => self.run_admin(task.entry),
            _ => self.run_io(task.entry).map(|()| 0),
        });
        self.tasks.push(task);
        true
    }

    fn post(&mut self) -> bool {
        let Some(at) = self.choose(|state, task| {
            let cq = &state.cqs[&state.sqs[&task.queue].cq];
            task.outcome.is_some() && (cq.posted + 1) % cq.entries != cq.head
        }) else {
            return false;
        };
        let task = self.tasks.remove(at);
        let sq = &self.sqs[&task.queue];
        let cq = self.cqs.get_mut(&sq.cq).expect("its completion queue");
        let outcome = task.outcome.expect("a finished command");
        let (status, phase) = (outcome.err().unwrap_or(0), !(cq.posted / cq.entries) & 1);
        let words = [
            outcome.unwrap_or(0),
            0,
            u32::from(task.queue) << 16 | sq.head,
            u32::from(status) << 17 | phase << 16 | u32::from(task.entry.id()),
        ];
        let offset = 16 * u64::from(cq.posted % cq.entries);
        let (address, vector) = (cq.base.saturating_add(offset), cq.vector);
        cq.posted += 1;
        let bytes = words.map(u32::to_le_bytes);
        let write = |entry: &mut [u8]| entry.copy_from_slice(bytes.as_flattened());
        match (self.dma(address, 16, write), vector) {
            (None, _) => self.csts |= CSTS_CFS,
            (_, Some(vector)) => self.pci.signal(vector, &self.ram),
            _ => {}
        }
        true
    }

    fn choose(&mut self, fits: impl Fn(&Self, &Task) -> bool) -> Option<usize> {
        let fitting = (0..self.tasks.len()).filter(|&at| fits(self, &self.tasks[at]));
        let fitting: Vec<_> = fitting.collect();
        self.random.choice(fitting)
    }

    pub fn dma<T>(&self, at: u64, length: usize, with: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
        let result = self.ram.dma(at, length, with);
        self.require(result.is_some(), "DMA to memory that is nobody's");
        result
    }
}
