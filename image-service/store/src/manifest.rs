//! The list of an image's chunks. It is named by its own hash, so it never changes.

use std::sync::{Arc, PoisonError, Weak};

use lostwax_wire::ChunkIndex;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::chunk::Digest;
use crate::folder::Batch;
use crate::{Error, Store};

const MAGIC: [u8; 4] = *b"LWXM";
const VERSION: u32 = 1;

#[derive(FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Header {
    magic: [u8; 4],
    version: U32,
    size: U64,
}

#[derive(Clone, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Entry {
    index: U64,
    digest: Digest,
}

#[derive(Default)]
pub(crate) struct Manifest {
    /// Of the image, in bytes.
    pub size: u64,
    /// Ascending. A chunk that is not listed is a hole.
    entries: Vec<Entry>,
}

fn key(digest: Digest) -> String {
    format!("manifests/{digest}")
}

impl Manifest {
    /// `index` must be past those pushed before.
    pub fn push(&mut self, index: ChunkIndex, digest: Digest) {
        let index = index.0.into();
        self.entries.push(Entry { index, digest });
    }

    pub fn get(&self, index: ChunkIndex) -> Option<Digest> {
        let entries = &self.entries;
        let at = entries.binary_search_by_key(&index.0, |entry| entry.index.get());
        at.ok().map(|at| entries[at].digest)
    }

    /// The chunks that are not holes.
    pub fn filled(&self) -> impl ExactSizeIterator<Item = ChunkIndex> + '_ {
        self.entries.iter().map(|e| ChunkIndex(e.index.get()))
    }

    pub fn stage(&self, batch: &Batch) -> Result<Digest, Error> {
        let header = Header {
            magic: MAGIC,
            version: VERSION.into(),
            size: self.size.into(),
        };
        let bytes = [header.as_bytes(), self.entries.as_bytes()].concat();
        let digest = Digest::of(&bytes);
        batch.put(&key(digest), &bytes)?;
        Ok(digest)
    }

    fn load(store: &Store, digest: Digest) -> Result<Self, Error> {
        let key = key(digest);
        let bytes = store.backend.get(&key)?.unwrap_or_default();
        let (header, entries) = match Header::read_from_prefix(&bytes) {
            Ok(parts) if Digest::of(&bytes) == digest && parts.0.magic == MAGIC => parts,
            _ => return Err(Error::DamagedContent { key }),
        };
        let version = header.version.get();
        if version != VERSION {
            return Err(Error::Version { key, version });
        }
        let entries = <[Entry]>::ref_from_bytes(entries);
        Ok(Self {
            size: header.size.get(),
            entries: entries.map_err(|_| Error::DamagedContent { key })?.to_vec(),
        })
    }
}

impl Store {
    pub(crate) fn manifest(&self, digest: Digest) -> Result<Arc<Manifest>, Error> {
        let shared = self.manifests.lock();
        let mut shared = shared.unwrap_or_else(PoisonError::into_inner);
        if let Some(manifest) = shared.get(&digest).and_then(Weak::upgrade) {
            return Ok(manifest);
        }
        let manifest = Arc::new(Manifest::load(self, digest)?);
        shared.retain(|_, manifest| manifest.strong_count() > 0);
        shared.insert(digest, Arc::downgrade(&manifest));
        Ok(manifest)
    }
}
