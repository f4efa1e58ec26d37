//! Named images.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use lostwax_wire::{Blob, CHUNK_BYTES, ChunkIndex, State};
use serde::{Deserialize, Serialize};

use crate::chunk::{CHUNK, Chunk, Digest, ZEROS};
use crate::manifest::Manifest;
use crate::{Access, Checksum, Cost, Error, Exports, Listing, Plain, Store};

pub(crate) const PREFIX: &str = "images";
const MAX_NAME_BYTES: usize = 128;

/// Text that is safe as a file name and in a URL.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ImageName(String);

#[derive(Debug, thiserror::Error)]
#[error(
    "an image name is 1 to {MAX_NAME_BYTES} ASCII letters, digits, '.', '_' or '-', \
     and starts with a letter or digit"
)]
pub struct NameError;

impl TryFrom<String> for ImageName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.len() <= MAX_NAME_BYTES
            && name.chars().all(allowed);
        valid.then_some(Self(name)).ok_or(NameError)
    }
}

impl FromStr for ImageName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl ImageName {
    pub(crate) fn key(&self) -> String {
        format!("{PREFIX}/{self}")
    }
}

/// A whole image, ready to be deployed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Image {
    pub name: ImageName,
    /// Of the disk that the image describes.
    pub size: u64,
    /// What is not holes, in whole chunks.
    pub data_bytes: u64,
    /// The size of the file that was first imported.
    pub received_bytes: u64,
    /// Of the files that were imported and gave this content.
    pub checksums: Vec<Checksum>,
    /// Of the file that was first imported, if that was noted.
    #[serde(default)]
    pub format: Option<String>,
    /// Of that import, if it was noted.
    #[serde(default)]
    pub cost: Option<Cost>,
    #[serde(default)]
    pub access: Access,
    #[serde(default)]
    pub exports: Exports,
    /// Of their URLs, which may hold secrets.
    pub(crate) sources: Vec<Digest>,
    pub(crate) manifest: Digest,
    /// The chunks that a boot used, in order.
    pub(crate) profile: Option<Vec<u32>>,
}

/// Reads an image's content, and checks all that it reads.
#[derive(Clone)]
pub struct ImageReader {
    store: Store,
    manifest: Arc<Manifest>,
}

impl ImageReader {
    pub(crate) fn new(store: &Store, manifest: Digest) -> Result<Self, Error> {
        Ok(Self {
            store: store.clone(),
            manifest: store.manifest(manifest)?,
        })
    }

    pub fn size(&self) -> u64 {
        self.manifest.size
    }

    /// The chunks that are not holes, in order.
    pub fn filled(&self) -> impl Iterator<Item = ChunkIndex> + '_ {
        self.manifest.filled()
    }

    /// Past the image's end there are zeros.
    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        read_chunks(offset, buffer, |index, plain| {
            *plain = *self.plain(index)?.as_deref().unwrap_or(&ZEROS);
            Ok(())
        })
    }

    /// The hash of a chunk's plain bytes. Here and below, `None` is a hole.
    pub fn digest(&self, at: ChunkIndex) -> Option<Digest> {
        self.manifest.get(at)
    }

    /// A chunk as it is stored and sent.
    pub fn blob(&self, at: ChunkIndex) -> Result<Option<Arc<Blob>>, Error> {
        self.digest(at).map(|it| self.store.blob(it)).transpose()
    }

    /// The same without waiting, and so also `None` unless the chunk is in memory.
    pub fn cached_blob(&self, at: ChunkIndex) -> Option<Arc<Blob>> {
        self.store.cached_blob(self.digest(at)?)
    }

    pub fn plain(&self, at: ChunkIndex) -> Result<Option<Plain>, Error> {
        self.digest(at).map(|it| self.store.plain(it)).transpose()
    }
}

/// Reads any range of bytes from something that is read by the chunk.
pub(crate) fn read_chunks(
    mut offset: u64,
    mut buffer: &mut [u8],
    mut read: impl FnMut(ChunkIndex, &mut Chunk) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut plain = [0; CHUNK_BYTES];
    while !buffer.is_empty() {
        read(ChunkIndex::containing(offset), &mut plain)?;
        let available = &plain[(offset % CHUNK) as usize..];
        let (part, rest) = buffer.split_at_mut(available.len().min(buffer.len()));
        part.copy_from_slice(&available[..part.len()]);
        offset += part.len() as u64;
        buffer = rest;
    }
    Ok(())
}

impl Store {
    pub fn image(&self, name: &ImageName) -> Result<Option<Image>, Error> {
        self.document(&name.key())
    }

    /// By name.
    pub fn list_images(&self) -> Result<Listing<Image>, Error> {
        self.listing(&self.image_names()?, |name| self.image(name))
    }

    /// All images, by name. One that cannot be read is an error.
    pub fn images(&self) -> Result<Vec<Image>, Error> {
        let images = self.each(&self.image_names()?, |name| self.image(name))?;
        Ok(images.into_iter().flatten().collect())
    }

    pub(crate) fn image_names(&self) -> Result<Vec<ImageName>, Error> {
        self.list(PREFIX)
    }

    /// Applies `change` to the record as it is stored, and returns the result once it is durable.
    /// If another writer comes between, `change` runs again on what that one wrote.
    pub fn update_image<E: From<Error>>(
        &self,
        name: &ImageName,
        mut change: impl FnMut(&mut Image) -> Result<(), E>,
    ) -> Result<Image, E> {
        let updated = self.update_document(&name.key(), |image: &mut Image| {
            change(image)?;
            if image.access.private {
                image.exports = Exports::default();
            }
            image.access.check().map_err(|it| E::from(it.into()))
        })?;
        updated.ok_or_else(|| Error::NoImage(name.clone()).into())
    }

    pub fn read_image(&self, name: &ImageName) -> Result<ImageReader, Error> {
        let image = self.image(name)?;
        let image = image.ok_or_else(|| Error::NoImage(name.clone()))?;
        ImageReader::new(self, image.manifest)
    }

    /// Removes the name, and leaves the content to `gc`. A deployment that is created at the same
    /// moment is either refused or works, since it refers to the manifest.
    pub fn remove_image(&self, name: &ImageName) -> Result<(), Error> {
        self.each(&self.deployment_ids()?, |&id| {
            match self.deployment(id)? {
                Some(user)
                    if user.deployed_image() == Some(name)
                        && user.lifecycle.state() != State::Revoked =>
                {
                    Err(Error::ImageInUse {
                        image: user.image,
                        deployment: id,
                    })
                }
                _ => Ok(()),
            }
        })?;
        if !self.delete_document(&name.key())? {
            return Err(Error::NoImage(name.clone()));
        }
        // A repair's failure would show on the next image of this name.
        match self.import_record(name)? {
            Some(record) if record.error.is_some() => self.delete_import_record(name),
            _ => Ok(()),
        }
    }
}
