//! The bulletins in which replicas tell each other of their nodes' reports and traffic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use lostwax_store::{Bulletin, Deployment, RunId, Sighting};
use lostwax_wire::{DeploymentId, State};

use super::{Fleet, Member, Replica, Role, StoreError};

/// A replica whose bulletin stands still may be cut off from the store and serving yet, or dead
/// with its nodes on their way to another. So that time counts as a node's silence only when
/// divided by this: the 5 s that a rescue waits for become 15, which cover a lease and a fail-over.
pub const DOUBT: u32 = 3;

/// How long the bulletins that were read are used for.
const FRESH: Duration = Duration::from_millis(500);

/// A bulletin that stands still for this long is moved into the records.
const ABANDONED: Duration = Duration::from_secs(30);

/// What has become of this replica's own bulletin.
#[derive(Default, PartialEq, Eq)]
pub enum Posting {
    #[default]
    Absent,
    Posted,
    Closed,
}

#[derive(Default)]
pub struct Gathered {
    at: Option<Instant>,
    board: Arc<Board>,
}

/// The bulletins of the other runs.
#[derive(Default)]
pub struct Board(BTreeMap<RunId, Edition>);

struct Edition {
    bulletin: Bulletin,
    /// By this replica's clock, so that no decision needs two clocks to agree.
    first_seen: Instant,
    is_abandoned: bool,
}

impl Board {
    fn sightings(&self, id: DeploymentId) -> impl Iterator<Item = (RunId, &Edition, &Sighting)> {
        let editions = self.0.iter();
        editions.filter_map(move |(&run, it)| Some((run, it, it.bulletin.sighting(id)?)))
    }

    /// For how long the hypervisor has surely not reported to another replica. One that has said
    /// why it stopped is on its way to none.
    fn silence(&self, id: DeploymentId, has_stopped: bool) -> Option<Duration> {
        let silences = self.sightings(id).filter_map(|(_, edition, sighting)| {
            let is_sure = has_stopped || edition.bulletin.is_rescue;
            let since = edition.first_seen.elapsed() / if is_sure { 1 } else { DOUBT };
            Some(Duration::from_millis(sighting.silence_ms?) + since)
        });
        silences.min()
    }
}

fn merge(record: &mut Deployment, run: RunId, sighting: &Sighting) {
    record.activity.merge_share(run, sighting.traffic);
    record.merge_report(sighting.report);
    record.activity.merge_account(sighting.account);
    record.activity.merge_patrol(sighting.patrol);
}

impl Replica {
    /// Those who ask at the same time share one reading.
    pub fn board(&self) -> Result<Arc<Board>, StoreError> {
        let asked = Instant::now();
        let mut gathered = self.gathered.lock();
        if gathered.at.is_some_and(|at| asked - at < FRESH) {
            return Ok(gathered.board.clone());
        }
        // After a failure all start afresh: their writers may have had the same outage.
        let (before, began) = (std::mem::take(&mut *gathered).board, Instant::now());
        let editions = self.store.bulletins(self.run)?.into_iter();
        let editions = editions.map(|(run, bulletin)| {
            let same = before.0.get(&run);
            let same = same.filter(|it| it.bulletin.written == bulletin.written);
            let first_seen = same.map_or_else(Instant::now, |it| it.first_seen);
            let edition = Edition {
                bulletin,
                first_seen,
                is_abandoned: began - first_seen >= ABANDONED,
            };
            (run, edition)
        });
        let board = Arc::new(Board(editions.collect()));
        if board.0.values().any(|edition| edition.is_abandoned) {
            self.bell.ring();
        }
        (gathered.at, gathered.board) = (Some(began), board.clone());
        Ok(board)
    }

