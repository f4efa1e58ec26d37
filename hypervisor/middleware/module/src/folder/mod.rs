//! A module's storage: files that keep to the quota and the I/O limits, and are metered.

mod file;
mod gauge;

use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::{AtFlags, Dir, FileType, FlockOperation, Mode, OFlags, Stat};
use rustix::io::Errno;

use crate::protocol::{Flow, Limits};
pub use file::{File, is_lack_of_room};
use gauge::Gauge;

// Names that a module leaves to us.
const LOCK: &str = "lock";
const CRASHED: &str = "crashed";
const SCRATCH: &str = "scratch";

/// What is about to be done to a file.
#[derive(Debug, Clone, Copy)]
pub enum Act<'a> {
    Write { offset: u64, bytes: &'a [u8] },
    Resize(u64),
    Sync,
}

/// Hears of each act with the file's name, and may fail it. It lets a module's tests fill the disk,
/// or work out what a power cut could have left.
pub type Witness = Box<dyn Fn(&str, Act<'_>) -> io::Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Folder(Arc<Shared>);

struct Shared {
    fd: OwnedFd,
    lock: Mutex<Option<OwnedFd>>,
    quota: AtomicU64,
    /// The lengths of the named files together, and of the scratch files.
    kept: AtomicU64,
    scratch: AtomicU64,
    /// Held while a scratch file has its name.
    naming: Mutex<()>,
    gauge: Gauge,
    witness: Option<Witness>,
}

impl Folder {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self::new(open_folder(path)?, None))
    }

    pub fn witnessed(path: &Path, witness: Witness) -> io::Result<Self> {
        Ok(Self::new(open_folder(path)?, Some(witness)))
    }

    fn new(fd: OwnedFd, witness: Option<Witness>) -> Self {
        Self(Arc::new(Shared {
            fd,
            lock: Mutex::default(),
            quota: AtomicU64::new(0),
            kept: AtomicU64::new(0),
            scratch: AtomicU64::new(0),
            naming: Mutex::default(),
            gauge: Gauge::default(),
            witness,
        }))
    }

    /// Keeps every other process out for as long as we live, and takes stock. It comes before any
    /// other use, and [`crate::main`] sees to that.
    pub fn lock(&self) -> io::Result<()> {
        let mut lock = self.0.lock.lock();
        if lock.is_none() {
            // NFS passes on the lock of a file that is open for writing, but not that of a folder.
            let file = self.open_fd(LOCK, OFlags::CREATE)?;
            match rustix::fs::flock(&file, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK) => {
                    let text = "another module has the folder open; end that one first";
                    return Err(io::Error::new(ErrorKind::ResourceBusy, text));
                }
                locked => locked?,
            }
            let files = self.files()?;
            let lengths = files.iter().map(|(_, it)| it.st_size.cast_unsigned());
            self.0.kept.store(lengths.sum(), Relaxed);
            *lock = Some(file);
        }
        Ok(())
    }

    pub fn quota(&self) -> u64 {
        self.0.quota.load(Relaxed)
    }

    pub fn set_quota(&self, bytes: u64) {
        self.0.quota.store(bytes, Relaxed);
    }

    pub fn set_limits(&self, limits: Limits) {
        self.0.gauge.set(limits);
    }

    pub fn flow(&self) -> Flow {
        self.0.gauge.flow()
    }

    /// The lengths of its named files together.
    pub fn bytes(&self) -> u64 {
        self.0.kept.load(Relaxed)
    }

    /// How much more the named files may grow, if they may overdraw the quota by so much.
    pub fn room(&self, overdraft: u64) -> u64 {
        let most = self.quota().saturating_add(overdraft);
        most.saturating_sub(self.bytes())
    }

    /// A file must not be open twice.
    pub fn open(&self, name: &str) -> io::Result<Option<File>> {
        match self.open_fd(name, OFlags::empty()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            fd => File::named(self.clone(), name, fd?).map(Some),
        }
    }

    /// Makes it, empty and durably, if it is missing.
    pub fn open_or_create(&self, name: &str) -> io::Result<File> {
        if let Some(file) = self.open(name)? {
            return Ok(file);
        }
        let fd = self.open_fd(name, OFlags::CREATE)?;
        rustix::fs::fsync(self)?;
        File::named(self.clone(), name, fd)
    }

    /// Durably, to a name that is free.
    pub fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        rustix::fs::renameat(self, from, self, to)?;
        Ok(rustix::fs::fsync(self)?)
    }

    /// A file of that length that goes when it is closed. All such files together keep to `most`.
    pub fn scratch(&self, length: u64, most: u64) -> io::Result<File> {
        // It costs the host's disk its blocks and its name, also if nothing is ever written to it.
        self.0.gauge.spend(1, 0);
        let naming = self.0.naming.lock();
        // NFS has no O_TMPFILE.
        let fd = self.open_fd(SCRATCH, OFlags::CREATE)?;
        rustix::fs::unlinkat(self, SCRATCH, AtFlags::empty())?;
        drop(naming);
        File::scratch(self.clone(), fd, length, most)
    }

    /// Whether the last process ended with a panic or an error, which damaged data may have caused.
    pub fn has_crashed(&self) -> bool {
        rustix::fs::statat(self, CRASHED, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    pub(crate) fn note_crash(&self) {
        let _if_the_disk_lets_us = self.open_fd(CRASHED, OFlags::CREATE);
    }

    pub(crate) fn forget_crash(&self) {
        let _if_there_was_one = rustix::fs::unlinkat(self, CRASHED, AtFlags::empty());
    }

    /// Its regular files.
    pub(crate) fn files(&self) -> io::Result<Vec<(CString, Stat)>> {
        let mut files = Vec::new();
        for entry in Dir::read_from(self)? {
            let name = entry?.file_name().to_owned();
            match rustix::fs::statat(self, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(it) if FileType::from_raw_mode(it.st_mode).is_file() => files.push((name, it)),
                // A predecessor may still be at work.
                Ok(_) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(files)
    }

    fn open_fd(&self, name: &str, flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        rustix::fs::openat(self, name, flags, Mode::RUSR | Mode::WUSR).map_err(|error| {
            let text = format!("cannot open the file `{name}`: {error}");
            io::Error::new(error.kind(), text)
        })
    }
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::empty())?)
}

impl From<OwnedFd> for Folder {
    fn from(fd: OwnedFd) -> Self {
        Self::new(fd, None)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.fd.as_fd()
    }
}
