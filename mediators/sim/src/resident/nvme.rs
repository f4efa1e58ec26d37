//! An NVMe driver with two queue pairs and an event request, which takes whatever it is offered.

use std::mem;

use fastrand::Rng;
use lostwax_hal::{PciFunction, Registers, Window};
use lostwax_mediators::storage::{Mediator, Place};

use super::work::{IDENTITY, Kind};
use super::{Board, Guest};
use crate::clock::FakeClock;
use crate::medium::Medium;
use crate::nvme::controller::{Controller, Model, register};
use crate::nvme::queue::{Buffer, Queue};
use crate::nvme::spec::*;
use crate::ram::Ram;

const LISTS: u64 = 6 * PAGE;

/// Of the admin commands. The first is also the first that a mediator might choose.
const EVENT_ID: u16 = 0;
const ADMIN_ID: u16 = 1;

/// In a controller's identity: the byte of OACS whose lowest bit offers shadow doorbells.
const SHADOW_DOORBELLS: u64 = 257;

impl Board for Controller {
    fn assemble(disk: Medium, clock: FakeClock, seed: u64, crowded: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let model = Model {
            queues: [3, 8, 300][random.usize(..3)],
            doorbell_stride: random.u32(..3),
            table_bar: 4 * random.u8(..2),
            seed,
            ..Model::default()
        };
        let second = crowded.then(|| Medium::new(1 << 20, 512, true));
        Controller::new(model, [disk].into_iter().chain(second).collect(), clock)
    }

    fn mediator(&self) -> Box<dyn Mediator> {
        self.probe().remove(0).expect("a sound controller")
    }

    fn ram(&self) -> &Ram {
        &self.ram
    }

    fn load(&self, place: Place) -> u32 {
        self.read(place.offset)
    }

    fn store(&self, place: Place, value: u32) {
        let window = self.function().window(Window::Bar(4 * place.window as u8));
        window.expect("a BAR").write(place.offset, value);
    }

    fn work(&self, random: &mut Rng) {
        for _ in 0..random.usize(..4) {
            self.step();
        }
    }

    fn set_free_running(&self, on: bool) {
        Controller::set_free_running(self, on);
    }

    fn set_strict(&self, on: bool) {
        Controller::set_strict(self, on);
    }

    fn take_interrupts(&self) -> u32 {
        let pin = self.pci(|pci| pci.is_pin_raised()).into();
        let messages = Controller::take_interrupts(self).into_iter();
        let messages = messages.filter(|_| self.pci(|pci| pci.msi_x));
        messages.fold(pin, |vectors, vector| vectors | 1 << vector)
    }

    fn configure_like(&self, other: &Self) {
        let config = other.pci(|pci| (pci.msi_x, pci.table));
        self.pci(|pci| (pci.msi_x, pci.table) = config);
    }

    fn cut_power(&self) {
        self.reset_function();
    }

    async fn drive(guest: Guest<Self>) {
        // Vectors of their own, one for all, or the pin.
        let vectors = [3, 3, 1, 0][guest.work().random.usize(..4)];
        loop {
            let mut driver = Driver::start(&guest, vectors).await;
            while !guest.work().wants_reset || guest.work().busy() != 0 {
                driver.serve().await;
            }
            guest.work().wants_reset = false;
        }
    }
}

struct Driver<'a> {
    guest: &'a Guest<Controller>,
    vectors: u16,
    queues: Vec<Queue>,
    in_flight: [u32; 3],
    answer: Option<Outcome>,
    awaits_event: bool,
}

impl<'a> Driver<'a> {
    async fn start(guest: &'a Guest<Controller>, vectors: u16) -> Self {
        let board = guest.host().board.clone();
        guest.write(register(CC), 0).await;
        while guest.read(register(CSTS)).await != 0 {}
        board.pci(|pci| pci.msi_x = vectors > 0);
        for (place, value) in (0..vectors).flat_map(|it| board.vector_setup(it.into())) {
            guest.write(place, value).await;
        }
        let (sq, cq) = [(32, 32), (4, 4), (8, 4), (6, 3)][guest.work().random.usize(..4)];
        let admin = Queue::new(0, sq, cq);
        for (offset, value) in admin.placement() {
            guest.write(register(offset), value).await;
        }
        guest.write(register(CC), CC_SIZES | CC_EN).await;
        while guest.read(register(CSTS)).await != CSTS_RDY {}
        admin.clear(&guest.ram());
        let mut driver = Self {
            guest,
            vectors,
            queues: vec![admin],
            in_flight: [0; 3],
            answer: None,
            awaits_event: false,
        };
        driver.set_up().await;
        driver
    }

