//! Leases, by which *writers* (imports and restores) and *collectors* (`gc`) keep out of each
//! other's way. `docs/store.md` has the argument.
//!
//! Each side writes its lease before it looks for the other's, so at least one sees the other. A
//! collector spares what a writer's lease names, and a writer waits for the collectors that it sees.
//!
//! Anyone may break a lease that has lapsed. No data depends on judging that rightly, and so on any
//! clock: a writer that was broken starts again, and a collector that was broken can only finish
//! the one batch that its lease lists, of which writers keep [spares](spare).

mod holder;
mod spare;

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Error, Store};
use holder::Holder;
use spare::Threats;

pub(crate) const PREFIX: &str = "leases";

const TERM: Duration = Duration::from_secs(60);
const RENEWAL: Duration = Duration::from_secs(10);
const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// No process is taken to sleep for longer than this between announcing a batch and deleting it.
const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Role {
    /// The keys of the manifests and deployment records that it is about to rely on.
    Writer { keeps: Vec<String> },
    /// The keys of the only objects that it may be deleting.
    Collector { deleting: Vec<String> },
}

#[derive(Serialize, Deserialize)]
struct Terms {
    role: Role,
    holder: Option<Holder>,
    /// From its last write, by the store's clock.
    seconds: u64,
    renewals: u64,
    broken: bool,
}

/// Another's lease.
struct Seen {
    key: String,
    terms: Terms,
    age: Duration,
}

impl Seen {
    fn is_dead(&self) -> bool {
        let holder = self.terms.holder.as_ref();
        holder.is_some_and(Holder::is_known_dead)
    }

    fn is_expired(&self) -> bool {
        self.age > Duration::from_secs(self.terms.seconds)
    }

    fn has_lapsed(&self) -> bool {
        self.terms.broken || self.is_expired() || self.is_dead()
    }
}

/// The leases at one moment.
pub(crate) struct Survey {
    /// By the store's clock, and never later than the truth.
    pub now: SystemTime,
    others: Vec<Seen>,
}

impl Survey {
    /// What running writers rely on.
    pub fn kept(&self) -> impl Iterator<Item = &String> {
        self.others.iter().flat_map(|seen| match &seen.terms.role {
            Role::Writer { keeps } => &keeps[..],
            Role::Collector { .. } => &[],
        })
    }
}

/// Renewed for as long as it is kept.
pub(crate) struct Lease {
    store: Store,
    key: String,
    renewer: Option<(Sender<()>, JoinHandle<()>)>,
    /// A delete got no answer, and may yet take effect.
    is_in_doubt: bool,
}

impl Lease {
    pub fn for_writing(store: &Store, keeps: Vec<String>) -> Result<Self, Error> {
        Self::take(store, Role::Writer { keeps })
    }

    pub fn for_collecting(store: &Store) -> Result<Self, Error> {
        let deleting = Vec::new();
        Self::take(store, Role::Collector { deleting })
    }

    fn take(store: &Store, role: Role) -> Result<Self, Error> {
        let terms = Terms {
            role,
            holder: Holder::this_process(),
            seconds: TERM.as_secs(),
            renewals: 0,
            broken: false,
        };
        let mut lease = Self {
            store: store.clone(),
            key: format!("{PREFIX}/{}", crate::random_name()?),
            renewer: None,
            is_in_doubt: false,
        };
        store.create_document(&lease.key, &terms)?;

        let (store, key) = (store.clone(), lease.key.clone());
        let (stop, stopped) = mpsc::channel();
        let renew = move || {
            while stopped.recv_timeout(RENEWAL) == Err(RecvTimeoutError::Timeout) {
                // The holder learns of a loss when it next relies on the lease.
                let _ = store.amend_lease(&key, |terms| terms.renewals += 1);
            }
        };
        let thread = thread::Builder::new().name("lease".into()).spawn(renew);
        lease.renewer = Some((stop, thread.map_err(Error::Thread)?));
        Ok(lease)
    }

    /// Whether it has been held without a break since it was taken.
    pub fn is_held(&self) -> Result<bool, Error> {
        let terms = self.store.document::<Terms>(&self.key)?;
        Ok(terms.is_some_and(|terms| !terms.broken))
    }

