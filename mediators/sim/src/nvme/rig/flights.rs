//! The driver's queues, its commands in flight, and their memory.

use std::collections::BTreeMap;
use std::mem;

use fastrand::Rng;
use lostwax_mediators::storage::Place;

use crate::nvme::controller::{Controller, WriteZeroes};
use crate::nvme::queue::{Buffer, Queue};
use crate::nvme::spec::*;
use crate::ram::RAM_BYTES;
use crate::rig::{Command, Completion};

/// After three queue pairs: a page of PRP lists, one for each command id, and then the data.
const LISTS: u64 = 6 * PAGE;
const LIST_BYTES: u64 = 256;
const IDS: u16 = (PAGE / LIST_BYTES) as u16;
const DATA: u64 = LISTS + PAGE;

/// What a read's buffer holds at first.
const UNREAD: u8 = 0xEE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Setup,
    Event,
    Command(u64),
}

struct Flight {
    queue: u16,
    purpose: Purpose,
    buffer: Buffer,
    is_read: bool,
}

#[derive(Default)]
pub struct Flights {
    sector_bytes: u64,
    queues: BTreeMap<u16, Queue>,
    flying: BTreeMap<u16, Flight>,
    /// Commands whose queues are gone. They may reach the disk until the reset has ended.
    lost: Vec<u64>,
    had_event: bool,
    pub completions: Vec<Completion>,
}

impl Flights {
    pub fn new(sector_bytes: u32) -> Self {
        Self {
            sector_bytes: sector_bytes.into(),
            ..Self::default()
        }
    }

    pub fn queue_ids(&self) -> Vec<u16> {
        self.queues.keys().copied().collect()
    }

    pub fn is_up(&self) -> bool {
        !self.queues.is_empty()
    }

    pub fn is_idle(&self) -> bool {
        self.flying.values().all(|it| it.purpose == Purpose::Event)
    }

    pub fn awaits(&self, queue: u16) -> bool {
        self.flying.values().any(|it| it.queue == queue)
    }

    pub fn awaits_setup(&self) -> bool {
        self.flying.values().any(|it| it.purpose == Purpose::Setup)
    }

    pub fn takes_event(&mut self) -> bool {
        mem::take(&mut self.had_event)
    }

    /// One admin command at a time, so that two settings of the cache keep their order.
    pub fn has_admin_room(&self) -> bool {
        let is_busy = |it: &Flight| it.queue == 0 && it.purpose != Purpose::Event;
        !self.flying.values().any(is_busy) && self.free_id().is_some()
    }

    pub fn complete(&mut self, id: u64, result: Option<Vec<u8>>) {
        self.completions.push(Completion { id, result });
    }

    pub fn open(&mut self, controller: &Controller, queue: Queue) {
        queue.clear(&controller.ram);
        self.queues.insert(queue.id, queue);
        if queue.id == 0 {
            controller.take_interrupts();
            let lost = mem::take(&mut self.lost);
            lost.into_iter().for_each(|id| self.complete(id, None));
        }
    }

    pub fn close(&mut self, queue: u16) {
        self.queues.remove(&queue);
        for (_, flight) in self.flying.extract_if(.., |_, it| it.queue == queue) {
            if let Purpose::Command(id) = flight.purpose {
                self.lost.push(id);
            }
        }
    }

    pub fn abandon(&mut self) {
        (0..3).for_each(|queue| self.close(queue));
    }

    /// Returns the doorbell write.
    pub fn send_admin(
        &mut self,
        controller: &Controller,
        entry: Entry,
        purpose: Purpose,
    ) -> (Place, u32) {
        let flight = Flight {
            queue: 0,
            purpose,
            buffer: Buffer::default(),
            is_read: false,
        };
        self.send(controller, entry, flight)
    }

    /// Returns the doorbell write, if there was room for the command.
    pub fn issue(
        &mut self,
        controller: &Controller,
        id: u64,
        command: &Command,
        random: &mut Rng,
    ) -> Option<(Place, u32)> {
        let has_room = |&queue: &u16| {
            let flying = self.flying.values().filter(|it| it.queue == queue);
            flying.count() + 1 < self.queues[&queue].sq_entries as usize
        };
        let queue = random.choice([1, 2].into_iter().filter(has_room).collect::<Vec<_>>())?;
        self.free_id()?;
        let (entry, data) = self.translate(controller, command, random)?;
        let buffer = self.allocate(data.len(), random)?;
        buffer.put(&controller.ram, &data);
        let flight = Flight {
            queue,
            purpose: Purpose::Command(id),
            buffer,
            is_read: entry.opcode() == READ,
        };
        Some(self.send(controller, entry, flight))
    }

