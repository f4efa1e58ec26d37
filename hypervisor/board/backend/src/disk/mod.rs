//! virtio-blk.

mod fill;
mod request;

use std::io;
use std::os::fd::OwnedFd;
use std::time::Instant;

use io_uring::IoUring;
use lostwax_cell::limit::Throttle;
use lostwax_cell::wait::Waits;
use lostwax_hal::Verdict;
use lostwax_iobond::data::Function;
use lostwax_virtq::{Area, Chain, Fault, Queue, Rings, feature};
use rustix::io::Errno;
use virtio_bindings::virtio_blk::VIRTIO_BLK_F_FLUSH;

use crate::protocol::{DiskStatus, Limits, Plan};
use crate::transport::Transport;
use crate::volume::{Kind, MAX_JOBS, Tag, Volume};
use crate::worker::Device;
use fill::Filling;
pub use fill::Source;
pub use request::offer;
use request::{Drive, Outcome, Request};

/// How many requests are taken from a queue before any is answered.
const BURST: usize = 16;

pub enum Order {
    Volume(Kind, OwnedFd),
    Limit(Limits),
    FailFlushes,
}

struct Lane {
    queue: Queue,
    /// What an earlier back end left unanswered.
    inherited: Vec<u16>,
    has_cache: bool,
    /// It has broken the rules, or is stopping.
    is_closed: bool,
}

pub struct Disk {
    drive: Drive,
    /// What can only be made outside the sandbox, until the volume comes.
    makings: Option<(IoUring, Option<Source>)>,
    volume: Option<Volume>,
    filling: Filling,
    lanes: [Option<Lane>; Function::Disk.queues()],
    /// The lane that is served first, so that none starves under a limit.
    turn: usize,
    throttle: Throttle,
    /// By tag.
    requests: Vec<Option<Request>>,
    free: Vec<Tag>,
    /// The requests that the fill has yet to let through.
    held: Vec<Tag>,
    chain: Chain,
    errors: u64,
    must_fail_flushes: bool,
}

impl Disk {
    pub fn new(plan: &Plan, ring: IoUring, source: Option<Source>) -> Self {
        Self {
            drive: Drive::new(plan),
            makings: Some((ring, source)),
            volume: None,
            filling: Filling::Needless,
            lanes: Default::default(),
            turn: 0,
            throttle: Throttle::default(),
            requests: vec![None; MAX_JOBS],
            free: (0..MAX_JOBS).rev().collect(),
            held: Vec::new(),
            chain: Chain::default(),
            errors: 0,
            must_fail_flushes: false,
        }
    }

    fn accepts(&self) -> bool {
        !self.free.is_empty() && self.throttle.is_open()
    }

    /// Says whether the lane had anything.
    fn take(&mut self, number: usize, volume: &mut Volume, to: &Transport) -> Result<bool, Fault> {
        let accepts = self.accepts();
        let Some(lane) = self.lanes[number]
            .as_mut()
            .filter(|it| accepts && !it.is_closed)
        else {
            return Ok(false);
        };
        match lane.inherited.pop() {
            Some(head) => lane.queue.load(head, to.memory(), &mut self.chain)?,
            None if lane.queue.take(to.memory(), &mut self.chain)? => {}
            None => return Ok(false),
        }
        let request = Request::new(number, &self.chain)?;
        let tag = self.free.pop().expect("it accepts");
        self.requests[tag] = Some(request);
        let job = volume.job(tag);
        let outcome = self.drive.parse(&mut self.chain, to.memory(), job);
        job.must_flush = !lane.has_cache;
        self.throttle
            .charge(outcome.map_or(job.moved_bytes(), |_| 0));
        match outcome {
            Some(outcome) => self.answer(tag, outcome, to),
            None if self.filling.is_needless() => volume.begin(tag),
            None => self.held.push(tag),
        }
        Ok(true)
    }

    fn ask_the_fill(&mut self, volume: &mut Volume, transport: &Transport) -> bool {
        let mut held = std::mem::take(&mut self.held);
        let before = held.len();
        held.retain(|&tag| {
            let verdict = self.filling.admit(tag, volume.job(tag));
            match verdict {
                Verdict::Hold => {}
                Verdict::Pass => volume.begin(tag),
                Verdict::Served => self.answer(tag, Outcome::Done, transport),
                Verdict::Fail => self.answer(tag, Outcome::Failed, transport),
            }
            verdict == Verdict::Hold
        });
        self.held = held;
        self.held.len() != before
    }

    fn answer(&mut self, tag: Tag, outcome: Outcome, transport: &Transport) {
        let request = self.release(tag);
        self.errors += u64::from(outcome == Outcome::Failed);
        if let Some(lane) = &mut self.lanes[request.lane] {
            request.answer(outcome, transport.memory(), &mut lane.queue);
        }
    }

    fn release(&mut self, tag: Tag) -> Request {
        self.free.push(tag);
        self.requests[tag].take().expect("a tag in use")
    }

