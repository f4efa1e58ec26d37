//! A bounded queue that deployments share fairly, and the sleep of the threads that serve it.

mod lane;
mod schedule;
#[cfg(test)]
mod tests;

use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use lostwax_wire::{DeploymentId, SessionId, Tag};
use parking_lot::{Mutex, MutexGuard};

use schedule::{Schedule, Ticket};

/// Tells a request from all others, but not from its own repeats.
pub type RequestId = (SessionId, Tag);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Nobody has asked for it yet.
    Guess,
    Background,
    /// The node says that its guest is waiting.
    Demand,
}

pub trait Job: Sized {
    fn owner(&self) -> DeploymentId;

    /// A repeat of a request that is being served is dropped.
    fn request(&self) -> Option<RequestId>;

    fn urgency(&self) -> Urgency {
        Urgency::Background
    }

    /// Whether this job makes one that is waiting needless. It then takes that one's place.
    fn replaces(&self, older: &Self) -> bool {
        self.request().is_some() && self.request() == older.request()
    }

    fn inherit(&mut self, _older: Self) {}
}

/// "Each" is each deployment.
#[derive(Clone, Copy)]
pub struct Rules {
    /// For the metrics.
    pub name: &'static str,
    pub waiting_each: usize,
    /// Past this, each may have only a few jobs waiting.
    pub waiting_in_all: usize,
    pub running_each: usize,
    /// What any job counts for, in bytes.
    pub cost: u64,
    /// A job that has waited this long with no repeat is dropped.
    pub lifetime: Option<Duration>,
}

pub struct FairQueue<T>(Mutex<State<T>>);

struct State<T> {
    schedule: Schedule<T>,
    /// The last to fall asleep is woken first, as its caches are warm.
    sleepers: Vec<Thread>,
    /// One thread is woken at a time, and wakes the next if it finds more work. So many run while
    /// jobs wait for I/O, and few while they wait for a CPU.
    waking: bool,
}

/// A job is being served. Dropping this wakes nobody: its thread must come back for the next.
pub struct Turn<'a, T: Job> {
    queue: &'a FairQueue<T>,
    ticket: Ticket,
    bytes: u64,
}

impl<T: Job> FairQueue<T> {
    pub fn new(rules: Rules) -> Self {
        Self(Mutex::new(State {
            schedule: Schedule::new(rules),
            sleepers: Vec::new(),
            waking: false,
        }))
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().schedule.is_empty()
    }

    /// Never waits. A job that finds no room is dropped, and its node will ask again.
    pub fn push(&self, job: T) {
        let now = Instant::now();
        let mut state = self.0.lock();
        state.schedule.add(job, now);
        State::wake_if_needed(state);
    }

    /// Sleeps until there is a job.
    pub fn pop(&self) -> (T, Turn<'_, T>) {
        let mut state = self.0.lock();
        loop {
            if let Some((job, ticket)) = state.schedule.take(Instant::now()) {
                State::wake_if_needed(state);
                let turn = Turn {
                    queue: self,
                    ticket,
                    bytes: 0,
                };
                return (job, turn);
            }
            let me = thread::current();
            state.sleepers.push(me.clone());
            while state.sleepers.iter().rev().any(|it| it.id() == me.id()) {
                MutexGuard::unlocked(&mut state, thread::park);
            }
            state.waking = false;
        }
    }
}

impl<T: Job> State<T> {
    fn wake_if_needed(mut state: MutexGuard<'_, Self>) {
        if !state.waking
            && state.schedule.is_ready()
            && let Some(sleeper) = state.sleepers.pop()
        {
            state.waking = true;
            drop(state);
            sleeper.unpark();
        }
    }
}

impl<T: Job> Turn<'_, T> {
    /// Counts bytes against the deployment, beyond the cost of any job.
    pub fn charge(&mut self, bytes: u64) {
        self.bytes += bytes;
    }
}

impl<T: Job> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        self.queue.0.lock().schedule.finish(self.ticket, self.bytes);
    }
}
