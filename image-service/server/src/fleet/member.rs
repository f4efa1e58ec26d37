//! One deployment, as a replica holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use lostwax_store::{
    BindError, Binding, Deployment, Lifecycle, LineNumber, LogLine, OutOfOrder, Traffic, View,
};
use lostwax_wire::{Brief, DeploymentId, Key, Misfit, Plan, State, Status};
use parking_lot::Mutex;

use super::known::Known;
use super::{Error, Replica, StoreError};
use crate::node_log::sanitize;

/// Locks are taken in the order of the fields. The last two are never held across I/O.
pub struct Member {
    pub id: DeploymentId,
    pub key: Key,
    pub(super) replica: Arc<Replica>,
    deleted: AtomicBool,
    /// The boot profile that the node was asked for, until it is whole.
    pub(super) recording: Mutex<Option<Vec<u32>>>,
    /// Held while the view is read or made, which is too much work to do twice.
    loader: Mutex<()>,
    /// Held across a read or write of the record, so that the copy never goes back.
    pub(super) courier: Mutex<()>,
    pub(super) view: Mutex<Option<Arc<View>>>,
    pub(super) known: Mutex<Known>,
}

impl Member {
    pub(super) fn new(replica: Arc<Replica>, record: Deployment, read: Instant) -> Self {
        Self {
            id: record.id,
            key: record.key.clone(),
            replica,
            deleted: AtomicBool::new(false),
            recording: Mutex::default(),
            loader: Mutex::default(),
            courier: Mutex::default(),
            view: Mutex::default(),
            known: Mutex::new(Known::new(record, read)),
        }
    }

    pub fn read<T>(&self, look: impl FnOnce(&Deployment) -> T) -> T {
        look(&self.known.lock().record)
    }

    /// Whether the copy is recent enough to answer a node from. Asking keeps it so for a while.
    pub fn attend(&self) -> bool {
        let (mut known, now) = (self.known.lock(), Instant::now());
        let was_followed = known.is_followed(now);
        let is_current = known.attend(now);
        if is_current && !was_followed {
            self.replica.bell.ring();
        }
        is_current
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(Ordering::Relaxed)
    }

    /// What is deleted was revoked first, though this replica may have missed that.
    pub(super) fn mark_deleted(&self) {
        self.known.lock().record.lifecycle.revoke();
        *self.view.lock() = None;
        self.deleted.store(true, Ordering::Relaxed);
    }

    /// Only from a copy that was just read: a node that was told `new` of a started deployment
    /// would start again.
    pub(super) fn brief(&self) -> Brief {
        let (profile, age) = (self.plan_profile(), self.report_age());
        self.read(|record| Brief {
            state: record.lifecycle.state(),
            required_bytes: record.required_bytes,
            sector_bytes: record.sector_bytes,
            bound: record.lifecycle.binding().map(|bound| bound.disk.clone()),
            profile,
            report_age_ms: age.map(|age| age.as_millis() as u64),
        })
    }

    pub fn ensure_alive(&self) -> Result<(), OutOfOrder> {
        self.read(|record| record.lifecycle.ensure_alive())
    }

    /// Takes a node's step, and returns once it is durable.
    pub fn step(
        &self,
        step: impl Fn(&mut Lifecycle) -> Result<(), OutOfOrder>,
    ) -> Result<(), Error> {
        self.change(|record| step(&mut record.lifecycle))
    }

    /// Takes an operator's step, and returns once the other replicas are sure to hear of it. Also
    /// one that changes nothing is announced: it may repeat a call whose replica died half way.
    pub fn steer(
        &self,
        step: impl Fn(&mut Lifecycle) -> Result<(), OutOfOrder>,
    ) -> Result<(), Error> {
        self.step(step)?;
        Ok(self.replica.announce_now(self.id)?)
    }

    pub fn revoke(&self) -> Result<(), Error> {
        self.overrule("revoked", |lifecycle| {
            lifecycle.revoke();
            Ok(())
        })
    }

    pub fn release(&self) -> Result<(), Error> {
        self.overrule("released", Lifecycle::release)
    }

