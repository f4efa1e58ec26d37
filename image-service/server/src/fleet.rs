//! The deployments that this server serves.
//!
//! Each change goes to the store first. The copy in memory follows, so that a node's reads never
//! wait for a record to be read or written.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use lostwax_store::{
    BindError, Binding, Deployment, Lifecycle, NewDeployment, OutOfOrder, Store, Traffic, View,
};
use lostwax_wire::{DeploymentId, Key, Plan, State, Status};
use parking_lot::{Mutex, RwLock};

use crate::node_log::{self, Cursors, sanitize};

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
                Ok(Some(record)) => drop(fleet.admit(record)),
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
        Ok(self.admit(record))
    }

    pub fn delete(&self, member: &Member) -> Result<(), Error> {
        member.revoke()?;
        self.store.delete_deployment(member.id)?;
        member.deleted.store(true, Ordering::Relaxed);
        self.members.write().remove(&member.id);
        tracing::info!(deployment = %member.id, "deleted");
        Ok(())
    }

    /// Saves the activity that came after each record's last change.
    pub fn save(&self) -> Result<(), Error> {
        self.all().iter().try_for_each(|member| member.save())
    }

    fn admit(&self, record: Deployment) -> Arc<Member> {
        let member = Arc::new(Member {
            id: record.id,
            key: record.key.clone(),
            store: self.store.clone(),
            deleted: AtomicBool::new(false),
            writer: Mutex::default(),
            view: Mutex::default(),
            cursors: Mutex::default(),
            record: Mutex::new(record),
        });
        self.members.write().insert(member.id, member.clone());
        member
    }
}

/// One deployment. Locks are taken in the order of the fields.
pub struct Member {
    pub id: DeploymentId,
    pub key: Key,
    store: Store,
    deleted: AtomicBool,
    /// Held across a write to the store, so that `record` takes changes in the store's order.
    writer: Mutex<()>,
    view: Mutex<Option<Arc<View>>>,
    cursors: Mutex<Cursors>,
    /// Never held across I/O.
    record: Mutex<Deployment>,
}

impl Member {
    pub fn read<T>(&self, look: impl FnOnce(&Deployment) -> T) -> T {
        look(&self.record.lock())
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Relaxed)
    }

    pub fn ensure_alive(&self) -> Result<(), OutOfOrder> {
        self.read(|record| record.lifecycle.ensure_alive())
    }

    /// Takes a step, and returns once it is durable.
    pub fn step(
        &self,
        step: impl Fn(&mut Lifecycle) -> Result<(), OutOfOrder>,
    ) -> Result<(), Error> {
        let _writer = self.writer.lock();
        self.write(step)
    }

    pub fn revoke(&self) -> Result<(), Error> {
        self.step(|lifecycle| {
            lifecycle.revoke();
            Ok(())
        })
    }

    /// A refusal becomes the deployment's error. Trouble that may pass does not.
    pub fn bind(&self, asked: &Binding) -> Result<Plan, Error> {
        let _writer = self.writer.lock();
        self.ensure_alive()?;
        let loaded = self.view.lock().clone();
        let view = match loaded {
            Some(view) => view.binding().admit(asked).map(|()| view),
            None => self
                .store
                .bind(&self.read(Clone::clone), asked)
                .map(Arc::new),
        };
        match view {
            Ok(view) => {
                self.write(|lifecycle| lifecycle.bind(view.binding()))?;
                Ok(self.view.lock().insert(view).plan().clone())
            }
            Err(BindError::Store(passing @ lostwax_store::Error::Io { .. })) => Err(passing.into()),
            Err(refusal) => {
                let cause = sanitize(&refusal.to_string());
                self.write(|lifecycle| lifecycle.fail(&cause))?;
                match refusal {
                    BindError::Store(error) => Err(error.into()),
                    _ => Err(Error::Unfit(cause)),
                }
            }
        }
    }

    pub fn farewell(&self, status: Status) -> Result<(), Error> {
        // First, so that it is saved with the step.
        if self.read(|record| record.lifecycle.completed()) {
            self.report(status);
        }
        self.step(Lifecycle::farewell)
    }

    /// A revoked deployment's view can still be read, but is not kept in memory.
    pub fn view(&self) -> Result<Arc<View>, Error> {
        let mut loaded = self.view.lock();
        if let Some(view) = &*loaded {
            return Ok(view.clone());
        }
        let view = self.store.view(&self.read(Clone::clone))?;
        let view = Arc::new(view.ok_or(OutOfOrder::Unbound)?);
        *loaded = self.ensure_alive().is_ok().then(|| view.clone());
        Ok(view)
    }

    /// Keeps a report, unless the hypervisor has had its last word.
    pub fn report(&self, status: Status) {
        let mut record = self.record.lock();
        if record.lifecycle.ensure_alive().is_ok() && !record.lifecycle.left() {
            record.activity.report = Some((status, SystemTime::now()));
        }
    }

    pub fn log(&self, boot: u64, line: u64, text: &str) {
        if self.cursors.lock().advance(boot, line) {
            node_log::append(&mut self.record.lock().activity.log, sanitize(text));
        }
    }

    /// Logs the service's own trouble with this deployment, unless it did so lately: the node
    /// keeps asking.
    pub fn complain(&self, error: &lostwax_store::Error) {
        let line = sanitize(&format!("image service: {error}"));
        let mut record = self.record.lock();
        if !record.activity.log.contains(&line) {
            node_log::append(&mut record.activity.log, line);
            drop(record);
            tracing::error!(deployment = %self.id, "{error}");
        }
    }

    pub fn count(&self, count: impl FnOnce(&mut Traffic)) {
        count(&mut self.record.lock().activity.traffic);
    }

    fn save(&self) -> Result<(), Error> {
        let _writer = self.writer.lock();
        let activity = self.read(|record| record.activity.clone());
        self.store.update_deployment(self.id, |stored| {
            stored.activity.clone_from(&activity);
            Ok::<_, Error>(())
        })?;
        Ok(())
    }

    /// Needs `writer`. A step that changes nothing costs no write, however often it is repeated.
    fn write(&self, step: impl Fn(&mut Lifecycle) -> Result<(), OutOfOrder>) -> Result<(), Error> {
        let stored = self.store.update_deployment(self.id, |stored| {
            let before = stored.lifecycle.clone();
            step(&mut stored.lifecycle)?;
            if stored.lifecycle != before {
                stored.activity = self.read(|record| record.activity.clone());
            }
            Ok::<_, Error>(())
        })?;
        let after = stored.lifecycle;
        let before = std::mem::replace(&mut self.record.lock().lifecycle, after.clone());
        if after.state() != before.state() {
            tracing::info!(deployment = %self.id, "now {:?}", after.state());
        }
        if let Some(error) = after.error().filter(|_| before.error().is_none()) {
            tracing::warn!(deployment = %self.id, "failed: {error}");
        }
        if after.state() == State::Revoked {
            *self.view.lock() = None;
        }
        Ok(())
    }
}
