//! The list of an image's chunks. It is named by its own hash, so it never changes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use lostwax_wire::ChunkIndex;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::chunk::Digest;
use crate::{Error, Store};

pub(crate) const PREFIX: &str = "manifests";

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

pub(crate) fn key(digest: Digest) -> String {
    format!("{PREFIX}/{digest}")
}

impl Manifest {
    /// In any order, until it is encoded.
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

    /// With repeats.
    pub fn digests(&self) -> impl Iterator<Item = Digest> + '_ {
        self.entries.iter().map(|entry| entry.digest)
    }

    /// The object's bytes, for a disk of this size.
    pub fn encode(mut self, size: u64) -> Vec<u8> {
        self.entries.sort_unstable_by_key(|entry| entry.index.get());
        let header = Header {
            magic: MAGIC,
            version: VERSION.into(),
            size: size.into(),
        };
        [header.as_bytes(), self.entries.as_bytes()].concat()
    }

    /// Reads past all caches.
    pub fn load(store: &Store, digest: Digest) -> Result<Self, Error> {
        let key = key(digest);
        let bytes = store.content(&key)?.unwrap_or_default();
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

/// The manifests that are in use, so that all the views of one image share one. Each has a lock of
/// its own, which is held while it is loaded.
#[derive(Default)]
pub(crate) struct Manifests(Mutex<HashMap<Digest, Arc<Mutex<Weak<Manifest>>>>>);

impl Store {
    pub(crate) fn manifest(&self, digest: Digest) -> Result<Arc<Manifest>, Error> {
        let mut all = self
            .manifests
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let is_unused = |slot: &Mutex<Weak<_>>| slot.lock().is_ok_and(|it| it.strong_count() == 0);
        all.retain(|_, slot| Arc::strong_count(slot) > 1 || !is_unused(slot));
        let slot = all.entry(digest).or_default().clone();
        drop(all);

        let mut shared = slot.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(manifest) = shared.upgrade() {
            return Ok(manifest);
        }
        let loaded = Manifest::load(self, digest);
        let manifest = Arc::new(self.caches.suspects.note(digest, loaded)?);
        *shared = Arc::downgrade(&manifest);
        Ok(manifest)
    }
}
