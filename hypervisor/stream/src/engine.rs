//! Sharing one disk and one connection among the guest's needs and the background copy.

use core::mem;
use core::time::Duration;

use lostwax_hal::{Clock, Datagrams, Disk, Ticket};
use lostwax_wire::{Stage, Stall, State, Status};

use crate::commit::Committer;
use crate::fill::Filler;
use crate::finish::Phase;
use crate::job::{Job, Retries};
use crate::layout::{CHUNK, Layout};
use crate::map::FillMap;
use crate::pace::Pace;
use crate::prefetch::Prefetch;
use crate::record::Recorder;
use crate::schedule::Scope;
use crate::serve::Serving;
use crate::waiters::Waiters;
use crate::writes::GuestWrites;
use crate::{Activity, Service, Turn};

/// The service has stalled once it has been silent for this long.
const STALL: Duration = Duration::from_secs(3);

/// A controller that is unavailable for longer is not just being reset.
const CONTROLLER_OFF: Duration = Duration::from_secs(5);

/// Streams one deployment to one disk.
pub struct Engine {
    pub(crate) layout: Layout,
    pub(crate) map: FillMap,
    pub(crate) phase: Phase,
    pub(crate) status: Status,
    reported_stage: Stage,
    /// When the latest poll began.
    pub(crate) now: Duration,

    pub(crate) waiters: Waiters,
    pub(crate) writes: GuestWrites,
    pub(crate) serving: Option<Serving>,
    /// The command that has just had a range cleared, and may come again with its next.
    pub(crate) clearing: Option<Ticket>,

    pub(crate) filler: Filler,
    pub(crate) committer: Committer,
    pub(crate) commit_due: Duration,
    pub(crate) prefetch: Prefetch,
    pub(crate) recorder: Option<Recorder>,
    pub(crate) pace: Pace,
    pub(crate) rushing: bool,
    resident: bool,

    pub(crate) job: Option<Job>,
    pub(crate) retries: Retries,
    pub(crate) served_last: bool,
    unavailable_since: Option<Duration>,
}

impl Engine {
    pub(crate) fn new(layout: Layout, map: FillMap) -> Self {
        Self {
            status: Status {
                filled_bytes: map.filled_slots() * CHUNK,
                total_bytes: layout.slots() * CHUNK,
                ..Status::default()
            },
            layout,
            map,
            phase: Phase::Filling,
            reported_stage: Stage::Preparing,
            now: Duration::ZERO,
            waiters: Waiters::default(),
            writes: GuestWrites::default(),
            serving: None,
            clearing: None,
            filler: Filler::default(),
            committer: Committer::default(),
            commit_due: Duration::ZERO,
            prefetch: Prefetch::default(),
            recorder: None,
            pace: Pace::default(),
            rushing: false,
            resident: false,
            job: None,
            retries: Retries::default(),
            served_last: false,
            unavailable_since: None,
        }
    }

    /// What the heartbeat reports. The host fills in the stage, CPUs, memory and exits.
    pub fn status(&mut self) -> &mut Status {
        &mut self.status
    }

    /// For a disk with no guest: copies at full speed, whatever the orders say.
    pub fn rush(&mut self) {
        self.rushing = true;
        (self.prefetch, self.recorder) = Default::default();
    }

    /// Has it [released](Self::is_released) as soon as the disk is whole, for a
    /// [`Vigil`](crate::Vigil) to take its place.
    pub fn reside(&mut self) {
        self.resident = true;
    }

    /// Whether the disk is whole, and the service has recorded that.
    pub fn is_complete(&self) -> bool {
        self.phase.is_map_released()
    }

    /// Whether we were also told to leave. No disk operation is running, or will be again.
    pub fn is_released(&self) -> bool {
        self.phase.is_released()
    }