    fn serve(
        &mut self,
        volume: &mut Volume,
        transport: &mut Transport,
        now: Instant,
    ) -> io::Result<bool> {
        let mut has_worked = false;
        self.throttle.refill(now);
        for number in (self.turn..self.lanes.len()).chain(0..self.turn) {
            for _ in 0..BURST {
                match self.take(number, volume, transport) {
                    Ok(true) => (has_worked, self.turn) = (true, number + 1),
                    Ok(false) => break,
                    Err(fault) => {
                        transport.note(fault);
                        self.close(number);
                    }
                }
            }
        }
        has_worked |= self.filling.poll(volume);
        if !self.held.is_empty() {
            has_worked |= self.ask_the_fill(volume, transport);
        }
        has_worked |= volume.drive()?;
        self.throttle
            .surcharge(std::mem::take(&mut volume.zeros_written));
        while let Some((tag, outcome)) = volume.next_finished() {
            let outcome = outcome.map_or(Outcome::Failed, |()| Outcome::Done);
            self.answer(tag, outcome, transport);
        }
        for (number, lane) in self.lanes.iter_mut().enumerate() {
            if let Some(lane) = lane {
                transport.publish(number, &mut lane.queue);
            }
        }
        Ok(has_worked)
    }

    fn close(&mut self, number: usize) {
        if let Some(Some(lane)) = self.lanes.get_mut(number) {
            lane.is_closed = true;
        }
    }

    /// Drops the lane's requests that wait for the image or for room, and says whether it has
    /// others. The journal keeps them, in case the queue was only paused.
    fn withdraw(&mut self, number: usize) -> bool {
        let mut has_others = false;
        for tag in 0..MAX_JOBS {
            if self.requests[tag].is_none_or(|request| request.lane != number) {
                continue;
            }
            let was_held = self.held.extract_if(.., |it| *it == tag).count() > 0;
            if was_held {
                self.filling.cancel(tag);
            }
            match was_held || self.volume.as_mut().is_some_and(|it| it.recall(tag)) {
                true => drop(self.release(tag)),
                false => has_others = true,
            }
        }
        has_others
    }
}

impl Device for Disk {
    type Order = Order;
    type Status = DiskStatus;

    fn obey(&mut self, order: Order) -> io::Result<()> {
        match order {
            Order::Limit(limits) => self.throttle.set(limits.iops, limits.disk_bytes),
            Order::FailFlushes => self.must_fail_flushes = true,
            Order::Volume(kind, fd) => {
                let second = || io::Error::other("a second volume was sent");
                let (ring, source) = self.makings.take().ok_or_else(second)?;
                let mut volume = Volume::new(kind, fd, ring)?;
                volume.lost_writes = self.must_fail_flushes.then_some(Errno::IO);
                if let Some(source) = source {
                    self.filling = Filling::start(source, &self.drive, &mut volume)?;
                }
                self.volume = Some(volume);
            }
        }
        Ok(())
    }

    fn is_ready(&self) -> bool {
        self.volume.is_some()
    }

    fn start(&mut self, number: usize, rings: Rings, features: u64, journal: Area, to: &Transport) {
        let (queue, inherited) = Queue::with_journal(rings, features, journal);
        to.catch_up(number, &queue);
        self.filling.note_driver(features);
        self.lanes[number] = Some(Lane {
            queue,
            inherited,
            // A driver that cannot flush counts on every write (virtio 1.2, section 5.2.6.2).
            has_cache: features & feature(VIRTIO_BLK_F_FLUSH) != 0,
            is_closed: false,
        });
    }

    fn stop(&mut self, number: usize, transport: &mut Transport) -> io::Result<()> {
        self.close(number);
        while self.withdraw(number) {
            if !self.step(transport, Instant::now())? {
                self.volume.iter().try_for_each(Volume::wait)?;
            }
        }
        if let Some(lane) = self.lanes.get_mut(number) {
            *lane = None;
        }
        Ok(())
    }

    fn step(&mut self, transport: &mut Transport, now: Instant) -> io::Result<bool> {
        let mut volume = self.volume.take().expect("it is ready");
        let has_worked = self.serve(&mut volume, transport, now);
        self.volume = Some(volume);
        has_worked
    }

    fn doze<'a>(&'a self, waits: &mut Waits<'a>) {
        self.volume.iter().for_each(|volume| volume.watch(waits));
        self.filling.watch(waits);
        self.throttle
            .wait()
            .into_iter()
            .for_each(|it| waits.at_most(it));
        let lanes = self.lanes.iter().flatten();
        for lane in lanes.filter(|lane| !lane.is_closed && self.accepts()) {
            waits.not_if(!lane.inherited.is_empty() || lane.queue.ask_for_kicks());
        }
    }

    fn wake(&self) {
        self.lanes
            .iter()
            .flatten()
            .for_each(|lane| lane.queue.refuse_kicks());
    }

    fn status(&mut self, transport: &Transport) -> DiskStatus {
        DiskStatus {
            flow: self.throttle.flow(),
            errors: self.errors,
            faults: transport.faults(),
            is_full: self.volume.as_ref().is_some_and(Volume::is_full),
            has_lost_writes: self
                .volume
                .as_ref()
                .is_some_and(|it| it.lost_writes.is_some()),
            fill: self.filling.status(),
            is_stalled: self.filling.is_stalled(),
            notifications: transport.notifications(),
            ..DiskStatus::default()
        }
    }
}
