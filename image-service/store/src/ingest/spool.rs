//! The stage of an import into S3: all its chunks in one local file, which has no name.
//!
//! Nothing is uploaded before the image has passed every check.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::{Stage, Tally};
use crate::backend::At;
use crate::chunk::{self, Chunk};
use crate::{Cost, Digest, Error, S3Error, S3Fault, Store};

/// An upload that gives up loses the whole download, so it is this much more patient than others.
const PATIENCE_FACTOR: u32 = 10;

#[derive(Default)]
struct Index {
    places: HashMap<Digest, Range<u64>>,
    end: u64,
}

pub(super) struct Spool {
    folder: PathBuf,
    file: File,
    index: Mutex<Index>,
    tally: Tally,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self, Error> {
        let file = tempfile::tempfile_in(folder).at(folder);
        Ok(Self {
            folder: folder.into(),
            file: file.map_err(Error::in_cache)?,
            index: Mutex::default(),
            tally: Tally::default(),
        })
    }

    fn index(&self) -> MutexGuard<'_, Index> {
        self.index.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn upload(&self, store: &Store, digest: Digest) -> Result<(), Error> {
        let (key, ours) = (chunk::key(digest), self.get(digest)?);
        // Only its bytes tell that a chunk is sound. One that cannot be read is replaced as well.
        if let Ok(Some(known)) = store.backend.get(&key)
            && (known == ours || chunk::decode(digest, known).is_some())
        {
            self.tally.shared(ours.len());
            return Ok(());
        }
        store.backend.put(&key, &ours)?;
        self.tally.added(ours.len());
        Ok(())
    }
}

impl Stage for Spool {
    fn folder(&self) -> &Path {
        &self.folder
    }

    fn add(&self, digest: Digest, plain: &Chunk) -> Result<(), Error> {
        let stored = chunk::encode(plain);
        let mut index = self.index();
        let place = index.end..index.end + stored.len() as u64;
        index.end = place.end;
        index.places.insert(digest, place.clone());
        drop(index);
        let written = self.file.write_all_at(&stored, place.start);
        written.at(&self.folder).map_err(Error::in_cache)
    }

    fn get(&self, digest: Digest) -> Result<Vec<u8>, Error> {
        let place = self.index().places[&digest].clone();
        let mut stored = vec![0; (place.end - place.start) as usize];
        let read = self.file.read_exact_at(&mut stored, place.start);
        read.at(&self.folder).map_err(Error::in_cache)?;
        Ok(stored)
    }

    fn flush(&self) -> Result<(), Error> {
        Ok(())
    }

    fn install(&self, store: &Store, digest: Digest) -> Result<(), Error> {
        let start = Instant::now();
        loop {
            match self.upload(store, digest) {
                Err(Error::S3(S3Error::Request {
                    fault: S3Fault::Unreachable(_) | S3Fault::Failing(_),
                    ..
                })) if start.elapsed() < store.settings.patience * PATIENCE_FACTOR => {}
                ended => return ended,
            }
        }
    }

    fn cost(&self) -> Cost {
        self.tally.cost()
    }
}
