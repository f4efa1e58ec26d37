//! Reading the records that datagrams name. Anyone can make up an id, so the cost is bounded.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lostwax_wire::DeploymentId;

use super::{Fleet, Member, StoreError};

/// How many ids that may be made up are read at a time, and the pause that each of them costs if it
/// does not name a live deployment. That makes at most 64 such reads a second.
const GUESSES: usize = 16;
const PAUSE_PER_MISS: Duration = Duration::from_micros(15_625);

pub struct Lookup {
    /// `None` for one that does not exist. An id that is missing here got no answer.
    pub answers: HashMap<DeploymentId, Option<Arc<Member>>>,
    /// How long to wait before the next lookup.
    pub pause: Duration,
}

impl Fleet {
    /// Of many ids, the index tells in one listing which are real. So a flood delays no live node.
    pub fn look_up(&self, ids: HashSet<DeploymentId>) -> Lookup {
        let is_many = ids.len() > GUESSES;
        let chosen = if is_many {
            self.sift(ids)
        } else {
            Ok(ids.into_iter().collect())
        };
        let report = |error| self.replica.troubles.report("lookup", &error);
        let chosen = chosen.map_err(report).unwrap_or_default();
        let outcomes = self.replica.each(&chosen, |&id| self.admit(id));

        let is_live = |it: &Member| it.ensure_alive().is_ok();
        let is_miss = |it: &&_| !matches!(it, Ok(Some(member)) if is_live(Arc::as_ref(member)));
        let misses = outcomes.iter().filter(is_miss).count();
        let pause = PAUSE_PER_MISS * if is_many { GUESSES } else { misses } as u32;
        let answers = chosen.into_iter().zip(outcomes);
        let answers = answers.filter_map(|(id, it)| Some((id, it.map_err(report).ok()?)));
        Lookup {
            answers: answers.collect(),
            pause,
        }
    }

    /// All that are live, and a few of the rest, which a hash set yields in random order.
    fn sift(&self, ids: HashSet<DeploymentId>) -> Result<Vec<DeploymentId>, StoreError> {
        let live = self.replica.store.live_ids()?;
        let is_live = |id: &DeploymentId| live.binary_search(id).is_ok();
        let (mut chosen, rest): (Vec<_>, Vec<_>) = ids.into_iter().partition(is_live);
        chosen.extend(rest.into_iter().take(GUESSES));
        Ok(chosen)
    }

    fn admit(&self, id: DeploymentId) -> Result<Option<Arc<Member>>, StoreError> {
        let member = match self.get(id).filter(|member| member.attend()) {
            Some(member) => member,
            None => match self.load(id)? {
                Some(member) => self.enrol(member),
                // A node that is told so boots from another device, so the store must be there.
                None => return self.replica.store.check().map(|()| None),
            },
        };
        member.known.lock().follow(Instant::now());
        self.replica.bell.ring();
        Ok(Some(member))
    }
}
