//! What a poll may do, and in which order.
//!
//! At the service and at the disk, what the guest waits for goes first. The boot profile comes next,
//! and the background copy last.

use core::time::Duration;

use lostwax_hal::{Datagrams, DiskOp};
use lostwax_wire::Slot;

use crate::fetch::Purpose;
use crate::fill::{Fill, Need, Source};
use crate::job::Owner;
use crate::map::Kind;
use crate::setback::Setbacks;
use crate::{Engine, Service, Turn};

/// At most this much background work is done again after a power cut.
const COMMIT_INTERVAL: Duration = Duration::from_secs(10);

/// A CPU that sleeps may not wake for this long, so a shorter pause is spent awake.
const NAP: Duration = Duration::from_millis(20);

/// Whether the engine wants to be polled again at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// The guest is waiting, or is about to, and the next poll can do more for it.
    Urgent,
    /// The turn is borrowed, but the background has not used up its share and can go on at once.
    Earned,
    /// There is work, but it may wait for a device or for idle time.
    Busy,
    /// The CPU may sleep until its next interrupt.
    Resting,
}

/// What one poll may do.
#[derive(Clone, Copy)]
pub(crate) struct Scope {
    pub turn: Turn,
    /// The guest has a command waiting.
    pub demanded: bool,
    /// And that is for a chunk.
    pub starved: bool,
    pub disk_available: bool,
    /// It costs the guest nothing.
    pub free: bool,
    /// A cheaper turn is near, and nothing that the guest needs is on its way.
    pub passed_up: bool,
    /// It may work on the boot profile.
    pub ahead: bool,
    /// It may take the CPU, or the disk, for what nobody waits for.
    pub cpu_to_spare: bool,
    pub disk_to_spare: bool,
    /// The background copy is on, and has nothing to wait for but time.
    pub copying: bool,
}

impl Engine {
    pub(crate) fn scope(&mut self, turn: Turn, disk_available: bool, ordered: bool) -> Scope {
        let demanded = !self.waiters.is_empty();
        let passed_up = self.pace.passes_up(turn) && !demanded && self.prefetch.is_done();
        let setbacks = &self.filler.setbacks;
        let starved = self.demands().any(|n| setbacks.allow(n.slot, self.now));
        let free = self.rushing || self.pace.is_free(turn);
        let unneeded = disk_available && !starved && !passed_up;
        let (cpu, disk) = (self.pace.has_cpu_time(), self.pace.has_disk_time());
        Scope {
            turn,
            demanded,
            starved,
            disk_available,
            free,
            passed_up,
            ahead: disk_available
                && !self.prefetch.is_done()
                && (turn != Turn::Borrowed || self.prefetch.is_guest_near() || (cpu && disk)),
            cpu_to_spare: unneeded && (free || cpu),
            disk_to_spare: unneeded && (free || disk) && self.until_next_write().is_zero(),
            copying: (ordered || self.rushing)
                && !self.map.is_full()
                && self.prefetch.is_done()
                && setbacks.are_few()
                && !self.retries.committer.is_set(),
        }
    }

    pub(crate) fn fetch(&mut self, scope: Scope, service: &mut Service<impl Datagrams>) {
        let (layout, map, now) = (&self.layout, &self.map, self.now);
        let of = |slot| Need::of(slot, map);
        let (fetcher, setbacks) = (&mut self.filler.fetcher, &self.filler.setbacks);
        if scope.demanded {
            let patches = self.filler.patches.keys().copied().map(of);
            let demands = self.waiters.needs(map).chain(patches);
            fetcher.fetch(
                data(demands, setbacks, now),
                Purpose::Demand,
                layout,
                service,
            );
        }
        if scope.ahead {
            let slots = data(self.prefetch.slots().map(of), setbacks, now);
            fetcher.fetch(slots, Purpose::Ahead, layout, service);
        }
        if scope.cpu_to_spare {
            let slots = data(setbacks.slots().map(of), setbacks, now);
            fetcher.fetch(slots, Purpose::Ahead, layout, service);
            if scope.copying {
                fetcher.fetch_background(map, layout, service);
            }
        }
    }

    /// The next disk operation, with its data put in `buffer`.
    pub(crate) fn choose(&mut self, scope: Scope, buffer: &mut [u8]) -> Option<(Owner, DiskOp)> {
        let now = self.now;
        if scope.copying && scope.disk_to_spare && now >= self.commit_due && self.map.is_dirty() {
            self.commit_due = now + COMMIT_INTERVAL;
            self.committer.require(self.committer.upcoming());
        }
        let serving = self.serving.is_some();
        self.phase
            .advance_on_disk(&mut self.map, &mut self.committer, &self.layout, serving);

        if let Some(fill) = self.demanded_fill(scope) {
            return self.load(fill, Purpose::Demand, buffer);
        }
        let (layout, retries) = (&self.layout, &mut self.retries);
        let commit = || self.committer.next(&mut self.map, layout, buffer);
        if let Some(op) = retries.committer.attempt(now, commit) {
            return Some((Owner::Committer, op));
        }
        if let Some(op) = retries
            .phase
            .attempt(now, || self.phase.next(layout, buffer))
        {
            return Some((Owner::Phase, op));
        }
        // A guest that never leaves the tables alone must not keep the copy from ending.
        let optional = self.optional_fill(scope);
        if optional.is_none() || !self.served_last {
            let serve = || self.serving.as_mut()?.next(buffer);
            if let Some(op) = self.retries.serving.attempt(now, serve) {
                return Some((Owner::Serving, op));
            }
        }
        let (fill, purpose) = optional?;
        self.load(fill, purpose, buffer)
    }

