//! A file that takes its name only once it is whole.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{NamedTempFile, TempPath};

pub struct Draft {
    pub file: File,
    /// Only where the file system has no nameless files, which even a kill leaves nothing of.
    name: Option<TempPath>,
    target: PathBuf,
}

impl Draft {
    /// Takes over the owner and permissions of a file at `path`, which may be private.
    pub fn new(path: &Path) -> io::Result<Self> {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(folder_of(&target), flags, Mode::from(0o666)) {
            Ok(nameless) => (nameless.into(), None),
            Err(_) => {
                let (file, name) = beside(&target, |at| File::create_new(at))?.into_parts();
                (file, Some(name))
            }
        };
        if let Ok(old) = fs::metadata(&target) {
            // Only root may give a file away.
            let _ = fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        Ok(Self { file, name, target })
    }

    pub fn publish(self) -> io::Result<()> {
        self.file.sync_all()?;
        let handle = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |at: &Path| {
            rustix::fs::linkat(CWD, &handle, CWD, at, AtFlags::SYMLINK_FOLLOW).map_err(Into::into)
        };
        let name = match self.name {
            Some(name) => name,
            None => beside(&self.target, link)?.into_temp_path(),
        };
        Ok(name.persist(&self.target)?)
    }
}

fn folder_of(target: &Path) -> &Path {
    target.parent().unwrap_or(target)
}

fn beside<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<NamedTempFile<T>> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".lostwax-").make_in(folder_of(target), make)
}
