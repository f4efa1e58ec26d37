//! Moving staged content into the store, under a lease that keeps `gc` from it until it has a name.

use std::sync::{Arc, OnceLock};

use super::Stage;
use crate::chunk::{self, CHUNK};
use crate::lease::Lease;
use crate::parallel::WINDOW;
use crate::{Cost, Digest, Error, Store, manifest};

/// A manifest, and the chunks that it lists, all on a stage.
pub(crate) struct Content {
    pub(super) stage: Arc<dyn Stage>,
    pub(super) chunks: Vec<Digest>,
    pub(super) manifest: Vec<u8>,
    /// Of the manifest.
    pub digest: Digest,
    pub data_bytes: u64,
    /// Of the first installation. A second would count every chunk again.
    pub(super) cost: OnceLock<Cost>,
}

impl Content {
    /// Known once it is installed.
    pub(super) fn cost(&self) -> Cost {
        *self.cost.get_or_init(|| self.stage.cost())
    }

    fn install(
        &self,
        store: &Store,
        lease: &Lease,
        uploading: &mut dyn FnMut(u64, u64),
    ) -> Result<(), Error> {
        let key = manifest::key(self.digest);
        // A collector that has not seen the lease may delete the manifest.
        let threats = lease.outwait_collectors()?;
        store.backend.put(&key, &self.manifest)?;
        threats.guard(store, &key, || Ok(self.manifest.clone()))?;

        // One that has not seen the manifest may delete the chunks.
        let threats = lease.outwait_collectors()?;
        let (mut done, total) = (0, self.chunks.len() as u64 * CHUNK);
        for window in self.chunks.chunks(WINDOW) {
            if store.backend.folder().is_none() {
                uploading(done, total);
            }
            store.each(window, |&digest| {
                self.stage.install(store, digest)?;
                threats.guard(store, &chunk::key(digest), || self.stage.get(digest))
            })?;
            done += window.len() as u64 * CHUNK;
        }
        self.stage.flush()?;
        self.cost();
        Ok(())
    }
}

impl Store {
    /// Stores the contents, and then calls `name` once, to write the record that refers to them.
    pub(crate) fn publish<T, E: From<Error>>(
        &self,
        contents: &[Content],
        uploading: &mut dyn FnMut(u64, u64),
        mut name: impl FnMut() -> Result<T, E>,
    ) -> Result<T, E> {
        contents.iter().try_for_each(|it| it.stage.flush())?;
        let mut named = None;
        // A process that was paused for too long has lost its lease, and `gc` may have taken any
        // of the chunks. They are all still on the stage.
        loop {
            let keys = contents.iter().map(|it| manifest::key(it.digest));
            let lease = Lease::for_writing(self, keys.collect())?;
            for content in contents {
                content.install(self, &lease, uploading)?;
            }
            if named.is_none() && lease.is_held()? {
                named = Some(name()?);
            }
            if lease.is_held()?
                && let Some(named) = named
            {
                return Ok(named);
            }
        }
    }
}
