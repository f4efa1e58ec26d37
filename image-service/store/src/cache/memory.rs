//! Checked chunks in memory, shared by all the readers of a store.

use std::sync::Arc;

use lostwax_wire::{Blob, CHUNK_BYTES};
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::{Digest, Error};

/// What an entry takes beside its bytes: its key, its place in the tables and two allocations.
const OVERHEAD_BYTES: u64 = 256;

/// Nodes want chunks as they are stored and exports want them plain, and neither pays for the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    Stored,
    Plain,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<(Digest, Form), Arc<Blob>> for Bytes {
    fn weight(&self, _: &(Digest, Form), blob: &Arc<Blob>) -> u64 {
        blob.bytes.capacity() as u64 + OVERHEAD_BYTES
    }
}

/// Its policy resists scans, so a background copy does not push out what every boot reads.
pub(crate) struct MemoryCache(Cache<(Digest, Form), Arc<Blob>, Bytes>);

impl MemoryCache {
    pub fn new(bytes: u64) -> Self {
        let entries = (bytes / (CHUNK_BYTES as u64 / 2)).min(1 << 20);
        Self(Cache::with_weighter(entries as usize, bytes, Bytes))
    }

    pub fn get(&self, digest: Digest, form: Form) -> Option<Arc<Blob>> {
        self.0.get(&(digest, form))
    }

    /// Of the threads that miss the same chunk, one loads it and the others wait.
    pub fn get_or_load(
        &self,
        digest: Digest,
        form: Form,
        load: impl FnOnce() -> Result<Blob, Error>,
    ) -> Result<Arc<Blob>, Error> {
        self.0
            .get_or_insert_with(&(digest, form), || load().map(Arc::new))
    }
}
