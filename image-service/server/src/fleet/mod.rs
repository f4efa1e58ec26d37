//! The deployments that this server serves.
//!
//! Each change goes to the store first. The copy in memory follows, so that a node's reads never
//! wait for a record to be read or written.

mod member;
mod profile;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use lostwax_store::{Deployment, NewDeployment, OutOfOrder, Store};
use lostwax_wire::DeploymentId;
use parking_lot::RwLock;

pub use member::Member;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    OutOfOrder(#[from] OutOfOrder),
    /// The node's machine or disk will not do.
    #[error("{0}")]
    Unfit(String),
    #[error(transparent)]
    Store(#[from] lostwax_store::Error),
}

pub struct Fleet {
    store: Store,
    members: RwLock<HashMap<DeploymentId, Arc<Member>>>,
}

impl Fleet {
    /// A record that cannot be read is reported and left out, so that it stops no other node.
    pub fn load(store: Store) -> Result<Self, lostwax_store::Error> {
        let members = RwLock::default();
        let fleet = Self { store, members };
        for id in fleet.store.deployment_ids()? {
            match fleet.store.deployment(id) {
                // Its hypervisor may be running, and has had no time to find this server.
                Ok(Some(record)) => drop(fleet.admit(record, Some(Instant::now()))),
                Ok(None) => {}
                Err(error) => tracing::error!(deployment = %id, "not served: {error}"),
            }
        }
        Ok(fleet)
    }

    pub fn get(&self, id: DeploymentId) -> Option<Arc<Member>> {
        self.members.read().get(&id).cloned()
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<Member>> {
        let mut all: Vec<_> = self.members.read().values().cloned().collect();
        all.sort_by_cached_key(|member| member.read(|record| record.created));
        all
    }

    pub fn create(&self, new: NewDeployment) -> Result<Arc<Member>, Error> {
        let record = self.store.create_deployment(new)?;
        tracing::info!(deployment = %record.id, image = %record.image, node = record.node, "created");
        Ok(self.admit(record, None))
    }

    pub fn delete(&self, member: &Member) -> Result<(), Error> {
        member.revoke()?;
        self.store.delete_deployment(member.id)?;
        member.mark_deleted();
        self.members.write().remove(&member.id);
        tracing::info!(deployment = %member.id, "deleted");
        Ok(())
    }

    /// Saves the activity that came after each record's last change.
    pub fn save(&self) -> Result<(), Error> {
        self.all().iter().try_for_each(|member| member.save())
    }

    fn admit(&self, record: Deployment, heard: Option<Instant>) -> Arc<Member> {
        let member = Arc::new(Member::new(self.store.clone(), record, heard));
        self.members.write().insert(member.id, member.clone());
        member
    }
}
