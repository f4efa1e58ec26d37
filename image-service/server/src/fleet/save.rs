//! Reading and writing a member's record.

use std::sync::Arc;
use std::time::Instant;

use lostwax_store::{Deployment, OutOfOrder};
use lostwax_wire::State;

use super::{Error, Fleet, Member, StoreError};

/// Bounds the writes that nodes can cause by logging. The others wait their turn.
const SAVES_PER_ROUND: usize = 64;

impl Member {
    /// Reads the record again, and tells whether there is one.
    pub(super) fn refresh(&self) -> Result<bool, StoreError> {
        let (_courier, began) = (self.courier.lock(), Instant::now());
        let Some(stored) = self.replica.store.settled_deployment(self.id)? else {
            // A store that has vanished has no record either.
            self.replica.store.check()?;
            self.mark_deleted();
            return Ok(false);
        };
        self.adopt(stored, began);
        Ok(true)
    }

    /// Changes the record as it is stored, and saves the activity with it. A change that changes
    /// nothing costs no write, however often it is repeated.
    pub(super) fn change(
        &self,
        change: impl Fn(&mut Deployment) -> Result<(), OutOfOrder>,
    ) -> Result<(), Error> {
        let mut before = self.read(|record| record.lifecycle.clone());
        let stored = self.update(|stored| {
            before = stored.lifecycle.clone();
            change(stored)?;
            Ok::<_, Error>(stored.lifecycle != before)
        })?;
        let after = &stored.lifecycle;
        if after.state() != before.state() {
            tracing::info!(deployment = %self.id, "now {:?}", after.state());
        }
        if let Some(error) = after.error().filter(|_| before.error().is_none()) {
            tracing::warn!(deployment = %self.id, "failed: {error}");
        }
        if *after != before {
            self.replica.announce_soon(self.id);
            if after.state() == State::Revoked {
                self.replica.mend_index(&stored);
            }
        }
        Ok(())
    }

    fn save(&self) -> Result<(), StoreError> {
        let active = self.known.lock().active;
        let saved = self.update(|_| Ok::<_, StoreError>(true));
        let mut known = self.known.lock();
        match saved {
            Err(error) if error.is_passing() => return Err(error),
            Err(_) => known.give_up_saving(),
            Ok(_) => {}
        }
        if known.active == active && known.has_gone_quiet(Instant::now()) {
            known.active = None;
            // It leaves the bulletin, so a replica that missed that must look in the record.
            self.replica.announce_soon(self.id);
        }
        match saved {
            Ok(_) | Err(StoreError::NoDeployment(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// `change` gets the stored record with the activity added, and tells whether to write it.
    fn update<E: From<StoreError>>(
        &self,
        mut change: impl FnMut(&mut Deployment) -> Result<bool, E>,
    ) -> Result<Deployment, E> {
        let (_courier, began) = (self.courier.lock(), Instant::now());
        let mut written = None;
        let stored = self.replica.store.update_deployment(self.id, |stored| {
            let mut changed = stored.clone();
            let mark = self.known.lock().save_to(&mut changed);
            written = change(&mut changed)?.then_some(mark);
            if written.is_some() {
                *stored = changed;
            }
            Ok::<_, E>(())
        })?;
        if let Some(mark) = written {
            self.known.lock().saved(mark);
        }
        self.adopt(stored.clone(), began);
        Ok(stored)
    }

    fn adopt(&self, stored: Deployment, read: Instant) {
        self.known.lock().adopt(stored, read);
        self.ring_if_resident();
        if self.ensure_alive().is_err() {
            *self.view.lock() = None;
        }
    }
}

impl Fleet {
    /// Saves new log lines, and all the activity of nodes that have gone quiet. Tells whether there
    /// is more to come.
    pub(super) fn save_round(&self) -> Result<bool, StoreError> {
        let now = Instant::now();
        let mut due = self.members();
        due.retain(|member| member.known.lock().needs_saving(now));
        due.sort_by_cached_key(|member| member.known.lock().read);
        due.truncate(SAVES_PER_ROUND);
        self.replica.for_each(due, |member| member.save())?;
        self.replica.inherit()?;
        self.replica.announce_waiting()?;
        self.sweep();
        Ok(!self.active_members().is_empty())
    }

    /// Leaves nothing unsaved, for the end of the process.
    pub fn stop(&self) -> Result<(), StoreError> {
        let active = self.active_members();
        let ids: Vec<_> = active.iter().map(|member| member.id).collect();
        let saved = self.replica.for_each(active, |member| member.save());
        for id in ids {
            self.replica.announce_soon(id);
        }
        let announced = self.replica.announce_waiting();
        saved.and(announced).and(self.post_last_bulletin())
    }

    fn active_members(&self) -> Vec<Arc<Member>> {
        let mut members = self.members();
        members.retain(|member| member.known.lock().active.is_some());
        members
    }
}
