//! What the fleet and all its members share.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::time::{Duration, Instant, SystemTime};

use lostwax_store::{Deployment, RunId, Store};
use lostwax_wire::DeploymentId;
use parking_lot::Mutex;

use super::StoreError;
use super::board::{Gathered, Posting};
use super::rounds::{Bell, Troubles};

/// How long a write shows that the store can be written.
const PROOF_OF_WRITING: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Nodes may come to it.
    Service,
    /// It is part of a command, and serves no node but `finish` itself.
    Rescue,
}

pub struct Replica {
    pub store: Store,
    pub run: RunId,
    pub role: Role,
    pub started: (Instant, SystemTime),
    pub bell: Bell,
    /// Rings at the sight of a record whose hypervisor sleeps.
    pub residence_bell: Bell,
    pub troubles: Troubles,
    pub posting: Mutex<Posting>,
    pub gathered: Mutex<Gathered>,
    /// When changes were last announced. It is held meanwhile, so that those who come then can
    /// share the next write.
    announced: Mutex<Option<Instant>>,
    unannounced: Mutex<BTreeSet<DeploymentId>>,
}

impl Replica {
    pub fn new(store: Store, role: Role) -> Result<Self, StoreError> {
        Ok(Self {
            store,
            run: RunId::draw()?,
            role,
            started: (Instant::now(), SystemTime::now()),
            bell: Bell::default(),
            residence_bell: Bell::default(),
            troubles: Troubles::new(),
            posting: Mutex::default(),
            gathered: Mutex::default(),
            announced: Mutex::default(),
            unannounced: Mutex::default(),
        })
    }

    /// The other replicas will hear of the record's change after the next round.
    pub fn announce_soon(&self, id: DeploymentId) {
        self.unannounced.lock().insert(id);
        self.bell.ring();
    }

    /// They will hear of it even if this process ends now. After a failure the rounds try again.
    pub fn announce_now(&self, id: DeploymentId) -> Result<(), StoreError> {
        self.announce_soon(id);
        self.announce_waiting()
    }

    pub fn announce_waiting(&self) -> Result<(), StoreError> {
        let mut announced = self.announced.lock();
        let ids = Vec::from_iter(std::mem::take(&mut *self.unannounced.lock()));
        if ids.is_empty() {
            return Ok(());
        }
        let outcome = self.store.announce_changes(&ids);
        match outcome {
            Ok(()) => *announced = Some(Instant::now()),
            Err(_) => self.unannounced.lock().extend(ids),
        }
        outcome
    }

    /// Fails if the store takes no writes.
    pub fn try_writing(&self, id: DeploymentId) -> Result<(), StoreError> {
        let announced = *self.announced.lock();
        match announced {
            Some(at) if at.elapsed() < PROOF_OF_WRITING => Ok(()),
            _ => self.announce_now(id),
        }
    }

    /// A failure only leaves the mending to the next listing.
    pub fn mend_index(&self, record: &Deployment) {
        if let Err(error) = self.store.index_deployment(record) {
            self.troubles.report("index", &error);
        }
    }

    /// Works on several at once. A failure stops none of the others, and the first is returned.
    pub fn for_each<T: Send + Sync>(
        &self,
        items: Vec<T>,
        work: impl Fn(&T) -> Result<(), StoreError> + Sync,
    ) -> Result<(), StoreError> {
        self.each(&items, work).into_iter().collect()
    }

    /// The same, with every result.
    pub fn each<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let work = |item: &T| Ok::<_, Infallible>(work(item));
        let Ok(results) = self.store.each(items, work);
        results
    }
}