    /// Waits until each collector that is running now has ended or lapsed.
    pub fn outwait_collectors(&self) -> Result<Threats, Error> {
        let is_collector = |seen: &Seen| matches!(seen.terms.role, Role::Collector { .. });
        let mut awaited = self.store.survey(Some(self))?.others;
        awaited.retain(is_collector);
        while !awaited.iter().all(Seen::has_lapsed) {
            thread::sleep(LOOK_AGAIN);
            let mut now = self.store.survey(Some(self))?.others;
            now.retain(|seen| awaited.iter().any(|it| it.key == seen.key));
            awaited = now;
        }
        let mut threats = Threats::default();
        for seen in &awaited {
            threats.add(&seen.key, self.store.break_collector(seen)?);
        }
        Ok(threats)
    }

    /// Deletes a batch of garbage, having listed it in the lease.
    pub fn delete(&mut self, keys: &[String]) -> Result<(), Error> {
        let announced = self.store.amend_lease(&self.key, |terms| {
            let deleting = keys.to_vec();
            terms.role = Role::Collector { deleting };
        })?;
        announced
            .filter(|terms| !terms.broken)
            .ok_or(Error::Paused)?;
        let deleted = self.store.backend.discard(keys);
        self.is_in_doubt = deleted.is_err();
        deleted
    }
}

/// A lease that cannot be given up lapses.
impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.renewer.take() {
            drop(stop);
            let _ = thread.join();
        }
        let _ = match self.is_in_doubt {
            true => self
                .store
                .amend_lease(&self.key, |it| it.broken = true)
                .map(drop),
            false => self.store.delete_document(&self.key).map(drop),
        };
    }
}

impl Store {
    /// Tells the time by `own`'s last renewal, or else by this machine's clock.
    pub(crate) fn survey(&self, own: Option<&Lease>) -> Result<Survey, Error> {
        let mut entries = self.backend.entries(PREFIX)?;
        let own = entries
            .iter()
            .position(|it| Some(&it.key) == own.map(|own| &own.key));
        let now = own.map_or_else(SystemTime::now, |at| entries.remove(at).modified);
        let mut others = Vec::new();
        for entry in entries
            .into_iter()
            .filter(|it| crate::is_random_name(it.name()))
        {
            let (key, age) = (
                entry.key,
                now.duration_since(entry.modified).unwrap_or_default(),
            );
            others.extend(self.document(&key)?.map(|terms| Seen { key, terms, age }));
        }
        Ok(Survey { now, others })
    }

    /// Takes the leases that have lapsed out of `survey`, and out of the store unless it is a trial.
    pub(crate) fn break_lapsed(&self, survey: &mut Survey, is_trial: bool) -> Result<(), Error> {
        let lapsed = survey.others.extract_if(.., |seen| seen.has_lapsed());
        for seen in lapsed.filter(|_| !is_trial) {
            match seen.terms.role {
                Role::Writer { .. } => drop(self.delete_document(&seen.key)?),
                Role::Collector { .. } => drop(self.break_collector(&seen)?),
            }
        }
        Ok(())
    }

    /// Returns what the collector may still delete. Its lease stays for as long as there is any.
    fn break_collector(&self, seen: &Seen) -> Result<Vec<String>, Error> {
        let terms = self.amend_lease(&seen.key, |terms| terms.broken = true)?;
        // The last request of a process that was killed may still be on its way to an S3 server.
        let is_still = seen.is_dead() && (seen.is_expired() || self.backend.folder().is_some());
        match terms.map(|terms| terms.role) {
            Some(Role::Collector { deleting })
                if !deleting.is_empty() && !is_still && seen.age < LONGEST_PAUSE =>
            {
                Ok(deleting)
            }
            _ => self.delete_document(&seen.key).map(|_| Vec::new()),
        }
    }

    /// A lease that is broken never changes again.
    fn amend_lease(&self, key: &str, change: impl Fn(&mut Terms)) -> Result<Option<Terms>, Error> {
        self.update_document(key, |terms: &mut Terms| {
            if !terms.broken {
                change(terms);
            }
            Ok(())
        })
    }
}
