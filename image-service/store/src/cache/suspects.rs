//! The damage that this process has met, so that it need not read a whole image to know of it.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::manifest::Manifest;
use crate::{Digest, Error, Image, Store};

/// One is enough to have its image repaired.
const MOST: usize = 65_536;

/// Chunks and manifests that were missing or damaged when they were last read.
#[derive(Default)]
pub(crate) struct Suspects(Mutex<HashSet<Digest>>);

impl Suspects {
    fn lock(&self) -> MutexGuard<'_, HashSet<Digest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes on what a read of this content gave.
    pub fn note<T>(&self, digest: Digest, read: Result<T, Error>) -> Result<T, Error> {
        let mut all = self.lock();
        match &read {
            Ok(_) => drop(all.remove(&digest)),
            Err(Error::DamagedContent { .. }) if all.len() < MOST => drop(all.insert(digest)),
            Err(_) => {}
        }
        read
    }
}

impl Store {
    /// Whether this process has met damage in the image that is still there.
    pub fn has_met_damage(&self, image: &Image) -> Result<bool, Error> {
        let suspects = &self.caches.suspects;
        if suspects.lock().is_empty() {
            return Ok(false);
        }
        let read_again = |manifest: &Manifest| {
            let all = suspects.lock().clone();
            let mut own = manifest.digests().filter(|digest| all.contains(digest));
            own.try_for_each(|digest| suspects.note(digest, self.chunk(digest)).map(drop))
        };
        match self.manifest(image.manifest).and_then(|it| read_again(&it)) {
            Err(Error::DamagedContent { .. }) => Ok(true),
            other => other.map(|()| false),
        }
    }
}
