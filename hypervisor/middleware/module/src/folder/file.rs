//! A file that grows only when told to, so that a write never finds the quota or the disk full.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;
use rustix::io::Errno;

use super::gauge::Runs;
use super::{Act, Folder, SCRATCH};

/// Whether it is for the quota, or for the host's disk.
pub fn is_lack_of_room(error: &io::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), QuotaExceeded | StorageFull | FileTooLarge)
}

pub struct File {
    folder: Folder,
    /// A scratch file has none.
    name: Option<String>,
    file: fs::File,
    length: AtomicU64,
    unsynced: Mutex<Runs>,
}

impl File {
    fn new(folder: Folder, name: Option<String>, file: fs::File, length: u64) -> Self {
        Self {
            folder,
            name,
            file,
            length: length.into(),
            unsynced: Mutex::default(),
        }
    }

    pub(super) fn named(folder: Folder, name: &str, fd: OwnedFd) -> io::Result<Self> {
        let file = fs::File::from(fd);
        let length = file.metadata()?.len();
        Ok(Self::new(folder, Some(name.into()), file, length))
    }

    pub(super) fn scratch(folder: Folder, fd: OwnedFd, length: u64, most: u64) -> io::Result<Self> {
        let file = Self::new(folder, None, fd.into(), 0);
        file.resize_within(length, most).map(|()| file)
    }

    pub fn length(&self) -> u64 {
        self.length.load(Relaxed)
    }

    /// The folder's named files together may then pass the quota by `overdraft`: a module needs some
    /// for its own records, and to delete from a full store. One thread at a time resizes a file.
    pub fn resize(&self, length: u64, overdraft: u64) -> io::Result<()> {
        self.resize_within(length, self.folder.quota().saturating_add(overdraft))
    }

    fn resize_within(&self, length: u64, most: u64) -> io::Result<()> {
        let before = self.length();
        if length > before {
            let more = length - before;
            let add = |total: u64| total.checked_add(more).filter(|&sum| sum <= most);
            let booked = self.total().fetch_update(Relaxed, Relaxed, add);
            booked.map_err(|_| ErrorKind::QuotaExceeded)?;
            self.allocate(before, length).inspect_err(|_| {
                self.total().fetch_sub(more, Relaxed);
            })?;
        } else {
            self.announce(Act::Resize(length))?;
            self.file.set_len(length)?;
            self.total().fetch_sub(before - length, Relaxed);
        }
        self.length.store(length, Relaxed);
        Ok(())
    }

    fn allocate(&self, from: u64, to: u64) -> io::Result<()> {
        // A `fallocate` that fails takes all there is first, if only for a moment.
        let disk = rustix::fs::fstatvfs(&self.file)?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < to - from {
            return Err(ErrorKind::StorageFull.into());
        }
        self.announce(Act::Resize(to))?;
        // The length changes in one step, so that a kill leaves the old one or the new.
        let allocate =
            || rustix::fs::fallocate(&self.file, FallocateFlags::KEEP_SIZE, from, to - from);
        match rustix::io::retry_on_intr(allocate) {
            Ok(()) | Err(Errno::OPNOTSUPP) => self.file.set_len(to),
            Err(error) => self.file.set_len(from).and(Err(error.into())),
        }
    }

    pub fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.folder.0.gauge.spend(1, into.len() as u64);
        self.file.read_exact_at(into, offset)
    }

    /// Within its length.
    pub fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let end = offset.saturating_add(bytes.len() as u64);
        if end > self.length() {
            let text = "a write goes past the end of its file";
            return Err(io::Error::new(ErrorKind::InvalidInput, text));
        }
        let operations = self.unsynced.lock().add(offset..end);
        self.folder.0.gauge.spend(operations, bytes.len() as u64);
        self.announce(Act::Write { offset, bytes })?;
        self.file.write_all_at(bytes, offset)
    }

    /// After a failure, nobody knows which writes have reached the disk.
    pub fn sync(&self) -> io::Result<()> {
        let operations = self.unsynced.lock().take();
        self.folder.0.gauge.spend(operations.max(1), 0);
        self.announce(Act::Sync)?;
        self.file.sync_data()
    }

    fn total(&self) -> &AtomicU64 {
        match self.name {
            Some(_) => &self.folder.0.kept,
            None => &self.folder.0.scratch,
        }
    }

    fn announce(&self, act: Act<'_>) -> io::Result<()> {
        let name = self.name.as_deref().unwrap_or(SCRATCH);
        let witness = self.folder.0.witness.as_ref();
        witness.map_or(Ok(()), |witness| witness(name, act))
    }
}

impl Drop for File {
    fn drop(&mut self) {
        if self.name.is_none() {
            self.total().fetch_sub(self.length(), Relaxed);
        }
    }
}