    /// Takes a queue's completions, and returns the doorbell write if there were any.
    pub fn reap(&mut self, controller: &Controller, id: u16) -> Option<(Place, u32)> {
        let mut doorbell = None;
        while let Some(answer) = self.queues.get_mut(&id)?.pop(&controller.ram) {
            doorbell = Some((controller.completion_doorbell(id), self.queues[&id].head()));
            let flight = self.flying.remove(&answer.id).filter(|it| it.queue == id);
            let flight = flight.expect("a completion of a command that was sent");
            match flight.purpose {
                Purpose::Setup => assert_eq!(answer.outcome.err(), None, "set-up failed"),
                Purpose::Event => self.had_event = true,
                Purpose::Command(id) => {
                    let data = flight.is_read.then(|| flight.buffer.get(&controller.ram));
                    self.complete(id, answer.outcome.ok().map(|_| data.unwrap_or_default()));
                }
            }
        }
        doorbell
    }

    fn translate(
        &self,
        controller: &Controller,
        command: &Command,
        random: &mut Rng,
    ) -> Option<(Entry, Vec<u8>)> {
        let range = |offset, length| {
            (
                offset / self.sector_bytes,
                (length / self.sector_bytes) as u32,
            )
        };
        let io = |opcode, (lba, count)| Entry::io(opcode, 1, lba, count);
        let can_zero = controller.model.write_zeroes == WriteZeroes::Works && random.bool();
        Some(match command {
            Command::Read(span) => {
                let entry = io(READ, range(span.offset, span.length));
                (entry, vec![UNREAD; span.length as usize])
            }
            Command::Write { offset, data, fua } => {
                let entry = io(WRITE, range(*offset, data.len() as u64));
                (entry.set(12, if *fua { FUA } else { 0 }), data.clone())
            }
            Command::Clear(spans) => match spans[..] {
                [span] if can_zero && (1..=32 * PAGE).contains(&span.length) => (
                    io(WRITE_ZEROES, range(span.offset, span.length)),
                    Vec::new(),
                ),
                _ => {
                    let ranges = spans.iter().map(|span| range(span.offset, span.length));
                    Entry::deallocate(1, &ranges.collect::<Vec<_>>())
                }
            },
            Command::Flush => {
                let namespace = if random.bool() { 1 } else { ALL_NAMESPACES };
                (Entry::new(FLUSH, namespace, &[]), Vec::new())
            }
            Command::SetWriteCache(_) | Command::Shutdown => return None,
        })
    }

    /// Scattered pages that no command in flight uses.
    fn allocate(&self, length: usize, random: &mut Rng) -> Option<Buffer> {
        let offset = u64::from(length > 0 && random.bool()) * 4 * random.u64(..PAGE / 4);
        let in_use = |page: &u64| {
            self.flying
                .values()
                .any(|it| it.buffer.pages.contains(page))
        };
        let all = (DATA..RAM_BYTES).step_by(PAGE as usize);
        let mut free: Vec<_> = all.filter(|page| !in_use(page)).collect();
        random.shuffle(&mut free);
        let pages = free.get(..(offset + length as u64).div_ceil(PAGE) as usize)?;
        Some(Buffer {
            pages: pages.to_vec(),
            offset,
            length,
        })
    }

    fn free_id(&self) -> Option<u16> {
        (0..IDS).find(|id| !self.flying.contains_key(id))
    }

    fn send(&mut self, controller: &Controller, entry: Entry, flight: Flight) -> (Place, u32) {
        let id = self.free_id().expect("a free command id");
        let list = LISTS + LIST_BYTES * u64::from(id);
        let entry = flight.buffer.attach(&controller.ram, entry, list);
        let queue = self.queues.get_mut(&flight.queue).expect("an open queue");
        queue.push(&controller.ram, entry.with_id(id));
        self.flying.insert(id, flight);
        (controller.submission_doorbell(queue.id), queue.tail)
    }
}
