//! Turning a disk's content into chunks, a manifest and a name, all or nothing.
//!
//! Until it is published, an import keeps its own copy of every chunk on a [`Stage`]. So it adds
//! nothing to the store that a refusal would leave behind, and relies on nothing that `gc` may take.

mod chunk_set;
mod content;
mod links;
mod publish;
mod scratch;
mod spool;
mod workers;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::{env, io};

use lostwax_wire::{CHUNK_BYTES, ChunkIndex};
use serde::{Deserialize, Serialize};

use crate::chunk::{CHUNK, Chunk, ZEROS, padded};
use crate::{Access, Checksum, Digest, Error, Exports, Image, ImageName, ImportError, Store};
use content::Content;
use links::Links;
use publish::Publication;
pub use scratch::{MAX_SCRATCH_BYTES, Scratch};
use spool::Spool;
use workers::{CHUNKS_PER_JOB, Job, Staged, Workers};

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
    pub cost: Cost,
}

/// The room that an image's chunks take in the store, compressed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cost {
    /// Those that the store lacked, or held damaged.
    pub new_chunks: u64,
    pub new_bytes: u64,
    pub shared_bytes: u64,
}

#[derive(Default)]
struct Tally {
    new_chunks: AtomicU64,
    new_bytes: AtomicU64,
    shared_bytes: AtomicU64,
}

impl Tally {
    fn added(&self, bytes: usize) {
        self.new_chunks.fetch_add(1, Relaxed);
        self.new_bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn shared(&self, bytes: usize) {
        self.shared_bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn cost(&self) -> Cost {
        Cost {
            new_chunks: self.new_chunks.load(Relaxed),
            new_bytes: self.new_bytes.load(Relaxed),
            shared_bytes: self.shared_bytes.load(Relaxed),
        }
    }
}

/// Where an import's chunks wait. It vanishes when it is dropped.
trait Stage: Send + Sync {
    /// A local folder with room for an image.
    fn folder(&self) -> &Path;

    /// Called once for each distinct chunk.
    fn add(&self, digest: Digest, plain: &Chunk) -> Result<(), Error>;

    /// A chunk that was added, as it is stored.
    fn get(&self, digest: Digest) -> Result<Vec<u8>, Error>;

    /// Makes durable all that was added or installed.
    fn flush(&self) -> Result<(), Error>;

    /// Sees to it that the store holds a sound copy of a chunk that was added and flushed.
    fn install(&self, store: &Store, digest: Digest) -> Result<(), Error>;

    /// Known once every chunk is installed.
    fn cost(&self) -> Cost;
}

/// An image on its way in. Dropping it leaves nothing behind.
pub(crate) struct Ingest {
    store: Store,
    workers: Workers,
    stage: Arc<dyn Stage>,
}

impl Store {
    pub(crate) fn ingest(&self) -> Result<Ingest, Error> {
        let stage: Arc<dyn Stage> = match self.backend.folder() {
            Some(folder) => Arc::new(Links::new(folder.batch()?)),
            None => Arc::new(Spool::new(&self.spool_folder())?),
        };
        Ok(Ingest {
            store: self.clone(),
            workers: Workers::start(stage.clone())?,
            stage,
        })
    }

    /// Not `/tmp`, which is often memory.
    fn spool_folder(&self) -> PathBuf {
        let temporary = || env::var_os("TMPDIR").map_or("/var/tmp".into(), PathBuf::from);
        self.settings.cache_folder.clone().unwrap_or_else(temporary)
    }
}

impl Ingest {
    /// Blocks ascend and start on a chunk. What is skipped is a hole.
    pub fn write(&mut self, offset: u64, block: &[u8]) -> Result<(), Error> {
        let (whole, rest) = block.as_chunks::<CHUNK_BYTES>();
        let last = (!rest.is_empty()).then(|| Box::new(padded(rest)));
        let chunks = (offset / CHUNK..).zip(whole.iter().chain(last.as_deref()));
        let filled: Vec<_> = chunks.filter(|&(_, chunk)| *chunk != ZEROS).collect();
        for part in filled.chunks(CHUNKS_PER_JOB) {
            let mut job = Job {
                indexes: part.iter().map(|&(index, _)| ChunkIndex(index)).collect(),
                bytes: Vec::with_capacity(part.len() * CHUNK_BYTES),
            };
            for &(_, chunk) in part {
                job.bytes.extend_from_slice(chunk);
            }
            self.workers.submit(job)?;
        }
        Ok(())
    }

    /// A file with no name, where there is room for an image.
    pub fn scratch(&self) -> Result<File, Error> {
        tempfile::tempfile_in(self.stage.folder()).map_err(|cause| self.scratch_error(cause))
    }

    /// Words a failure to write to a scratch file.
    pub fn scratch_error(&self, cause: io::Error) -> Error {
        let path = self.stage.folder().into();
        match self.store.backend.folder() {
            Some(_) => Error::Io { path, cause },
            None => Error::Cache { path, cause },
        }
    }

    /// Stores a disk of `size` bytes, and gives it its name. `uploading` is told how many bytes of
    /// chunks are done and how many there are, if the store is remote.
    pub fn publish(
        self,
        size: u64,
        from: Provenance,
        uploading: &mut dyn FnMut(u64, u64),
    ) -> Result<Imported, ImportError> {
        from.access.check().map_err(Error::from)?;
        let (store, content) = (self.store.clone(), self.finish(size)?);
        let image = Image {
            name: from.name,
            size,
            data_bytes: content.data_bytes,
            received_bytes: from.received_bytes,
            checksums: from.checksums,
            format: from.format,
            cost: None,
            access: from.access,
            exports: Exports::default(),
            sources: from.sources,
            manifest: content.digest,
            profile: store.profile_of_twin(content.digest),
        };
        let publication = Publication {
            store: &store,
            content,
            image,
        };
        publication.run(uploading)
    }

    /// Waits until all `size` bytes are on the stage.
    pub fn finish(self, size: u64) -> Result<Content, Error> {
        let Staged { manifest, distinct } = self.workers.finish()?;
        let data_bytes = manifest.filled().len() as u64 * CHUNK;
        let manifest = manifest.encode(size);
        Ok(Content {
            stage: self.stage,
            chunks: Vec::from_iter(distinct),
            digest: Digest::of(&manifest),
            manifest,
            data_bytes,
            cost: OnceLock::new(),
        })
    }
}
