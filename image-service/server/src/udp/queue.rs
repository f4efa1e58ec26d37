//! A bounded queue in which deployments take turns.

use std::collections::{HashMap, VecDeque};

use lostwax_wire::{DeploymentId, SessionId, Tag};
use parking_lot::{Condvar, Mutex};

/// Tells a request from all others, but not from its own repeats.
pub type RequestId = (SessionId, Tag);

pub struct FairQueue<T> {
    lane_limit: usize,
    state: Mutex<State<T>>,
    filled: Condvar,
}

struct State<T> {
    /// No lane is empty.
    lanes: HashMap<DeploymentId, VecDeque<Entry<T>>>,
    /// The owner of each lane, once.
    turns: VecDeque<DeploymentId>,
}

struct Entry<T> {
    id: RequestId,
    urgent: bool,
    job: T,
}

impl<T> FairQueue<T> {
    pub fn new(lane_limit: usize) -> Self {
        let state = State {
            lanes: HashMap::new(),
            turns: VecDeque::new(),
        };
        Self {
            lane_limit,
            state: Mutex::new(state),
            filled: Condvar::new(),
        }
    }

    /// Drops the job if its lane is full or holds it already. Urgency counts only within a lane,
    /// since a node may claim it for everything.
    pub fn push(&self, owner: DeploymentId, id: RequestId, urgent: bool, job: T) {
        let State { lanes, turns } = &mut *self.state.lock();
        let lane = lanes.entry(owner).or_insert_with(|| {
            turns.push_back(owner);
            VecDeque::new()
        });
        if lane.len() < self.lane_limit && lane.iter().all(|entry| entry.id != id) {
            let place = lane.partition_point(|entry| entry.urgent >= urgent);
            lane.insert(place, Entry { id, urgent, job });
            self.filled.notify_one();
        }
    }

    /// Sleeps until there is a job.
    pub fn pop(&self) -> T {
        let mut state = self.state.lock();
        loop {
            match state.take() {
                Some(job) => return job,
                None => self.filled.wait(&mut state),
            }
        }
    }
}

impl<T> State<T> {
    fn take(&mut self) -> Option<T> {
        let owner = self.turns.pop_front()?;
        let lane = self.lanes.get_mut(&owner)?;
        let entry = lane.pop_front()?;
        if lane.is_empty() {
            self.lanes.remove(&owner);
        } else {
            self.turns.push_back(owner);
        }
        Some(entry.job)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Queues `(owner, tag, urgent)`, and returns the tags in the order that they come out.
    fn order(lane_limit: usize, jobs: &[(u8, u64, bool)]) -> Vec<u64> {
        let queue = FairQueue::new(lane_limit);
        for &(owner, tag, urgent) in jobs {
            let id = (SessionId(owner.into()), Tag(tag));
            queue.push(DeploymentId([owner; 16]), id, urgent, tag);
        }
        std::iter::from_fn(|| queue.state.lock().take()).collect()
    }

    #[test]
    fn a_greedy_deployment_only_gets_its_turn() {
        let jobs = [(1, 1, true), (1, 2, true), (1, 3, true), (2, 9, false)];
        assert_eq!(order(8, &jobs), [1, 9, 2, 3]);
    }

    #[test]
    fn urgent_jobs_overtake_their_own_lane_in_order() {
        let jobs = [(1, 1, false), (1, 2, true), (1, 3, false), (1, 4, true)];
        assert_eq!(order(8, &jobs), [2, 4, 1, 3]);
    }

    #[test]
    fn repeats_and_jobs_past_the_limit_are_dropped() {
        let jobs = [(1, 1, false), (1, 1, false), (1, 2, false), (1, 3, false)];
        assert_eq!(order(2, &jobs), [1, 2]);
    }
}