    async fn set_up(&mut self) {
        let (caching, entries) = (self.guest.work().caching, [3, 8, 64]);
        let entries = entries[self.guest.work().random.usize(..3)];
        self.ask(Entry::admin(IDENTIFY, &[1]).with_prps(IDENTITY, 0))
            .await;
        if self.guest.ram().get(IDENTITY + SHADOW_DOORBELLS, 1)[0] & 1 != 0 {
            self.ask(Entry::admin(DOORBELL_BUFFER, &[])).await;
        }
        let features = [
            [NUMBER_OF_QUEUES, 0x1_0001],
            [VOLATILE_WRITE_CACHE, caching.into()],
            [ARBITRATION, 5],
        ];
        for feature in features {
            self.ask(Entry::admin(SET_FEATURES, &feature)).await;
        }
        for queue in [1, 2].map(|id| Queue::new(id, entries, entries)) {
            for entry in queue.creation(Some(self.vector(queue.id))) {
                self.ask(entry).await;
            }
            queue.clear(&self.guest.ram());
            self.queues.push(queue);
        }
    }

    fn vector(&self, queue: u16) -> u16 {
        if queue < self.vectors { queue } else { 0 }
    }

    async fn serve(&mut self) {
        self.handle_interrupts().await;
        if !mem::replace(&mut self.awaits_event, true) {
            self.send(0, Entry::admin(ASYNC_EVENT, &[]).with_id(EVENT_ID))
                .await;
        }
        if mem::take(&mut self.guest.work().wants_identity) {
            self.guest.ram().put(IDENTITY, &[0; 4096]);
            self.ask(Entry::new(IDENTIFY, 1, &[0]).with_prps(IDENTITY, 0))
                .await;
        }
        let (ram, queue) = (self.guest.ram(), self.guest.work().random.usize(1..3));
        if self.in_flight[queue] + 1 == self.queues[queue].sq_entries
            || self.guest.work().wants_reset
        {
            return;
        }
        let kinds = [
            Kind::Read,
            Kind::Write,
            Kind::Read,
            Kind::Write,
            Kind::Trim,
            Kind::Flush,
        ];
        let Some((slot, job)) = self.guest.work().begin(&ram, &kinds) else {
            return;
        };
        let transfer = |opcode| {
            (
                Entry::io(opcode, 1, job.lba, job.sectors.into()),
                job.bytes(),
            )
        };
        let (entry, length) = match job.kind {
            Kind::Read => transfer(READ),
            Kind::Write => transfer(WRITE),
            Kind::Flush => (Entry::new(FLUSH, 1, &[]), 0),
            Kind::Trim => {
                let (entry, list) = Entry::deallocate(1, &[(job.lba, job.sectors.into())]);
                ram.put(job.buffer, &list);
                (entry, list.len())
            }
        };
        let pages = (job.buffer..job.buffer + length as u64).step_by(PAGE as usize);
        let buffer = Buffer {
            pages: pages.collect(),
            offset: 0,
            length,
        };
        let entry = buffer.attach(&ram, entry, LISTS + 256 * u64::from(slot));
        self.in_flight[queue] += 1;
        self.send(queue, entry.with_id(slot.into())).await;
    }

    async fn ask(&mut self, entry: Entry) {
        self.send(0, entry.with_id(ADMIN_ID)).await;
        while self.answer.is_none() {
            self.handle_interrupts().await;
        }
        assert_eq!(self.answer.take().and_then(Result::err), None);
    }

    async fn send(&mut self, queue: usize, entry: Entry) {
        let queue = &mut self.queues[queue];
        let address = queue.sq + 64 * u64::from(queue.tail);
        self.guest.copy(address, &entry.bytes()).await;
        queue.tail = (queue.tail + 1) % queue.sq_entries;
        let doorbell = self.guest.host().board.submission_doorbell(queue.id);
        self.guest.write(doorbell, queue.tail).await;
    }

    /// A queue is read only when its vector fires, so a lost interrupt is a hang.
    async fn handle_interrupts(&mut self) {
        self.guest.pause().await;
        let fired = self.guest.take_interrupts();
        for id in 0..self.queues.len() {
            let (is_called, mut took) = (fired >> self.vector(id as u16) & 1 == 1, false);
            while is_called && let Some(answer) = self.queues[id].pop(&self.guest.ram()) {
                match (id, answer.id) {
                    (0, EVENT_ID) => assert!(mem::take(&mut self.awaits_event)),
                    (0, ADMIN_ID) => assert!(self.answer.replace(answer.outcome).is_none()),
                    (0, _) => panic!("the completion of an admin command that was never sent"),
                    (_, slot) => {
                        assert_eq!(answer.outcome, Ok(0));
                        self.guest.work().end(&self.guest.ram(), slot as u8);
                        self.in_flight[id] -= 1;
                    }
                }
                took = true;
                self.guest.pause().await;
            }
            if took {
                let doorbell = self.guest.host().board.completion_doorbell(id as u16);
                self.guest.write(doorbell, self.queues[id].head()).await;
            }
        }
    }
}
