//! A view's objects, as they travel to its node.

use std::sync::{Arc, LazyLock};

use lostwax_wire::{Blob, ChunkIndex, Object};

use super::View;
use crate::Error;
use crate::chunk::ZEROS;

static HOLE: LazyLock<Arc<Blob>> = LazyLock::new(|| Blob::encode(&ZEROS).into());

enum Place<'a> {
    Nowhere,
    Hole,
    View(&'a Blob),
    Image(ChunkIndex),
}

impl View {
    /// An object as it travels, or `None` if it is no part of this view.
    pub fn object(&self, object: Object) -> Result<Option<Blob>, Error> {
        Ok(self.shared(object)?.map(Arc::unwrap_or_clone))
    }

    /// The same with no copy of a chunk of the image.
    pub fn shared(&self, object: Object) -> Result<Option<Arc<Blob>>, Error> {
        match self.place_of(object) {
            Place::Image(index) => self.image.blob(index),
            _ => Ok(self.cached(object)),
        }
    }

    /// The same without waiting, and so also `None` unless the object is in memory.
    pub fn cached(&self, object: Object) -> Option<Arc<Blob>> {
        match self.place_of(object) {
            Place::Nowhere => None,
            Place::Hole => Some(HOLE.clone()),
            Place::View(blob) => Some(blob.clone().into()),
            Place::Image(index) => self.image.cached_blob(index),
        }
    }

    /// Whether this chunk is data of the image, and so no secret from its other deployments.
    pub fn is_of_image(&self, index: ChunkIndex) -> bool {
        matches!(self.place_of(Object::Chunk(index)), Place::Image(_))
    }

    /// Whether a fetch of this chunk would wait for the store.
    pub fn is_only_in_store(&self, index: ChunkIndex) -> bool {
        self.is_of_image(index) && self.image.cached_blob(index).is_none()
    }

    fn place_of(&self, object: Object) -> Place<'_> {
        match object {
            Object::Holes { page } => {
                let page = self.hole_pages.get(page as usize);
                page.map_or(Place::Nowhere, Place::View)
            }
            Object::Profile | Object::Rules { .. } => Place::Nowhere,
            Object::Chunk(index) if self.plan.slot_of(index).is_none() => Place::Nowhere,
            Object::Chunk(index) => match self.overlay.get(&index) {
                Some(Some(blob)) => Place::View(blob),
                None if self.image.digest(index).is_some() => Place::Image(index),
                Some(None) | None => Place::Hole,
            },
        }
    }
}
