//! Whose job is next: start-time fair queuing (Goyal, Vin and Cheng, 1996), in bytes.
//!
//! Each deployment has a clock that counts what it was served, and the one that is furthest behind
//! goes next. A demand may go while its clock is up to [`LEAD`] ahead of the others, and its bytes
//! count for less. So a guest's read overtakes all background copy, and a node that calls
//! everything a demand gets a head start once, and then [`DEMAND_WEIGHT`] shares.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use lostwax_wire::DeploymentId;
use metrics::{Counter, Gauge};

use super::lane::{Lane, Loss};
use super::{Job, RequestId, Rules, Urgency};
use crate::udp::meters::{counter, gauge};

pub const DEMAND_WEIGHT: u64 = 4;

/// The head start: more than all the demands that a hypervisor has in flight.
pub const DEMAND_BURST_BYTES: u64 = 2 << 20;
const LEAD: u64 = DEMAND_BURST_BYTES / DEMAND_WEIGHT;

/// How many jobs each deployment may have waiting, however many others there are.
pub const RESERVE: usize = 4;

/// A place in line: a reading of the clock, and then the order of arrival.
type Place = (u64, u64);

struct Account<T> {
    lane: Lane<T>,
    /// It outlives the lane's jobs, or a pause would wipe out a debt.
    clock: u64,
    place: Option<Place>,
}

/// Stands for a job that was taken.
#[derive(Clone, Copy)]
pub struct Ticket {
    owner: DeploymentId,
    request: Option<RequestId>,
    weight: u64,
}

pub struct Schedule<T> {
    rules: Rules,
    accounts: HashMap<DeploymentId, Account<T>>,
    /// The deployments that have a job which may start.
    line: BTreeMap<Place, DeploymentId>,
    /// No account lags behind this, so idleness earns no credit.
    clock: u64,
    arrivals: u64,
    waiting: usize,
    running: usize,
    /// At this many accounts, those that are idle and owe nothing are closed.
    sweep_at: usize,
    shown_waiting: Gauge,
    shown_running: Gauge,
    repeats: Counter,
    overflows: Counter,
    expiries: Counter,
}

impl<T: Job> Schedule<T> {
    pub fn new(rules: Rules) -> Self {
        let queue = ("queue", rules.name);
        let dropped = |reason| {
            let help = "Requests dropped as repeats, for lack of room, or as no longer wanted";
            counter("dropped_requests", help, &[queue, ("reason", reason)])
        };
        Self {
            rules,
            accounts: HashMap::new(),
            line: BTreeMap::new(),
            clock: 0,
            arrivals: 0,
            waiting: 0,
            running: 0,
            sweep_at: 0,
            shown_waiting: gauge("waiting_requests", "Requests in a queue", &[queue]),
            shown_running: gauge("running_requests", "Requests being served", &[queue]),
            repeats: dropped("repeat"),
            overflows: dropped("full"),
            expiries: dropped("stale"),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting == 0
    }

    pub fn is_ready(&self) -> bool {
        !self.line.is_empty()
    }

    pub fn add(&mut self, job: T, now: Instant) {
        let owner = job.owner();
        self.sweep();
        self.accounts.entry(owner).or_insert_with(|| Account {
            lane: Lane::new(),
            clock: 0,
            place: None,
        });
        self.expire(owner, now);
        let crowded = self.waiting >= self.rules.waiting_in_all;
        let room = if crowded {
            RESERVE
        } else {
            self.rules.waiting_each
        };
        match self.change(owner, |account| account.lane.add(job, now, room)) {
            Some(Loss::Repeat) => self.repeats.increment(1),
            Some(Loss::Full) => self.overflows.increment(1),
            None => {}
        }
    }

    pub fn take(&mut self, now: Instant) -> Option<(T, Ticket)> {
        let (reading, owner) = loop {
            let (&(reading, _), &owner) = self.line.first_key_value()?;
            if !self.expire(owner, now) {
                break (reading, owner);
            }
        };
        self.clock = self.clock.max(reading.saturating_sub(LEAD));
        let cost = self.rules.cost;
        self.change(owner, |account| {
            let job = account.lane.start()?;
            let weight = match job.urgency() {
                Urgency::Demand => DEMAND_WEIGHT,
                _ => 1,
            };
            account.clock += cost / weight;
            let request = job.request();
            Some((
                job,
                Ticket {
                    owner,
                    request,
                    weight,
                },
            ))
        })
    }

    pub fn finish(&mut self, ticket: Ticket, bytes: u64) {
        self.change(ticket.owner, |account| {
            account.lane.finish(ticket.request);
            account.clock += bytes / ticket.weight;
        });
        // What was taken while nobody else wanted it is no debt.
        if self.waiting + self.running == 0 {
            self.accounts.clear();
        }
    }

    /// Says whether any job was dropped.
    fn expire(&mut self, owner: DeploymentId, now: Instant) -> bool {
        let Some(horizon) = self.rules.lifetime.and_then(|it| now.checked_sub(it)) else {
            return false;
        };
        let expired = self.change(owner, |account| account.lane.expire(horizon));
        self.expiries.increment(expired as u64);
        expired > 0
    }

    /// Changes an account, and keeps the totals and the line in step with it.
    fn change<R>(&mut self, owner: DeploymentId, change: impl FnOnce(&mut Account<T>) -> R) -> R {
        let account = self.accounts.get_mut(&owner).expect("it is not idle");
        self.waiting -= account.lane.waiting();
        self.running -= account.lane.running();
        let result = change(account);
        self.waiting += account.lane.waiting();
        self.running += account.lane.running();
        self.shown_waiting.set(self.waiting as f64);
        self.shown_running.set(self.running as f64);

        account.clock = account.clock.max(self.clock);
        let may_start = account.lane.running() < self.rules.running_each;
        let urgency = account.lane.next_urgency().filter(|_| may_start);
        let reading = urgency.map(|urgency| match urgency {
            Urgency::Demand => account.clock,
            _ => account.clock + LEAD,
        });
        if reading != account.place.map(|(reading, _)| reading) {
            self.arrivals += 1;
            let place = reading.map(|reading| (reading, self.arrivals));
            if let Some(old) = std::mem::replace(&mut account.place, place) {
                self.line.remove(&old);
            }
            self.line.extend(place.map(|place| (place, owner)));
        }
        result
    }

    fn sweep(&mut self) {
        if self.accounts.len() >= self.sweep_at {
            let is_busy = |lane: &Lane<T>| lane.waiting() + lane.running() > 0;
            let accounts = &mut self.accounts;
            accounts.retain(|_, it| is_busy(&it.lane) || it.clock > self.clock);
            self.sweep_at = 2 * accounts.len() + 64;
        }
    }

    #[cfg(test)]
    pub fn accounts(&self) -> usize {
        self.accounts.len()
    }
}
