//! Listing and counting deployments, without reading the revoked ones that are not asked for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lostwax_store::{Deployment, ImageName, NodeHash, Place, Unreadable};
use lostwax_wire::{DeploymentId, State};

use super::board::Board;
use super::{Fleet, Member, StoreError};

/// A copy is read again for a listing at this age, in case the news of a change was lost.
const DISTRUST: Duration = Duration::from_secs(600);

/// How many records are read at a time.
const BATCH: usize = 64;

/// A census lists all names again only after this long for each full thousand of them.
const HEADCOUNT_LIFE: Duration = Duration::from_secs(3);

/// What is `None` lets all pass.
#[derive(Default)]
pub struct Filter {
    pub node: Option<String>,
    pub owner: Option<String>,
    pub image: Option<ImageName>,
    pub state: Option<State>,
}

/// Records without their logs.
pub struct Page {
    pub deployments: Vec<Deployment>,
    /// Where the next page starts, if there is one.
    pub next: Option<Place>,
    /// Of the records that were read for it.
    pub damaged: Vec<Unreadable>,
}

#[derive(Default)]
pub struct Census {
    pub live: Vec<Deployment>,
    pub revoked: usize,
}

/// How many were revoked when the whole index was last checked against the records.
#[derive(Clone, Copy)]
pub struct Headcount {
    revoked: usize,
    expires: Instant,
}

#[derive(Default)]
struct Survey {
    live: Vec<Deployment>,
    revoked: Vec<(Place, NodeHash)>,
    damaged: Vec<Unreadable>,
}

impl Filter {
    fn includes(&self, record: &Deployment) -> bool {
        self.node.as_ref().is_none_or(|it| *it == record.node)
            && (self.owner.is_none() || self.owner == record.owner)
            && self
                .image
                .as_ref()
                .is_none_or(|it| Some(it) == record.lineage().image.as_ref())
            && self.state.is_none_or(|it| it == record.lifecycle.state())
    }
}

