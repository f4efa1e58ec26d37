//! The store: a redb database, and a journal of the commits since its last checkpoint.
//!
//! A commit is applied to the database in memory, appended to the journal with one sync, and only
//! then shown to readers. A checkpoint makes the database durable together with its allocator's state,
//! and empties the journal. So a start after a kill replays a bounded journal, whatever the size of
//! the tables.

mod edit;
mod entry;
mod files;
mod journal;
mod lanes;
mod pages;
mod schema;
mod view;
mod writer;

use std::mem;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use lostwax_module::{Budget, Folder};
use parking_lot::{Condvar, Mutex, MutexGuard, RwLock};
use redb::{Database, ReadableDatabase};

use crate::body::Body;
use crate::error::{Error, Result};
use crate::protocol::Refusal;
pub use entry::Entry;
pub use files::FORMAT_VERSION;
pub use view::{SpaceView, View};
use writer::Writer;

pub type Outcome = Result<(), Refusal>;

/// A read from the cache meets no I/O limit, so a guest could else keep a host's CPU busy with each
/// of its connections.
const MOST_READERS: usize = 8;

/// Empty while the writer reopens it, and for good after a failure.
type Slot = Arc<RwLock<Option<Database>>>;

pub struct Store {
    database: Slot,
    readers: Arc<Budget>,
    writer: Mutex<Writer>,
    queue: Mutex<Queue>,
    written: Condvar,
    /// Whichever thread is first to end the process gives this cause.
    failure: OnceLock<String>,
    // Copies of the writer's, for those who must not wait for it.
    used: AtomicU64,
    claim: Mutex<Option<u64>>,
}

/// Commits that come while one group is being written form the next, which one of them leads.
#[derive(Default)]
struct Queue {
    bodies: Vec<Body>,
    /// Empty if the group has failed.
    outcomes: Arc<OnceLock<Vec<Outcome>>>,
    has_leader: bool,
}

impl Store {
    pub fn open(folder: &Folder) -> Result<Self> {
        let database = Slot::default();
        let writer = Writer::open(folder, database.clone())?;
        Ok(Self {
            database,
            readers: Budget::new(MOST_READERS),
            used: writer.state().used.into(),
            claim: writer.state().claim.into(),
            writer: writer.into(),
            queue: Mutex::default(),
            written: Condvar::new(),
            failure: OnceLock::new(),
        })
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn claim(&self) -> Option<u64> {
        *self.claim.lock()
    }

    pub fn read<T>(&self, mut read: impl FnMut(&View) -> Result<T>) -> Result<T> {
        let _turn = self.readers.lease(1);
        let mut attempt = || {
            let database = self.database.read();
            read(&View(database.as_ref().ok_or(Error::Closed)?.begin_read()?))
        };
        // When a commit runs out of room, redb fails every reader until the writer has reopened it.
        match attempt() {
            Err(Error::Closed) => {
                let _idle = self.writer.lock();
                attempt().map_err(|error| self.first_cause(error))
            }
            answer => answer,
        }
    }

    /// No commit may be under way.
    pub fn take_claim(&self, claim: u64) -> Result<Outcome> {
        let mut writer = self.writer.lock();
        let outcome = writer
            .take_claim(claim)
            .map_err(|it| self.first_cause(it))?;
        *self.claim.lock() = writer.state().claim;
        Ok(outcome)
    }

    pub fn commit(&self, body: Body) -> Result<Outcome> {
        let mut queue = self.queue.lock();
        let (index, outcomes) = (queue.bodies.len(), queue.outcomes.clone());
        queue.bodies.push(body);
        self.written
            .wait_while(&mut queue, |it| it.has_leader && outcomes.get().is_none());
        if let Some(outcomes) = outcomes.get() {
            let outcome = outcomes.get(index).copied();
            return outcome.ok_or_else(|| self.first_cause(Error::Closed));
        }
        let group = mem::take(&mut *queue).bodies;
        queue.has_leader = true;
        let written = MutexGuard::unlocked(&mut queue, move || {
            let mut writer = self.writer.lock();
            let written = writer.write(&group).map_err(|it| self.first_cause(it));
            self.used.store(writer.state().used, Relaxed);
            written
        });
        outcomes.get_or_init(|| written.as_ref().cloned().unwrap_or_default());
        queue.has_leader = false;
        self.written.notify_all();
        Ok(written?[index])
    }

    fn first_cause(&self, error: Error) -> Error {
        Error::Earlier(self.failure.get_or_init(|| error.to_string()).clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn only_so_many_read_at_once() {
        let root = tempfile::tempdir().unwrap();
        let store = Store::open(&Folder::at(root.path()).unwrap()).unwrap();
        let all = Barrier::new(MOST_READERS + 1);
        let linger = |_: &View| {
            all.wait();
            all.wait();
            Ok(())
        };
        let has_room = thread::scope(|scope| {
            for _ in 0..MOST_READERS {
                scope.spawn(|| store.read(linger).unwrap());
            }
            all.wait();
            let has_room = store.readers.try_lease(1).is_some();
            all.wait();
            has_room
        });
        assert!(!has_room);
        assert!(store.readers.try_lease(MOST_READERS).is_some());
    }
}
