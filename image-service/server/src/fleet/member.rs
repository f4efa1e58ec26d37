//! One deployment, as the server holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Instant, SystemTime};

use lostwax_store::{BindError, Binding, Deployment, Lifecycle, OutOfOrder, Store, Traffic, View};
use lostwax_wire::{Brief, DeploymentId, Key, Plan, State, Status};
use parking_lot::Mutex;

use super::Error;
use crate::node_log::{self, Cursors, sanitize};

/// Locks are taken in the order of the fields.
pub struct Member {
    pub id: DeploymentId,
    pub key: Key,
    pub(super) store: Store,
    deleted: AtomicBool,
    /// The boot profile that the node was asked for, until it is whole.
    pub(super) recording: Mutex<Option<Vec<u32>>>,
    /// Held across a write to the store, so that `record` takes changes in the store's order.
    writer: Mutex<()>,
    view: Mutex<Option<Arc<View>>>,
    cursors: Mutex<Cursors>,
    /// When a hypervisor last reported, or may have.
    heard: Mutex<Option<Instant>>,
    /// Never held across I/O.
    record: Mutex<Deployment>,
}

impl Member {
    pub(super) fn new(store: Store, record: Deployment, heard: Option<Instant>) -> Self {
        Self {
            id: record.id,
            key: record.key.clone(),
            store,
            deleted: AtomicBool::new(false),
            recording: Mutex::default(),
            writer: Mutex::default(),
            view: Mutex::default(),
            cursors: Mutex::default(),
            heard: Mutex::new(heard),
            record: Mutex::new(record),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Deployment) -> T) -> T {
        look(&self.record.lock())
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Relaxed)
    }

    pub(super) fn mark_deleted(&self) {
        self.deleted.store(true, Ordering::Relaxed);
    }

    pub fn brief(&self) -> Brief {
        let profile = self.plan_profile();
        let heard = *self.heard.lock();
        self.read(|record| Brief {
            state: record.lifecycle.state(),
            required_bytes: record.required_bytes,
            sector_bytes: record.sector_bytes,
            bound: record.lifecycle.binding().map(|bound| bound.disk.clone()),
            profile,
            report_age_ms: heard.map(|at| at.elapsed().as_millis() as u64),
        })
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

    /// Never waits, and so finds nothing while the view is being read.
    pub fn view_in_memory(&self) -> Option<Arc<View>> {
        self.view.try_lock()?.clone()
    }

    /// Keeps a report, unless the hypervisor has had its last word.
    pub fn report(&self, status: Status) {
        *self.heard.lock() = Some(Instant::now());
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

    pub(super) fn save(&self) -> Result<(), Error> {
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
