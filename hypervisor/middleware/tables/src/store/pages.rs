//! The database's file, and how it gets more room.
//!
//! redb only ever doubles its file, and after a refusal fails until it is reopened. But it then takes
//! the file at whatever length it has. So the last steps up to the quota, or to the end of the host's
//! disk, are taken here while the database is closed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use lostwax_module::folder::is_lack_of_room;
use lostwax_module::{File, Folder};
use redb::{BackendError, Builder, Database, StorageBackend};

use crate::error::Result;

const CACHE_BYTES: usize = 128 << 20;
/// Any length that redb has chosen, and a multiple of this, is a length that it can use.
const STEP_BYTES: u64 = 256 << 10;
/// Kept on the host's disk, since a delete must write before it frees.
const RESERVE_BYTES: u64 = 4 << 20;
/// How far the database and the reserve may overdraw the quota, for pages that no entry pays for.
const SLACK_BYTES: u64 = RESERVE_BYTES + (4 << 20);

pub struct Pages {
    folder: Folder,
    shared: Arc<Shared>,
    reserve: File,
}

struct Shared {
    file: File,
    overdraft: AtomicU64,
    is_cramped: AtomicBool,
}

impl Pages {
    pub fn new(folder: &Folder, file: File, reserve: File) -> Self {
        let shared = Arc::new(Shared {
            file,
            overdraft: SLACK_BYTES.into(),
            is_cramped: false.into(),
        });
        Self {
            folder: folder.clone(),
            shared,
            reserve,
        }
    }

    pub fn length(&self) -> u64 {
        self.shared.file.length()
    }

    pub fn open(&self, checks_all: bool) -> Result<Database> {
        self.shared.is_cramped.store(false, Relaxed);
        Ok(Builder::new()
            .set_cache_size(CACHE_BYTES)
            .set_check_integrity_on_open(checks_all)
            .create_with_backend(Backend(self.shared.clone()))?)
    }

    /// Whether the database has been refused room since it was opened.
    pub fn is_cramped(&self) -> bool {
        self.shared.is_cramped.load(Relaxed)
    }

    /// The journal has a bound of its own, and must not take the tables' room.
    pub fn allow_for_journal(&self, bytes: u64) {
        self.shared.overdraft.store(SLACK_BYTES + bytes, Relaxed);
    }

    /// Whether it is there, or could be made again.
    pub fn has_reserve(&self) -> bool {
        self.reserve.length() > 0 || self.reserve.resize(RESERVE_BYTES, u64::MAX).is_ok()
    }

    /// Lengthens the closed database's file, by more in each round, and says whether it could.
    ///
    /// A commit that frees may have to copy every page before it frees any. For that, `used` is how
    /// much it may take beyond the quota, and it may have the reserve.
    pub fn stretch(&self, round: u32, used: Option<u64>) -> Result<bool> {
        let quota = self.folder.quota();
        // After a quota has been lowered, the files are beyond it already.
        let more = used.map_or(0, |used| used.saturating_sub(quota) + used);
        let overdraft = self.shared.overdraft.load(Relaxed).saturating_add(more);
        let wish = (self.length() / 8).max(4 * STEP_BYTES) << round.min(8);
        if self.grow(wish.min(self.folder.room(overdraft)))? {
            return Ok(true);
        }
        if used.is_none() || self.reserve.length() == 0 {
            return Ok(false);
        }
        self.reserve.resize(0, 0)?;
        // Only a synced file system hands the blocks out again.
        self.reserve.sync()?;
        self.grow(RESERVE_BYTES.min(self.folder.room(overdraft)))
    }

    /// By so much, or as much of it as the host's disk has.
    fn grow(&self, bytes: u64) -> Result<bool> {
        let file = &self.shared.file;
        let mut steps = bytes / STEP_BYTES;
        while steps > 0 {
            match file.resize(file.length() + steps * STEP_BYTES, u64::MAX) {
                Err(error) if is_lack_of_room(&error) => steps /= 2,
                resized => return Ok(resized.and_then(|()| file.sync()).map(|()| true)?),
            }
        }
        Ok(false)
    }
}

struct Backend(Arc<Shared>);

impl Backend {
    fn note(&self, result: io::Result<()>) -> Result<(), BackendError> {
        if result.as_ref().is_err_and(is_lack_of_room) {
            self.0.is_cramped.store(true, Relaxed);
        }
        Ok(result?)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.file.length())
    }

    fn read(&self, offset: u64, into: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.file.read_at(offset, into)?)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), BackendError> {
        self.note(self.0.file.write_at(offset, bytes))
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        self.note(self.0.file.resize(length, self.0.overdraft.load(Relaxed)))
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.file.sync()?)
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backend").finish_non_exhaustive()
    }
}