    /// `progressed` says that the poll received something, or began or ended a disk operation.
    pub(crate) fn activity(&self, scope: Scope, progressed: bool, silence: Duration) -> Activity {
        let flowing = scope.disk_available && self.status.stall.is_none();
        let borrowed = scope.turn == Turn::Borrowed;
        // Firmware and boot loaders never idle, so staying ahead of them takes their time.
        let chased = borrowed && flowing && self.prefetch.is_guest_near() && silence < NAP;
        let has_chores = progressed
            || scope.ahead
            || self.committer.has_work()
            || self.phase.is_busy()
            || (scope.free
                && (scope.copying || !self.filler.fetcher.is_empty())
                && self.until_next_write() < NAP);
        let awaits_disk = self.running_op().is_some() && !self.is_controller_off();
        if chased || (scope.demanded && progressed) {
            Activity::Urgent
        } else if borrowed && !scope.passed_up && progressed && self.pace.has_cpu_time() {
            Activity::Earned
        } else if scope.demanded || awaits_disk || (!borrowed && flowing && has_chores) {
            Activity::Busy
        } else {
            Activity::Resting
        }
    }

    /// What held commands need. A flush needs the chunks that are being patched.
    fn demands(&self) -> impl Iterator<Item = Need> {
        let patches = self
            .filler
            .patches
            .keys()
            .filter(|_| !self.waiters.is_empty());
        let patches = patches.map(|&slot| Need::of(slot, &self.map));
        self.waiters.needs(&self.map).chain(patches)
    }

    fn demanded_fill(&self, scope: Scope) -> Option<Fill> {
        if !scope.starved {
            return None;
        }
        let fill = self.filler.plan(self.demands(), &self.layout, self.now);
        fill.or_else(|| self.arrived().filter(|_| self.filler.fetcher.is_crowded()))
    }

    fn optional_fill(&mut self, scope: Scope) -> Option<(Fill, Purpose)> {
        if scope.ahead
            && let Some(fill) = self.plan(self.prefetch.slots()).or_else(|| self.arrived())
        {
            return Some((fill, Purpose::Ahead));
        }
        if !scope.disk_to_spare {
            return None;
        }
        // A busy guest loses less to one long write than to several short ones. And the few that
        // it allows go to data, which it may soon want, before holes.
        let fetcher = &self.filler.fetcher;
        let unhurried = scope.free || self.status.stall.is_some() || !fetcher.is_waiting();
        let zeroing = scope.free || (fetcher.has_asked_for_all(&self.layout) && scope.cpu_to_spare);
        let mut fill = self.arrived().filter(|_| unhurried);
        fill = fill.or_else(|| self.plan(self.filler.setbacks.slots()));
        if fill.is_none() && scope.copying && zeroing {
            let slots = self.filler.next_holes(&self.map, &self.layout);
            fill = self.plan(self.map.unfilled(slots, Kind::Holes));
        }
        Some((fill?, Purpose::Background))
    }

    fn arrived(&self) -> Option<Fill> {
        self.plan(self.filler.fetcher.arrived.keys().copied())
    }

    fn plan(&self, slots: impl Iterator<Item = Slot>) -> Option<Fill> {
        let needs = slots.map(|slot| Need::of(slot, &self.map));
        self.filler.plan(needs, &self.layout, self.now)
    }

    fn load(&mut self, fill: Fill, purpose: Purpose, buffer: &mut [u8]) -> Option<(Owner, DiskOp)> {
        let op = fill.op();
        let loaded = self.filler.load(&fill, buffer, self.now);
        loaded.then_some((Owner::Filler(fill, purpose), op))
    }

    fn until_next_write(&self) -> Duration {
        match self.rushing {
            true => Duration::ZERO,
            false => self.pace.until_next_write(),
        }
    }
}

/// The slots that the service must be asked for, and may be now.
fn data(
    needs: impl Iterator<Item = Need>,
    setbacks: &Setbacks,
    now: Duration,
) -> impl Iterator<Item = Slot> {
    let slots = needs.filter_map(|need| (need.source == Source::Service).then_some(need.slot));
    slots.filter(move |&slot| setbacks.allow(slot, now))
}