    /// Has the next polls tell the service that we have [`Stage::Left`] or [`Stage::Stayed`]. Only
    /// the first call after [`is_released`](Self::is_released) counts.
    pub fn bid_farewell(&mut self, stage: Stage) {
        self.phase.bid_farewell(stage);
    }

    /// Whether the service has heard the farewell, or has been silent for too long.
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
        (self.now, self.clearing) = (now, None);
        let orders = service.orders();
        let moderation = orders.map(|orders| orders.moderation).unwrap_or_default();
        let (commands, held) = (self.status.guest_commands, !self.waiters.is_empty());
        self.pace.advance(now, commands, held, moderation);
        self.writes.tick(now);
        self.prefetch.advance(&self.map);
        let available = self.is_released() || disk.is_available();
        self.unavailable_since = (!available).then(|| self.unavailable_since.unwrap_or(now));
        let ordered = orders.is_some_and(|orders| orders.background_copy);
        let scope = self.scope(turn, available, ordered);

        let received = self.talk(scope, service);
        let used_disk = self.use_disk(scope, disk);
        // Fetching on demand counts towards the background's share, which keeps that quiet during
        // a boot. Serving does not, since it could go on for ever and fill nothing.
        let copied = received || (used_disk && !self.served_last);
        let elapsed = || clock.now().saturating_sub(now);
        if scope.starved {
            self.pace.cpu.charge(elapsed());
        } else if copied && !scope.free {
            self.pace.cpu.charge(turn.cost(elapsed()));
        }
        self.activity(scope, received || used_disk, service.silence())
    }

    pub(crate) fn is_controller_off(&self) -> bool {
        let since = self.unavailable_since.filter(|_| !self.is_complete());
        since.is_some_and(|since| self.now >= since + CONTROLLER_OFF)
    }

    /// Says whether anything was received. The pace decides what is asked for, but an answer is
    /// taken within moments: left waiting, it would look like a slow network.
    fn talk(&mut self, scope: Scope, service: &mut Service<impl Datagrams>) -> bool {
        let now = self.now;
        if mem::replace(&mut self.reported_stage, self.status.stage) != self.status.stage {
            service.hasten_report();
        }
        let received = !scope.passed_up && service.has_business(now) && service.receive(now);
        let opened = self.share(scope, service);
        self.filler
            .fetcher
            .collect(&self.map, &self.layout, service);
        self.fetch(scope, service);
        self.update_status(service);

        let is_told = matches!(service.orders(), Some(o) if o.leave || o.state == State::Revoked);
        let leaving = self.is_complete() && (is_told || self.resident);
        if let Some(recorder) = &mut self.recorder {
            recorder.watch(now, self.status.stage, scope.starved);
            if leaving {
                recorder.end();
            }
        }
        self.recorder.take_if(|recorder| recorder.send(service));
        if leaving && matches!(self.phase, Phase::Complete) && self.is_at_rest() {
            self.phase = Phase::Released;
        }
        self.phase.advance_with_service(now, service, self.status);
        if !self.phase.is_farewell_sent() {
            service.report(now, self.status);
        }
        if !scope.passed_up {
            service.transmit(now);
        }
        received || opened
    }

    fn is_at_rest(&self) -> bool {
        self.job.is_none()
            && self.serving.is_none()
            && self.recorder.is_none()
            && !self.committer.has_work()
            && !self.writes.owes_error()
    }

    fn update_status(&mut self, service: &Service<impl Datagrams>) {
        self.status.filled_bytes = self.map.filled_slots() * CHUNK;
        self.status.fetched_bytes = self.filler.fetcher.fetched_bytes;
        self.status.stall = if self.is_controller_off() {
            Some(Stall::Controller)
        } else if self.is_disk_failing() || self.is_disk_hung() {
            Some(Stall::Disk)
        } else if service.is_refusing()
            || self.filler.setbacks.has(Stall::Service)
            || service.silence() >= STALL
        {
            Some(Stall::Service)
        } else {
            None
        };
    }
}
