//! Reading chunks: from memory, else from the local disk's cache, else from the store.
//!
//! Only chunks are cached, which never change. Records never are.

mod disk;
mod memory;
mod suspects;

use std::ops::Deref;
use std::sync::Arc;

use lostwax_wire::{Blob, CHUNK_BYTES, Encoding};
use metrics::{Counter, counter, describe_counter};

use crate::chunk::{self, Chunk, Sound, ZEROS};
use crate::{Digest, Error, Settings, Store};
use disk::DiskCache;
use memory::{Form, MemoryCache};
use suspects::Suspects;

/// A chunk's plain bytes, which have been checked. Clones are cheap.
#[derive(Clone)]
pub struct Plain(Arc<Blob>);

impl Deref for Plain {
    type Target = [u8; CHUNK_BYTES];

    fn deref(&self) -> &Chunk {
        self.0.bytes.first_chunk().expect("it is a raw chunk")
    }
}

impl AsRef<[u8]> for Plain {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

pub(crate) struct Caches {
    memory: MemoryCache,
    disk: Option<DiskCache>,
    pub suspects: Suspects,
    disk_reads: Counter,
    disk_errors: Counter,
    store_reads: Counter,
    damaged: Counter,
}

impl Caches {
    pub fn new(settings: &Settings) -> Result<Self, Error> {
        const READS: &str = "lostwax_store_chunk_reads_total";
        const DAMAGED: &str = "lostwax_store_damaged_reads_total";
        const DISK_ERRORS: &str = "lostwax_store_cache_errors_total";
        describe_counter!(
            READS,
            "Chunks that were not in memory, by where they came from"
        );
        describe_counter!(
            DAMAGED,
            "Reads of a chunk that is missing or damaged in the store"
        );
        describe_counter!(
            DISK_ERRORS,
            "Bad copies in the disk cache, and failed writes to it"
        );
        let disk = match &settings.cache_folder {
            Some(folder) => {
                DiskCache::open(folder, settings.cache_bytes).map_err(Error::in_cache)?
            }
            None => None,
        };
        Ok(Self {
            memory: MemoryCache::new(settings.memory_cache_bytes),
            disk,
            suspects: Suspects::default(),
            disk_reads: counter!(READS, "from" => "cache"),
            disk_errors: counter!(DISK_ERRORS),
            store_reads: counter!(READS, "from" => "store"),
            damaged: counter!(DAMAGED),
        })
    }
}

impl Store {
    /// A chunk as it is stored and sent.
    pub(crate) fn blob(&self, digest: Digest) -> Result<Arc<Blob>, Error> {
        let load = || self.load(digest).map(Sound::into_stored);
        self.caches.memory.get_or_load(digest, Form::Stored, load)
    }

    pub(crate) fn cached_blob(&self, digest: Digest) -> Option<Arc<Blob>> {
        self.caches.memory.get(digest, Form::Stored)
    }

    pub(crate) fn plain(&self, digest: Digest) -> Result<Plain, Error> {
        let stored = match self.cached_blob(digest) {
            Some(blob) if blob.encoding == Encoding::Raw => return Ok(Plain(blob)),
            other => other,
        };
        let load = || {
            let bytes = match stored {
                Some(blob) => {
                    let mut plain = ZEROS;
                    blob.decode(&mut plain).expect("it was checked");
                    plain.to_vec()
                }
                None => self.load(digest)?.into_plain(),
            };
            let encoding = Encoding::Raw;
            Ok(Blob { encoding, bytes })
        };
        let memory = &self.caches.memory;
        memory.get_or_load(digest, Form::Plain, load).map(Plain)
    }

    fn load(&self, digest: Digest) -> Result<Sound, Error> {
        let caches = &self.caches;
        if let Some(copy) = caches.disk.as_ref().and_then(|disk| disk.get(digest)) {
            if let Some(sound) = chunk::check(digest, copy) {
                caches.disk_reads.increment(1);
                return Ok(sound);
            }
            caches.disk_errors.increment(1);
        }
        let read = caches.suspects.note(digest, self.chunk(digest));
        let sound = read.inspect_err(|error| {
            if let Error::DamagedContent { .. } = error {
                caches.damaged.increment(1);
            }
        })?;
        caches.store_reads.increment(1);
        if let Some(disk) = &caches.disk
            && disk.put(digest, sound.stored()).is_err()
        {
            caches.disk_errors.increment(1);
        }
        Ok(sound)
    }
}
