//! Sharing one disk and one connection among the guest's needs and the background copy.

use alloc::vec::Vec;
use core::mem;
use core::ops::Range;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{Clock, Datagrams, Disk, DiskError, DiskOp};
use lostwax_wire::{Stage, Stall, Status};

use crate::commit::{CommitNumber, Committer};
use crate::fill::{Fill, Filler};
use crate::finish::Phase;
use crate::gate::{Waiter, wanted};
use crate::layout::{CHUNK, Layout};
use crate::map::FillMap;
use crate::pace::Pace;
use crate::serve::Serving;
use crate::{Service, Turn};

/// At most this much background work is done again after a power cut.
const COMMIT_INTERVAL: Duration = Duration::from_secs(10);

const DISK_RETRY: Duration = Duration::from_millis(500);

/// The service has stalled once it has been silent for this long.
const STALL: Duration = Duration::from_secs(3);

/// Whether the engine wants to be polled again at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// The guest is waiting, and the next poll can do more for it.
    Urgent,
    /// There is work, but it may wait for a device or for idle time.
    Busy,
    /// The CPU may sleep until its next interrupt.
    Resting,
}

/// Whose operation the disk is carrying out.
enum Owner {
    Filler(Range<u64>),
    Committer,
    Serving,
    Phase,
}

struct Job {
    owner: Owner,
    /// On whose time and when it began, if it is background work that is not free.
    charged: Option<(Turn, Duration)>,
}

/// Streams one deployment to one disk.
pub struct Engine {
    pub(crate) layout: Layout,
    pub(crate) map: FillMap,
    pub(crate) committer: Committer,
    pub(crate) phase: Phase,
    pub(crate) waiters: Vec<Waiter>,
    pub(crate) serving: Option<Serving>,
    /// The commit that covers every chunk that the guest has written.
    pub(crate) owed: CommitNumber,
    pub(crate) guest_used_disk: bool,
    pub(crate) status: Status,
    filler: Filler,
    pace: Pace,
    job: Option<Job>,
    jobs_done: u64,
    /// Set from a failed disk operation until one succeeds.
    retry_at: Option<Duration>,
    commit_due: Duration,
    reported_stage: Stage,
}

impl Engine {
    pub(crate) fn new(layout: Layout, map: FillMap, filler: Filler) -> Self {
        Self {
            status: Status {
                filled_bytes: map.filled_slots() * CHUNK,
                total_bytes: layout.slots() * CHUNK,
                ..Status::default()
            },
            layout,
            map,
            committer: Committer::default(),
            phase: Phase::Filling,
            waiters: Vec::new(),
            serving: None,
            owed: CommitNumber::default(),
            guest_used_disk: false,
            filler,
            pace: Pace::default(),
            job: None,
            jobs_done: 0,
            retry_at: None,
            commit_due: Duration::ZERO,
            reported_stage: Stage::Preparing,
        }
    }

    /// What the heartbeat reports. The host fills in the stage, CPUs, memory and exits.
    pub fn status(&mut self) -> &mut Status {
        &mut self.status
    }

    /// Whether the disk is whole and the service has been told that we are leaving.
    pub fn is_dismissed(&self) -> bool {
        matches!(self.phase, Phase::Dismissed)
    }

    /// Does a bounded slice of work.
    ///
    /// Let the mediator ask about its held commands between two polls: no poll both ends a disk
    /// operation and starts the next, so that is the guest's turn at the disk.
    pub fn poll(
        &mut self,
        disk: &mut dyn Disk,
        service: &mut Service<impl Datagrams>,
        clock: &impl Clock,
        turn: Turn,
    ) -> Activity {
        let now = clock.now();
        if mem::take(&mut self.guest_used_disk) {
            self.pace.guest_used_disk(now);
        }
        let demanded = !self.waiters.is_empty();
        let free = self.pace.is_free(turn, now);
        // Even a guest that always has a command waiting must let the copy end.
        let fetching_for_guest = wanted(&self.waiters, &self.layout, &self.map)
            .next()
            .is_some();
        let background = !fetching_for_guest && (free || self.pace.has_credit(now));
        let charged = (background && !free).then_some(turn);
        let news = self.status.stage != self.reported_stage;

        let received = (demanded || background || news)
            && self.talk(now, service, background && disk.is_available());
        let jobs_before = self.jobs_done;
        if self.job.is_some() {
            self.await_job(disk, now);
        } else if demanded || (background && disk.is_available()) {
            let copying = background && is_copying(service);
            self.start_job(disk, now, copying, charged);
        }
        if let Some(turn) = charged {
            self.pace.charge(turn, now, clock.now());
        }

        let productive = background
            && turn != Turn::Borrowed
            && self.status.stall.is_none()
            && disk.is_available()
            && (self.filler.is_busy()
                || self.committer.has_work()
                || self.phase.is_busy()
                || (is_copying(service) && !self.map.is_full()));
        if demanded && (received || self.jobs_done != jobs_before) {
            Activity::Urgent
        } else if demanded || productive || self.job.is_some() {
            Activity::Busy
        } else {
            Activity::Resting
        }
    }

