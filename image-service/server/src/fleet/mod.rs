//! The deployments that this replica serves, and how it keeps in step with the others.
//!
//! The store's records are the truth, and change only by conditional writes. A replica keeps a copy
//! of those in use, so that a node's reads never wait for the store. Replicas talk only through the
//! store, in a few objects that stand for all their nodes. `docs/replicas.md` has the bounds.

mod board;
mod errands;
mod fence;
mod follow;
mod known;
mod member;
mod profile;
mod replica;
mod residents;
mod rounds;
mod save;
mod strangers;
mod survey;
mod transfers;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use lostwax_store::{ChangeCursor, Deployment, NewDeployment, OutOfOrder, Store};
use lostwax_wire::{DeploymentId, State};
use parking_lot::{Mutex, RwLock};

pub use board::DOUBT;
pub use errands::Word;
pub use member::Member;
use replica::Replica;
pub use replica::Role;
pub use residents::Residents;
pub use survey::{Census, Filter};
pub use transfers::Standing;

type StoreError = lostwax_store::Error;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    OutOfOrder(#[from] OutOfOrder),
    /// The node's machine or disk will not do.
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

pub struct Fleet {
    replica: Arc<Replica>,
    /// Held while the store's list of changes is read and applied.
    cursor: Mutex<ChangeCursor>,
    roll: RwLock<Roll>,
    headcount: Mutex<Option<survey::Headcount>>,
}

#[derive(Default)]
struct Roll {
    members: HashMap<DeploymentId, Arc<Member>>,
    /// When a change was last heard of. It may be that of a record which is being read to join.
    last_news: Option<Instant>,
}

impl Fleet {
    /// Reads no record: each is loaded when it is first needed.
    pub fn start(store: Store, role: Role) -> Result<Arc<Self>, StoreError> {
        let fleet = Arc::new(Self {
            replica: Arc::new(Replica::new(store, role)?),
            cursor: Mutex::default(),
            roll: RwLock::default(),
            headcount: Mutex::default(),
        });
        rounds::start(&fleet);
        Ok(fleet)
    }

    /// The copy in memory, which may be old: see [`Member::attend`].
    pub fn get(&self, id: DeploymentId) -> Option<Arc<Member>> {
        self.roll.read().members.get(&id).cloned()
    }

    /// The deployment as the store has it now, with what every replica has seen of it.
    pub fn find(&self, id: DeploymentId) -> Result<Arc<Member>, StoreError> {
        let board = self.replica.board()?;
        let member = self.load(id)?.ok_or(StoreError::NoDeployment(id))?;
        member.consult(&board);
        Ok(member)
    }

    pub fn create(&self, new: NewDeployment, owner: Option<String>) -> Result<Arc<Member>, Error> {
        let began = Instant::now();
        let record = self.replica.store.create_deployment_for(new, owner)?;
        tracing::info!(deployment = %record.id, image = %record.image, node = record.node, "created");
        Ok(self.enrol(self.member(record, began)))
    }

    pub fn create_check(
        &self,
        node: String,
        creator: Option<String>,
    ) -> Result<Arc<Member>, Error> {
        let began = Instant::now();
        let record = self.replica.store.create_check(node, creator)?;
        tracing::info!(deployment = %record.id, node = record.node, "created a check");
        Ok(self.enrol(self.member(record, began)))
    }

    pub fn delete(&self, member: &Member) -> Result<(), Error> {
        // The revocation is announced first, in case the rest fails.
        member.revoke()?;
        self.replica.store.delete_deployment(member.id)?;
        member.mark_deleted();
        self.roll.write().members.remove(&member.id);
        tracing::info!(deployment = %member.id, "deleted");
        Ok(self.replica.announce_now(member.id)?)
    }

    /// Reads the record. One that is revoked does not stay in memory for that.
    fn load(&self, id: DeploymentId) -> Result<Option<Arc<Member>>, StoreError> {
        if let Some(member) = self.get(id) {
            return Ok(member.refresh()?.then_some(member));
        }
        let began = Instant::now();
        let record = self.replica.store.settled_deployment(id)?;
        Ok(record.map(|record| match record.lifecycle.state() {
            State::Revoked => self.member(record, began),
            _ => self.enrol(self.member(record, began)),
        }))
    }

    fn member(&self, record: Deployment, read: Instant) -> Arc<Member> {
        Arc::new(Member::new(self.replica.clone(), record, read))
    }

    /// Returns the one that is on the roll, which another thread may have put there first.
    fn enrol(&self, member: Arc<Member>) -> Arc<Member> {
        let Roll { members, last_news } = &mut *self.roll.write();
        let enrolled = members.entry(member.id).or_insert_with(|| {
            member.known.lock().changed = *last_news;
            member
        });
        enrolled.ring_if_resident();
        enrolled.clone()
    }

    fn members(&self) -> Vec<Arc<Member>> {
        self.roll.read().members.values().cloned().collect()
    }

    /// Forgets the copies that are of no more use, and that no session or request holds.
    fn sweep(&self) {
        let now = Instant::now();
        self.roll.write().members.retain(|_, member| {
            let is_spent = || Arc::strong_count(member) == 1 && member.known.lock().is_spent(now);
            !member.is_deleted() && !is_spent()
        });
    }
}
