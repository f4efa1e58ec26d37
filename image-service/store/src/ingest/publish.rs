//! Moving a staged image into the store: the manifest, the chunks, and last the name.

use super::Stage;
use crate::backend::Object;
use crate::chunk::{self, CHUNK};
use crate::lease::Lease;
use crate::parallel::WINDOW;
use crate::{Cost, Digest, Error, Image, ImportError, Imported, Store, document, manifest};

pub(super) struct Publication<'a> {
    pub store: &'a Store,
    pub stage: &'a dyn Stage,
    pub chunks: Vec<Digest>,
    pub manifest: Vec<u8>,
    pub image: Image,
}

impl Publication<'_> {
    pub fn run(&self, uploading: &mut dyn FnMut(u64, u64)) -> Result<Imported, ImportError> {
        self.record()?;
        self.stage.flush()?;
        let (mut cost, mut imported) = (None, None);
        // A process that was paused for too long has lost its lease, and `gc` may have taken any
        // of the chunks. They are all still on the stage.
        loop {
            let lease = Lease::for_writing(self.store, vec![manifest::key(self.image.manifest)])?;
            self.install(&lease, uploading)?;
            let cost = *cost.get_or_insert_with(|| self.stage.cost());
            if imported.is_none() && lease.is_held()? {
                let (image, is_new) = self.name(cost)?;
                imported = Some(Imported {
                    image,
                    is_new,
                    cost,
                });
            }
            if lease.is_held()?
                && let Some(imported) = imported
            {
                return Ok(imported);
            }
        }
    }

    fn install(&self, lease: &Lease, uploading: &mut dyn FnMut(u64, u64)) -> Result<(), Error> {
        let (store, key) = (self.store, manifest::key(self.image.manifest));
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
        self.stage.flush()
    }

    /// Gives the content its name, which is what makes it an image, and tells whether that is new.
    fn name(&self, cost: Cost) -> Result<(Image, bool), ImportError> {
        let (backend, key) = (&self.store.backend, self.image.name.key());
        loop {
            let (stored, known) = self.record()?;
            let is_new = known.is_none();
            let mut image = known.unwrap_or_else(|| Image {
                cost: Some(cost),
                ..self.image.clone()
            });
            merge(&mut image.checksums, &self.image.checksums);
            merge(&mut image.sources, &self.image.sources);
            if backend.write(&key, &document::encode(&image), stored.as_ref().into())? {
                return Ok((image, is_new));
            }
        }
    }

    /// What is stored under the name, and the image that it describes unless it is damaged.
    /// Refuses a name that stands for something else.
    fn record(&self) -> Result<(Option<Object>, Option<Image>), ImportError> {
        let (new, key) = (&self.image, self.image.name.key());
        let stored = self.store.backend.read(&key)?;
        let known = stored
            .as_ref()
            .map(|it| document::decode::<Image>(&key, &it.bytes));
        match known {
            None | Some(Err(Error::DamagedRecord { .. })) => Ok((stored, None)),
            Some(Err(error)) => Err(error.into()),
            Some(Ok(known)) if known.manifest != new.manifest => {
                Err(ImportError::NameTaken(known.name))
            }
            Some(Ok(known)) if known.access.contradicts(&new.access) => {
                Err(Error::OtherAccess(known.name).into())
            }
            Some(Ok(known)) => Ok((stored, Some(known))),
        }
    }
}

fn merge<T: PartialEq + Clone>(known: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !known.contains(item) {
            known.push(item.clone());
        }
    }
}
