//! Second copies of content that a collector may delete after its lease was broken.
//!
//! S3 cannot make a delete depend on a lease. A collector that was paused just before one, and one
//! that died, look the same from outside, and a writer can wait for neither.

use std::collections::HashMap;

use crate::{Error, Store};

const PREFIX: &str = "spares";

/// For each object that broken collectors may still delete, the keys of their leases.
#[derive(Default)]
pub(crate) struct Threats(HashMap<String, Vec<String>>);

/// A spare is named `LEASE.KEY`, with `.` for each `/`.
fn parse(name: &str) -> Option<(String, String)> {
    let (lease, key) = name.split_once('.')?;
    let key = key.replace('.', "/");
    let is_ours = crate::is_random_name(lease) && crate::Digest::in_key(&key).is_some();
    is_ours.then(|| (format!("{}/{lease}", super::PREFIX), key))
}

impl Threats {
    pub(super) fn add(&mut self, lease_key: &str, keys: Vec<String>) {
        for key in keys {
            self.0.entry(key).or_default().push(lease_key.into());
        }
    }

    /// For an object that can have no spare.
    pub fn rule_out(&self, key: &str) -> Result<(), Error> {
        let lease = self.0.get(key).and_then(|leases| leases.first()).cloned();
        let key = key.into();
        lease.map_or(Ok(()), |lease| Err(Error::Contested { key, lease }))
    }

    /// Stores a spare of the object, if it needs one.
    pub fn guard(
        &self,
        store: &Store,
        key: &str,
        bytes: impl Fn() -> Result<Vec<u8>, Error>,
    ) -> Result<(), Error> {
        for lease_key in self.0.get(key).into_iter().flatten() {
            let lease = &lease_key[super::PREFIX.len() + "/".len()..];
            let spare = format!("{PREFIX}/{lease}.{}", key.replace('/', "."));
            store.backend.put(&spare, &bytes()?)?;
        }
        Ok(())
    }
}

impl Store {
    /// A chunk or manifest as it is stored, or its spare.
    pub(crate) fn content(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        if let Some(bytes) = self.backend.get(key)? {
            return Ok(Some(bytes));
        }
        for spare in self.backend.entries(PREFIX)? {
            if parse(spare.name()).is_some_and(|(_, original)| original == key)
                && let Some(bytes) = self.backend.get(&spare.key)?
            {
                return Ok(Some(bytes));
            }
        }
        // Its spare may just have been put back.
        self.backend.get(key)
    }

    /// Puts back what collectors that have ended took, and deletes the spares.
    pub(crate) fn settle_spares(&self) -> Result<(), Error> {
        let spares = self.backend.entries(PREFIX)?;
        let leases = self.backend.entries(super::PREFIX)?;
        let settled = self.each(&spares, |spare| {
            if let Some((lease, key)) = parse(spare.name())
                && leases.iter().all(|it| it.key != lease)
                && let Some(bytes) = self.backend.get(&spare.key)?
            {
                self.backend.put_new(&key, &bytes)?;
                self.backend.delete(&spare.key)?;
            }
            Ok(())
        });
        settled.map(drop)
    }
}
