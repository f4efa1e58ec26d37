//! Where a volume's bytes are.

use std::fmt;
use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileExt, FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;
use std::str::FromStr;

use lostwax_backend::volume::Kind;
use lostwax_backend::volume::nbd::{Address, Session};
use rustix::fs::{FallocateFlags, fallocate};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// A block device or a file.
    Path(PathBuf),
    Nbd(Address),
}

impl Target {
    /// A path is [`io::ErrorKind::ResourceBusy`] while it is mounted or a back end has it, and also
    /// while the kernel still has I/O of one that is dead: its lock lasts as long.
    pub fn open(&self) -> io::Result<(Kind, OwnedFd)> {
        match self {
            Self::Path(path) => Ok((Kind::File, open_alone(path)?.into())),
            Self::Nbd(address) => Ok(Session::open(address)?.into_volume()),
        }
    }

    pub(super) fn bytes(&self) -> io::Result<u64> {
        match self {
            Self::Path(path) => open_alone(path)?.seek(SeekFrom::End(0)),
            Self::Nbd(address) => Ok(Session::open(address)?.bytes),
        }
    }

    /// Makes all of it zeros, durably.
    pub(super) fn erase(&self) -> io::Result<()> {
        let mut file = match self {
            Self::Path(path) => open_alone(path)?,
            Self::Nbd(address) => return Session::open(address)?.erase(),
        };
        let bytes = file.seek(SeekFrom::End(0))?;
        // On a block device, Linux punches a hole only with a command that guarantees zeros.
        if fallocate(
            &file,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            0,
            bytes,
        )
        .is_err()
        {
            let zeros = vec![0; 1 << 20];
            for at in (0..bytes).step_by(zeros.len()) {
                file.write_all_at(&zeros[..zeros.len().min((bytes - at) as usize)], at)?;
            }
        }
        file.sync_all()
    }
}

fn open_alone(path: &std::path::Path) -> io::Result<File> {
    let is_device = path.metadata()?.file_type().is_block_device();
    let flags = if is_device { libc::O_EXCL } else { 0 };
    let file = File::options()
        .read(true)
        .write(true)
        .custom_flags(flags)
        .open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(std::fs::TryLockError::WouldBlock) => Err(io::ErrorKind::ResourceBusy.into()),
        Err(std::fs::TryLockError::Error(error)) => Err(error),
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            _ if text.starts_with('/') => Ok(Self::Path(text.into())),
            _ if text.contains("://") => text.parse().map(Self::Nbd),
            _ => Err("a target is an absolute path or an nbd:// address"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Nbd(address) => address.fmt(f),
        }
    }
}

impl Serialize for Target {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        crate::config::parsed(from)
    }
}