    /// Takes a step that no transfer may outlast. One that begins meanwhile is ended as well.
    fn overrule(
        &self,
        what: &str,
        step: impl Fn(&mut Lifecycle) -> Result<(), OutOfOrder>,
    ) -> Result<(), Error> {
        let open = |lifecycle: &Lifecycle| lifecycle.open_tie().map(|tie| tie.transfer);
        loop {
            // One that is in doubt stays open, and must not keep the deployment for ever.
            let ended = self.read(|record| open(&record.lifecycle));
            if ended.is_some() {
                self.interrupt(&format!("deployment {} was {what}", self.id))?;
            }
            match self.steer(|lifecycle| match open(lifecycle) {
                begun @ Some(_) if begun != ended => Err(OutOfOrder::InTransfer),
                _ => step(lifecycle),
            }) {
                Err(Error::OutOfOrder(OutOfOrder::InTransfer)) => self.refresh().map(drop)?,
                other => return other,
            }
        }
    }

    /// A refusal becomes the deployment's error. Trouble that may pass does not.
    pub fn bind(&self, asked: &Binding) -> Result<Plan, Error> {
        let _loader = self.loader.lock();
        self.ensure_alive()?;
        let store = &self.replica.store;
        let view = match self.view_in_memory() {
            Some(view) => view.binding().admit(asked).map(|()| view),
            None => store.bind(&self.read(Clone::clone), asked).map(Arc::new),
        };
        match view {
            Ok(view) => {
                self.step(|lifecycle| lifecycle.bind(view.binding()))?;
                Ok(self.keep(view).plan().clone())
            }
            Err(BindError::Store(error)) if error.is_passing() => Err(error.into()),
            Err(refusal) => {
                let cause = sanitize(&refusal.to_string());
                self.step(|lifecycle| match refusal {
                    BindError::TooSmall { .. } | BindError::SectorSize { .. } => {
                        lifecycle.decline(Misfit::Disk, &cause)
                    }
                    _ => lifecycle.fail(&cause),
                })?;
                match refusal {
                    BindError::Store(error) => Err(error.into()),
                    _ => Err(Error::Unfit(cause)),
                }
            }
        }
    }

    pub fn farewell(&self, status: Status) -> Result<(), Error> {
        self.change(|record| {
            if record.lifecycle.state() == State::Complete {
                record.take_report(status);
            }
            record.lifecycle.farewell()
        })
    }

    /// Never waits for the store.
    pub fn view_in_memory(&self) -> Option<Arc<View>> {
        self.view.lock().clone()
    }

    pub fn view(&self) -> Result<Arc<View>, Error> {
        if let Some(view) = self.view_in_memory() {
            return Ok(view);
        }
        let _loader = self.loader.lock();
        if let Some(view) = self.view_in_memory() {
            return Ok(view);
        }
        let view = self.replica.store.view(&self.read(Clone::clone))?;
        Ok(self.keep(Arc::new(view.ok_or(OutOfOrder::Unbound)?)))
    }

    pub fn report(&self, status: Status) {
        self.observe(|known| {
            known.heard = Some(Instant::now());
            known.record.take_report(status);
            true
        });
    }

    pub fn log(&self, boot: u64, line: u64, text: &str) {
        let (number, text) = (Some(LineNumber { boot, line }), sanitize(text));
        self.observe(|known| known.log(LogLine { number, text }));
    }

    /// Logs the service's own trouble with this deployment, unless it did so lately: the node
    /// keeps asking.
    pub fn complain(&self, error: &StoreError) {
        let (number, text) = (None, sanitize(&format!("image service: {error}")));
        self.replica.troubles.count("node");
        if self.observe(|known| known.log(LogLine { number, text })) {
            tracing::error!(deployment = %self.id, "{error}");
        }
    }

    pub fn count(&self, count: impl FnOnce(&mut Traffic)) {
        self.observe(|known| {
            let (activity, run) = (&mut known.record.activity, self.replica.run);
            let mut share = activity.share(run);
            count(&mut share);
            activity.merge_share(run, share);
            true
        });
    }

    /// Lets `add` add to the activity, and tells whether it did. A revoked deployment has no more.
    pub(super) fn observe(&self, add: impl FnOnce(&mut Known) -> bool) -> bool {
        let mut known = self.known.lock();
        let is_news = !known.is_revoked() && add(&mut known);
        if is_news && known.active.replace(Instant::now()).is_none() {
            self.replica.bell.ring();
        }
        is_news
    }

    /// A revoked deployment's view can still be read, but is not kept in memory.
    fn keep(&self, view: Arc<View>) -> Arc<View> {
        let mut kept = self.view.lock();
        *kept = self.ensure_alive().is_ok().then(|| view.clone());
        view
    }
}
