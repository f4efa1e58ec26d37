//! Where a command writes: a file that takes its name only once it is whole, or a stream.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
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
        let draft = Self::with_mode(path, 0o666)?;
        if let Ok(old) = fs::metadata(&draft.target) {
            // Only root may give a file away.
            let _ = fchown(&draft.file, Some(old.uid()), Some(old.gid()));
            draft.file.set_permissions(old.permissions())?;
        }
        Ok(draft)
    }

    /// For this user alone, whatever is at `path` and whatever the umask.
    pub fn private(path: &Path) -> io::Result<Self> {
        let draft = Self::with_mode(path, 0o600)?;
        draft.file.set_permissions(Permissions::from_mode(0o600))?;
        Ok(draft)
    }

    fn with_mode(path: &Path, mode: u32) -> io::Result<Self> {
        let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let (file, name) = match rustix::fs::open(folder_of(&target), flags, Mode::from(mode)) {
            Ok(nameless) => (nameless.into(), None),
            Err(_) => {
                let create = |at: &Path| {
                    File::options()
                        .write(true)
                        .create_new(true)
                        .mode(mode)
                        .open(at)
                };
                let (file, name) = beside(&target, create)?.into_parts();
                (file, Some(name))
            }
        };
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
        name.persist(&self.target)?;
        // A folder that may be written and not read cannot be flushed.
        File::open(folder_of(&self.target)).map_or(Ok(()), |folder| folder.sync_all())
    }
}

/// Opens what must be written to and not replaced: standard output, a pipe or a device.
pub fn stream_at(path: &Path) -> io::Result<Option<File>> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    if path == Path::new("-") {
        return Ok(Some(stdout));
    }
    let Ok(target) = fs::metadata(path) else {
        return Ok(None);
    };
    let own = stdout.metadata()?;
    if (own.dev(), own.ino()) == (target.dev(), target.ino()) {
        return Ok(Some(stdout));
    }
    if target.is_file() {
        return Ok(None);
    }
    let mut flags = OFlags::WRONLY | OFlags::CLOEXEC;
    // So Linux refuses a device that is mounted.
    flags.set(OFlags::EXCL, target.file_type().is_block_device());
    Ok(Some(rustix::fs::open(path, flags, Mode::empty())?.into()))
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
