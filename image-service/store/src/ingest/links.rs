//! The stage of an import into a folder: new chunks as files, and known ones as hard links.

use std::path::Path;

use super::{Stage, Tally};
use crate::backend::Batch;
use crate::chunk::{self, Chunk};
use crate::{Cost, Digest, Error, Store};

pub(super) struct Links {
    batch: Batch,
    tally: Tally,
}

impl Links {
    pub fn new(batch: Batch) -> Self {
        let tally = Tally::default();
        Self { batch, tally }
    }
}

impl Stage for Links {
    fn folder(&self) -> &Path {
        self.batch.path()
    }

    fn add(&self, digest: Digest, plain: &Chunk) -> Result<(), Error> {
        let key = chunk::key(digest);
        let known = self.batch.adopt(&key).unwrap_or_default();
        let known_bytes = known.len();
        if chunk::decode(digest, known).is_some() {
            self.tally.shared(known_bytes);
            return Ok(());
        }
        let stored = chunk::encode(plain);
        self.tally.added(stored.len());
        self.batch.put(&key, &stored)
    }

    fn get(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        self.batch.get(&chunk::key(digest))
    }

    fn flush(&self) -> Result<(), Error> {
        self.batch.flush()
    }

    fn install(&self, _: &Store, digest: Digest) -> Result<(), Error> {
        self.batch.install(&chunk::key(digest))
    }

    fn cost(&self) -> Cost {
        self.tally.cost()
    }
}