impl Fleet {
    /// The oldest deployments after a place.
    pub fn page(
        &self,
        filter: &Filter,
        after: Option<Place>,
        limit: Option<usize>,
    ) -> Result<Page, StoreError> {
        let board = self.replica.board()?;
        let needs_revoked = filter.state.is_none_or(|state| state == State::Revoked);
        let has_checked = self.headcount.lock().is_some();
        let mut survey = self.survey(&board, needs_revoked || !has_checked)?;

        let node = filter.node.as_deref().map(NodeHash::of);
        let revoked = survey.revoked.into_iter();
        let revoked =
            revoked.filter(|(_, hash)| needs_revoked && node.is_none_or(|it| it == *hash));
        let mut places: BTreeMap<_, _> = revoked.map(|(place, _)| (place, None)).collect();
        let live = survey.live.into_iter().filter(|it| filter.includes(it));
        places.extend(live.map(|record| (record.place(), Some(record))));
        let mut rest = places.into_iter().filter(|(place, _)| Some(*place) > after);

        // One more than the limit shows that there is a next page.
        let (limit, mut deployments) = (limit.unwrap_or(usize::MAX), Vec::new());
        while deployments.len() <= limit {
            let batch: Vec<_> = rest.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                break;
            }
            let records = self.replica.each(&batch, |(place, live)| match live {
                Some(record) => Ok(Some(record.clone())),
                None => self.look(place.id, &board),
            });
            for record in records {
                let record = self.set_aside(record, &mut survey.damaged)?;
                deployments.extend(record.filter(|record| filter.includes(record)));
            }
        }
        let has_more = deployments.len() > limit;
        deployments.truncate(limit);
        let next = deployments
            .last()
            .filter(|_| has_more)
            .map(Deployment::place);
        Ok(Page {
            deployments,
            next,
            damaged: survey.damaged,
        })
    }

    /// Brings every deployment that is not revoked into memory, and up to date.
    pub(super) fn load_live(&self) -> Result<(), StoreError> {
        self.survey(&*self.replica.board()?, false).map(drop)
    }

    pub fn census(&self) -> Result<Census, StoreError> {
        let headcount = *self.headcount.lock();
        let recent = headcount.filter(|it| Instant::now() < it.expires);
        let survey = self.survey(&*self.replica.board()?, recent.is_none())?;
        Ok(Census {
            revoked: recent.map_or(survey.revoked.len(), |it| it.revoked),
            live: survey.live,
        })
    }

    /// Only a whole survey finds all that are revoked, and the records that the index lacks.
    fn survey(&self, board: &Board, is_whole: bool) -> Result<Survey, StoreError> {
        let store = &self.replica.store;
        self.hear_news()?;
        let mut survey = Survey::default();
        let indexed = store.live_ids()?.into_iter();
        let mut unsorted: BTreeMap<_, _> = indexed.map(|id| (id, true)).collect();
        if is_whole {
            let revoked = store.revoked_places()?.into_iter();
            let revoked: HashMap<_, _> = revoked.map(|entry| (entry.0.id, entry)).collect();
            for id in store.deployment_ids()? {
                match revoked.get(&id) {
                    _ if unsorted.contains_key(&id) => {}
                    Some(&entry) => survey.revoked.push(entry),
                    None => drop(unsorted.insert(id, false)),
                }
            }
        }
        for batch in Vec::from_iter(unsorted).chunks(BATCH) {
            let look = |&(id, is_indexed): &_| self.sort(id, is_indexed, board);
            for record in self.replica.each(batch, look) {
                match self.set_aside(record, &mut survey.damaged)? {
                    Some(record) if record.lifecycle.state() == State::Revoked => {
                        let node = NodeHash::of(&record.node);
                        survey.revoked.push((record.place(), node));
                    }
                    record => survey.live.extend(record),
                }
            }
        }
        if is_whole {
            let revoked = survey.revoked.len();
            let expires = Instant::now() + HEADCOUNT_LIFE * (revoked / 1000) as u32;
            *self.headcount.lock() = Some(Headcount { revoked, expires });
        }
        Ok(survey)
    }

    /// Looks at one that the index does not have as revoked, and mends the index if need be.
    fn sort(
        &self,
        id: DeploymentId,
        is_indexed: bool,
        board: &Board,
    ) -> Result<Option<Deployment>, StoreError> {
        let is_fresh = |member: &Member| {
            let known = member.known.lock();
            let may_lag = known.record.lifecycle.open_tie().is_some();
            !known.is_outdated() && !may_lag && known.read.elapsed() < DISTRUST
        };
        let member = match self.get(id).filter(|it| !it.is_deleted() && is_fresh(it)) {
            Some(member) => Ok(Some(member)),
            None => self.load(id),
        };
        if let Ok(None) = member {
            let unindexed = self.replica.store.unindex_live(id);
            unindexed.unwrap_or_else(|error| self.replica.troubles.report("index", &error));
        }
        let record = self.summarize(member, board)?;
        let is_misfiled = |it: &&Deployment| !is_indexed || it.lifecycle.state() == State::Revoked;
        if let Some(record) = record.as_ref().filter(is_misfiled) {
            self.replica.mend_index(record);
        }
        Ok(record)
    }

    /// Looks at one that the index has as revoked. A restored record may say otherwise.
    fn look(&self, id: DeploymentId, board: &Board) -> Result<Option<Deployment>, StoreError> {
        let record = self.summarize(self.load(id), board)?;
        if let Some(record) = record
            .as_ref()
            .filter(|it| it.lifecycle.state() != State::Revoked)
        {
            self.replica.mend_index(record);
        }
        Ok(record)
    }

    /// Only an outage stops a survey.
    fn set_aside(
        &self,
        read: Result<Option<Deployment>, StoreError>,
        damaged: &mut Vec<Unreadable>,
    ) -> Result<Option<Deployment>, StoreError> {
        match read {
            Err(error) if !error.is_passing() => {
                self.replica.troubles.report("index", &error);
                damaged.extend(Unreadable::of(&error));
                Ok(None)
            }
            other => other,
        }
    }

    fn summarize(
        &self,
        loaded: Result<Option<Arc<Member>>, StoreError>,
        board: &Board,
    ) -> Result<Option<Deployment>, StoreError> {
        Ok(loaded?.map(|member| {
            member.consult(board);
            let mut record = member.read(Clone::clone);
            record.activity.log = Default::default();
            record
        }))
    }
}
