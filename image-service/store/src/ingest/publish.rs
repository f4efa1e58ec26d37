//! Making an image of staged content: the manifest, the chunks, and last the name.

use std::slice;

use super::Content;
use crate::backend::Object;
use crate::{Cost, Error, Image, ImportError, Imported, Store, document};

pub(super) struct Publication<'a> {
    pub store: &'a Store,
    pub content: Content,
    pub image: Image,
}

impl Publication<'_> {
    pub fn run(&self, uploading: &mut dyn FnMut(u64, u64)) -> Result<Imported, ImportError> {
        self.record()?;
        let contents = slice::from_ref(&self.content);
        self.store.publish(contents, uploading, || {
            let cost = self.content.cost();
            let (image, is_new) = self.name(cost)?;
            Ok(Imported {
                image,
                is_new,
                cost,
            })
        })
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
