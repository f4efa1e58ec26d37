//! Boot profiles. They come from nodes, and so may be nonsense: they decide the order of fetches
//! and nothing else.

use std::collections::HashSet;

use lostwax_wire::MAX_PROFILE_CHUNKS;

use crate::chunk::CHUNK;
use crate::{Deployment, Error, Image, ImageName, Store};

impl Image {
    /// How much a boot fetches ahead.
    pub fn profile_bytes(&self) -> Option<u64> {
        self.profile.as_ref().map(|it| it.len() as u64 * CHUNK)
    }
}

impl Store {
    /// The profile of the deployment's image, whose name may have other content by now.
    pub fn profile(&self, of: &Deployment) -> Result<Option<Vec<u32>>, Error> {
        let image = self.image(&of.image)?;
        let image = image.filter(|image| image.manifest == of.manifest);
        Ok(image.and_then(|image| image.profile))
    }

    /// Gives the deployment's image a profile unless it has one, and tells whether it did. The
    /// rest of a view differs from disk to disk, so it is left out.
    pub fn keep_profile(&self, of: &Deployment, recording: &[u32]) -> Result<bool, Error> {
        let mut kept = false;
        self.update_document(&of.image.key(), |image: &mut Image| {
            let mut seen = HashSet::new();
            let chunks: Vec<_> = recording
                .iter()
                .copied()
                .filter(|&chunk| u64::from(chunk) * CHUNK < image.size && seen.insert(chunk))
                .take(MAX_PROFILE_CHUNKS)
                .collect();
            kept = image.manifest == of.manifest && image.profile.is_none() && !chunks.is_empty();
            if kept {
                image.profile = Some(chunks);
            }
            Ok::<_, Error>(())
        })?;
        Ok(kept)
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
