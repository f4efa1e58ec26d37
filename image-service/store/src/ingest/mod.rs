//! Turning a disk's content into chunks, a manifest and a name, all or nothing.

use std::fs::File;
use std::io;

use lostwax_wire::{CHUNK_BYTES, ChunkIndex};

use crate::chunk::{CHUNK, ZEROS, padded};
use crate::folder::Batch;
use crate::manifest::Manifest;
use crate::{Access, Checksum, Digest, Error, Image, ImageName, ImportError, Store};

/// What an image's record says beside its content.
pub(crate) struct Provenance {
    pub name: ImageName,
    pub received_bytes: u64,
    pub checksums: Vec<Checksum>,
    pub sources: Vec<Digest>,
    pub format: Option<String>,
    pub access: Access,
}

#[derive(Debug)]
pub struct Imported {
    pub image: Image,
    /// False if the name already stood for the same content.
    pub is_new: bool,
}

/// An image on its way in. Dropping it leaves nothing behind.
pub(crate) struct Ingest {
    store: Store,
    batch: Batch,
    manifest: Manifest,
}

impl Store {
    pub(crate) fn ingest(&self) -> Result<Ingest, Error> {
        Ok(Ingest {
            store: self.clone(),
            batch: self.backend.batch()?,
            manifest: Manifest::default(),
        })
    }
}

impl Ingest {
    /// Blocks ascend and start on a chunk. What is skipped is a hole.
    pub fn write(&mut self, offset: u64, block: &[u8]) -> Result<(), Error> {
        let (whole, rest) = block.as_chunks::<CHUNK_BYTES>();
        let last = padded(rest);
        for (index, chunk) in (offset / CHUNK..).zip(whole.iter().chain([&last])) {
            if *chunk != ZEROS {
                let digest = self.store.stage_chunk(&self.batch, chunk)?;
                self.manifest.push(ChunkIndex(index), digest);
            }
        }
        Ok(())
    }

    /// A file with no name, where there is room for an image.
    pub fn scratch(&self) -> Result<File, Error> {
        self.batch.scratch()
    }

    /// Words a failure to write to a scratch file.
    pub fn scratch_error(&self, cause: io::Error) -> Error {
        self.batch.scratch_error(cause)
    }

    /// Stores a disk of `size` bytes, and gives it its name.
    pub fn publish(mut self, size: u64, from: Provenance) -> Result<Imported, ImportError> {
        from.access.check().map_err(Error::from)?;
        self.manifest.size = size;
        let image = Image {
            name: from.name,
            size,
            data_bytes: self.manifest.filled().len() as u64 * CHUNK,
            received_bytes: from.received_bytes,
            checksums: from.checksums,
            format: from.format,
            access: from.access,
            exports: Default::default(),
            sources: from.sources,
            manifest: self.manifest.stage(&self.batch)?,
            profile: None,
        };
        if let Some(known) = self.store.image(&image.name)? {
            ensure_same(&known, &image)?;
        }
        self.batch.commit()?;

        let key = image.name.key();
        while !self.store.create_document(&key, &image)? {
            let known = self.store.update_document(&key, |known: &mut Image| {
                ensure_same(known, &image)?;
                merge(&mut known.checksums, &image.checksums);
                merge(&mut known.sources, &image.sources);
                Ok::<_, ImportError>(())
            })?;
            if let Some(image) = known {
                let is_new = false;
                return Ok(Imported { image, is_new });
            }
        }
        let is_new = true;
        Ok(Imported { image, is_new })
    }
}

fn ensure_same(known: &Image, new: &Image) -> Result<(), ImportError> {
    if known.manifest != new.manifest {
        return Err(ImportError::NameTaken(new.name.clone()));
    }
    if known.access.contradicts(&new.access) {
        return Err(Error::OtherAccess(new.name.clone()).into());
    }
    Ok(())
}

fn merge<T: PartialEq + Clone>(known: &mut Vec<T>, more: &[T]) {
    for item in more {
        if !known.contains(item) {
            known.push(item.clone());
        }
    }
}
