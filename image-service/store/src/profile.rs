//! Boot profiles. They come from nodes, and so may be nonsense: they decide the order of fetches
//! and nothing else.

use std::collections::HashSet;

use lostwax_wire::MAX_PROFILE_CHUNKS;

use crate::chunk::CHUNK;
use crate::{Deployment, Digest, Error, Image, ImageName, Store};

impl Image {
    /// How much a boot fetches ahead.
    pub fn profile_bytes(&self) -> Option<u64> {
        self.profile.as_ref().map(|it| it.len() as u64 * CHUNK)
    }

    /// The numbers of those chunks, in the order of their first use.
    pub fn profile(&self) -> Option<&[u32]> {
        self.profile.as_deref()
    }

    /// The rest of a view differs from disk to disk, so it is left out.
    fn profile_of(&self, recording: &[u32]) -> Option<Vec<u32>> {
        let mut seen = HashSet::new();
        let chunks: Vec<_> = recording
            .iter()
            .copied()
            .filter(|&chunk| u64::from(chunk) * CHUNK < self.size && seen.insert(chunk))
            .take(MAX_PROFILE_CHUNKS)
            .collect();
        (!chunks.is_empty()).then_some(chunks)
    }
}

impl Store {
    /// The profile of the deployment's image, whose name may have other content by now.
    pub fn profile(&self, of: &Deployment) -> Result<Option<Vec<u32>>, Error> {
        let image = self.image(&of.image)?;
        let image = image.filter(|image| Some(image.manifest) == of.manifest);
        Ok(image.and_then(|image| image.profile))
    }

    /// Gives the deployment's image a profile unless it has one, and tells whether it did.
    pub fn keep_profile(&self, of: &Deployment, recording: &[u32]) -> Result<bool, Error> {
        let mut kept = false;
        self.update_document(&of.image.key(), |image: &mut Image| {
            kept = Some(image.manifest) == of.manifest && image.profile.is_none();
            if kept {
                image.profile = image.profile_of(recording);
                kept = image.profile.is_some();
            }
            Ok::<_, Error>(())
        })?;
        Ok(kept)
    }

    /// Replaces the image's profile with one that was recorded elsewhere.
    pub fn set_profile(&self, name: &ImageName, recording: &[u32]) -> Result<Image, Error> {
        self.update_image(name, |image| {
            image.profile = image.profile_of(recording);
            Ok(())
        })
    }

    /// That of a public image with this content. An import is not worth failing for it.
    pub(crate) fn profile_of_twin(&self, manifest: Digest) -> Option<Vec<u32>> {
        let images = self.list_images().ok()?.sound.into_iter();
        images
            .filter(|image| image.manifest == manifest && !image.access.private)
            .find_map(|image| image.profile)
    }

    /// The image's next deployment records a new one.
    pub fn delete_profile(&self, name: &ImageName) -> Result<(), Error> {
        let updated = self.update_image(name, |image| {
            image.profile = None;
            Ok(())
        });
        updated.map(drop)
    }
}