    /// Says whether anything was received.
    fn talk(
        &mut self,
        now: Duration,
        service: &mut Service<impl Datagrams>,
        background: bool,
    ) -> bool {
        let (layout, map) = (&self.layout, &self.map);
        let wanted = wanted(&self.waiters, layout, map);
        self.filler.fetch_wanted(wanted, layout, service);
        if background && is_copying(service) {
            self.filler.fetch_background(map, layout, service);
        }
        self.update_status(now, service);
        if mem::replace(&mut self.reported_stage, self.status.stage) != self.status.stage {
            service.hasten_report();
        }
        self.phase.advance_with_service(now, service, self.status);
        let departing = matches!(self.phase, Phase::SayingFarewell(_) | Phase::Dismissed);
        if !departing && service.report(now, self.status) {
            self.filler.wake();
        }
        let received = service.poll(now);
        self.filler.collect(&self.layout, service);
        received
    }

    fn update_status(&mut self, now: Duration, service: &Service<impl Datagrams>) {
        self.status.filled_bytes = self.map.filled_slots() * CHUNK;
        self.status.fetched_bytes = self.filler.fetched_bytes;
        let stall = if self.retry_at.is_some() {
            Some(Stall::Disk)
        } else if service.is_refusing() || self.filler.is_stalled() || service.silence(now) >= STALL
        {
            Some(Stall::Service)
        } else {
            None
        };
        self.status.stall = stall;
    }

    fn start_job(
        &mut self,
        disk: &mut dyn Disk,
        now: Duration,
        copying: bool,
        charged: Option<Turn>,
    ) {
        if self.retry_at.is_some_and(|at| now < at) {
            return;
        }
        if now >= self.commit_due && copying && self.map.is_dirty() {
            self.commit_due = now + COMMIT_INTERVAL;
            self.committer.require(self.committer.upcoming());
        }
        let serving = self.serving.is_some();
        self.phase
            .advance_on_disk(&mut self.map, &mut self.committer, &self.layout, serving);
        let chosen = self.choose(disk.buffer(), copying, charged.is_some());
        let Some((owner, op)) = chosen else {
            // Whatever failed is not wanted any more.
            self.retry_at = None;
            return;
        };
        disk.start(op);
        self.job = Some(Job {
            owner,
            charged: charged.zip(Some(now)),
        });
        self.await_job(disk, now);
    }

    fn choose(
        &mut self,
        buffer: &mut [u8],
        copying: bool,
        charged: bool,
    ) -> Option<(Owner, DiskOp)> {
        let layout = &self.layout;
        if let Some(op) = self.committer.next(&mut self.map, layout, buffer) {
            return Some((Owner::Committer, op));
        }
        if let Some(op) = self.phase.next(layout, buffer) {
            return Some((Owner::Phase, op));
        }
        // On the turns that the background has earned it goes first, or it might never go. They are
        // few, so they go to data, which the guest may soon want, before holes.
        if copying
            && charged
            && let Some(fill) = self.choose_fill(buffer, self.filler.has_asked_for_all(layout))
        {
            return Some(fill);
        }
        match self.serving.as_mut().and_then(|s| s.next(buffer)) {
            Some(op) => Some((Owner::Serving, op)),
            None => self.choose_fill(buffer, copying && !charged),
        }
    }

    fn choose_fill(&mut self, buffer: &mut [u8], zeroing: bool) -> Option<(Owner, DiskOp)> {
        let layout = &self.layout;
        let wanted = || wanted(&self.waiters, layout, &self.map);
        let mut fill = self.filler.zero_wanted(wanted(), layout);
        fill = fill.or_else(|| self.filler.write_arrived(wanted(), layout, buffer));
        if zeroing {
            fill = fill.or_else(|| self.filler.zero_background(&self.map, layout));
        }
        fill.map(|Fill { op, slots }| (Owner::Filler(slots), op))
    }

    fn await_job(&mut self, disk: &mut dyn Disk, now: Duration) {
        let Poll::Ready(result) = disk.poll() else {
            return;
        };
        let Some(job) = self.job.take() else {
            return;
        };
        if let Some((turn, start)) = job.charged {
            self.pace.charge(turn, start, now);
        }
        match result {
            Ok(()) => self.job_succeeded(job.owner, disk.buffer()),
            Err(error) => self.job_failed(error, now),
        }
    }

    fn job_succeeded(&mut self, owner: Owner, buffer: &[u8]) {
        self.jobs_done += 1;
        if self.retry_at.take().is_some() {
            log::info!("the disk works again");
        }
        match owner {
            Owner::Filler(slots) => self.filler.done(slots, &mut self.map),
            Owner::Committer => self.committer.done(&mut self.map),
            Owner::Phase => self.phase.done(&self.layout, buffer),
            Owner::Serving => self.serving.iter_mut().for_each(|s| s.done(buffer)),
        }
    }

    /// The owner has not moved on, so it will offer the same operation again.
    fn job_failed(&mut self, error: DiskError, now: Duration) {
        if self.retry_at.replace(now + DISK_RETRY).is_none() {
            log::warn!("{error}; trying again until it works");
        }
    }
}

fn is_copying(service: &Service<impl Datagrams>) -> bool {
    service
        .orders()
        .is_some_and(|orders| orders.background_copy)
}