    /// Saves what dead replicas had seen. It does no harm to one that turns out to be alive.
    pub fn inherit(&self) -> Result<(), StoreError> {
        let board = self.gathered.lock().board.clone();
        if !board.0.values().any(|edition| edition.is_abandoned) {
            return Ok(());
        }
        for (&run, edition) in self.board()?.0.iter().filter(|(_, it)| it.is_abandoned) {
            self.for_each(edition.bulletin.sightings.clone(), |sighting| {
                let merged = self.store.update_deployment(sighting.id, |record| {
                    merge(record, run, sighting);
                    Ok::<_, StoreError>(())
                });
                self.announce_soon(sighting.id);
                merged
                    .err()
                    .filter(StoreError::is_passing)
                    .map_or(Ok(()), Err)
            })?;
            self.store.withdraw_bulletin(run)?;
        }
        self.gathered.lock().at = None;
        self.board().map(drop)
    }
}

impl Member {
    /// Adds to the copy what the other replicas have seen.
    pub(super) fn consult(&self, board: &Board) {
        for (run, _, sighting) in board.sightings(self.id) {
            merge(&mut self.known.lock().record, run, sighting);
        }
    }

    /// When the latest report that another replica has had came there.
    pub fn last_report_elsewhere(&self) -> Result<Option<SystemTime>, StoreError> {
        let board = self.replica.board()?;
        let heard = board.sightings(self.id).map(|(_, _, sighting)| sighting);
        let heard = heard.filter(|sighting| sighting.silence_ms.is_some());
        Ok(heard.filter_map(|it| Some(it.report?.1)).max())
    }

    /// For how long no replica can have had a report. A rescue goes by this, so any doubt makes it
    /// shorter.
    pub(super) fn report_age(&self) -> Option<Duration> {
        let replica = &self.replica;
        let here = self.known.lock().heard.map(|at| at.elapsed());
        let (lifecycle, created) = self.read(|record| (record.lifecycle.clone(), record.created));
        if lifecycle.state() != State::Streaming {
            return here;
        }
        // In a store that takes no writes, no bulletin would show a hypervisor.
        let elsewhere = match replica.try_writing(self.id).and_then(|()| replica.board()) {
            Ok(board) => board.silence(self.id, lifecycle.error().is_some()),
            Err(error) => {
                replica.troubles.report("lookup", &error);
                Some(Duration::ZERO)
            }
        };
        // A hypervisor that had no service may have had no time to find this one.
        let (started, start_time) = replica.started;
        let is_awaited = replica.role == Role::Service && created < start_time;
        let uptime = is_awaited.then(|| started.elapsed());
        [here, elsewhere, uptime].into_iter().flatten().min()
    }
}

impl Fleet {
    /// Tells whether there is a bulletin to keep up.
    pub(super) fn post_round(&self) -> Result<bool, StoreError> {
        let mut posting = self.replica.posting.lock();
        self.post(&mut posting, self.sightings())?;
        Ok(*posting == Posting::Posted)
    }

    /// The nodes of a service that stops will look for another, and until they have found it this
    /// is what keeps a rescue from their disks.
    pub(super) fn post_last_bulletin(&self) -> Result<(), StoreError> {
        let (mut posting, mut sightings) = (self.replica.posting.lock(), self.sightings());
        sightings.retain(|it| it.silence_ms.is_some() && self.replica.role == Role::Service);
        let posted = self.post(&mut posting, sightings);
        *posting = Posting::Closed;
        posted
    }

    fn sightings(&self) -> Vec<Sighting> {
        let (members, run) = (self.members(), self.replica.run);
        let sightings = members.iter().map(|it| it.known.lock().sighting(run));
        let mut sightings: Vec<_> = sightings.flatten().collect();
        sightings.sort_by_key(|sighting| sighting.id);
        sightings
    }

    fn post(&self, posting: &mut Posting, sightings: Vec<Sighting>) -> Result<(), StoreError> {
        let Replica { store, run, .. } = &*self.replica;
        match (&posting, sightings.is_empty()) {
            (Posting::Closed, _) | (Posting::Absent, true) => {}
            (Posting::Posted, true) => {
                store.withdraw_bulletin(*run)?;
                *posting = Posting::Absent;
            }
            (_, false) => {
                // A write that fails may have happened.
                *posting = Posting::Posted;
                let bulletin = Bulletin {
                    written: SystemTime::now(),
                    is_rescue: self.replica.role == Role::Rescue,
                    sightings,
                };
                store.post_bulletin(*run, &bulletin)?;
            }
        }
        Ok(())
    }
}
