//! The threads that hash, compress and stage an import's chunks.

use std::collections::HashSet;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::{io, mem};

use lostwax_wire::ChunkIndex;

use super::Stage;
use crate::manifest::Manifest;
use crate::parallel::local_threads;
use crate::{Digest, Error};

/// Enough that handing a job over costs next to nothing.
pub(super) const CHUNKS_PER_JOB: usize = 16;

pub(super) struct Job {
    pub indexes: Vec<ChunkIndex>,
    /// Those chunks, one after the other.
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Staged {
    pub manifest: Manifest,
    pub distinct: HashSet<Digest>,
}

struct Shared {
    stage: Arc<dyn Stage>,
    jobs: Mutex<Receiver<Job>>,
    staged: Mutex<Staged>,
    failure: Mutex<Option<Error>>,
}

pub(super) struct Workers {
    shared: Arc<Shared>,
    jobs: Option<SyncSender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workers {
    pub fn start(stage: Arc<dyn Stage>) -> Result<Self, Error> {
        let count = local_threads();
        let (jobs, queue) = mpsc::sync_channel(2 * count);
        let shared = Shared {
            stage,
            jobs: Mutex::new(queue),
            staged: Mutex::default(),
            failure: Mutex::default(),
        };
        let mut workers = Self {
            shared: Arc::new(shared),
            jobs: Some(jobs),
            threads: Vec::new(),
        };
        for _ in 0..count {
            let shared = workers.shared.clone();
            let thread = thread::Builder::new().name("ingest".into());
            let thread = thread.spawn(move || shared.work());
            workers.threads.push(thread.map_err(Error::Thread)?);
        }
        Ok(workers)
    }

    /// Waits while the workers are behind. Fails if an earlier job has.
    pub fn submit(&self, job: Job) -> Result<(), Error> {
        self.shared.ensure_sound()?;
        let jobs = self.jobs.as_ref().expect("they are running");
        jobs.send(job).expect("the queue is ours");
        Ok(())
    }

    pub fn finish(mut self) -> Result<Staged, Error> {
        self.jobs = None;
        for thread in self.threads.drain(..) {
            thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        }
        self.shared.ensure_sound()?;
        Ok(mem::take(&mut lock(&self.shared.staged)))
    }
}

/// The stage is gone by the time that a refused import returns.
impl Drop for Workers {
    fn drop(&mut self) {
        self.jobs = None;
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
    }
}

impl Shared {
    /// A failure is told once with its cause, and after that without.
    fn ensure_sound(&self) -> Result<(), Error> {
        let Some(failure) = &mut *lock(&self.failure) else {
            return Ok(());
        };
        let path = self.stage.folder().into();
        let cause = io::Error::other("an earlier write failed");
        Err(mem::replace(failure, Error::Io { path, cause }))
    }

    fn work(&self) {
        let next = || lock(&self.jobs).recv();
        while let Ok(job) = next() {
            if let Err(error) = self.run(&job) {
                lock(&self.failure).get_or_insert(error);
            }
        }
    }

    fn run(&self, job: &Job) -> Result<(), Error> {
        for (&index, plain) in job.indexes.iter().zip(job.bytes.as_chunks().0) {
            let digest = Digest::of(plain);
            let mut staged = lock(&self.staged);
            staged.manifest.push(index, digest);
            if staged.distinct.insert(digest) {
                drop(staged);
                self.stage.add(digest, plain)?;
            }
        }
        Ok(())
    }
}
