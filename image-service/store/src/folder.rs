//! Objects in a local folder. No other module knows where the store's bytes live.
//!
//! A key is a relative path. Objects appear whole or not at all, and only their owner can read them.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Error;

const STAGING: &str = "staging";
const BATCH_PREFIX: &str = "lostwax-batch-";

pub(crate) struct Folder {
    root: PathBuf,
}

impl Folder {
    pub fn open(root: &Path) -> Result<Self, Error> {
        refuse_url(root)?;
        match fs::read_dir(root) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::NoStore(root.into())),
            other => other.at(root).map(|_| Self { root: root.into() }),
        }
    }

    pub fn create(root: &Path) -> Result<Self, Error> {
        refuse_url(root)?;
        make_directory(root)?;
        Self::open(root)
    }

    /// Clears what killed imports left behind.
    pub fn sweep(&self) -> Result<(), Error> {
        let _lock = self.lock()?;
        self.sweep_batches()
    }

    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let path = self.root.join(key);
        found(fs::read(&path)).at(&path)
    }

    /// The names of the objects under `prefix`, sorted.
    pub fn list(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let path = self.root.join(prefix);
        let mut names = Vec::new();
        for entry in found(fs::read_dir(&path)).at(&path)?.into_iter().flatten() {
            names.extend(entry.at(&path)?.file_name().into_string());
        }
        names.sort();
        Ok(names)
    }

    /// Tells whether the object is new. One that exists stays as it is.
    pub fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool, Error> {
        self.put_if(key, None, bytes)
    }

    /// Writes durably if the object holds `expected`, or with `None` if there is no such object.
    /// Tells whether it did.
    pub fn put_if(&self, key: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool, Error> {
        let _lock = self.lock()?;
        if self.get(key)?.as_deref() != expected {
            return Ok(false);
        }
        let next = self.root.join(STAGING).join("lostwax-next");
        let mut file = private_file(&next)?;
        file.write_all(bytes).at(&next)?;
        file.sync_all().at(&next)?;

        let path = self.root.join(key);
        if make_directory(parent(&path))? {
            sync_directory(&self.root)?;
        }
        fs::rename(&next, &path).at(&path)?;
        sync_directory(parent(&path))?;
        Ok(true)
    }

    /// Tells whether there was such an object.
    pub fn delete(&self, key: &str) -> Result<bool, Error> {
        let _lock = self.lock()?;
        let path = self.root.join(key);
        let existed = found(fs::remove_file(&path)).at(&path)?.is_some();
        if existed {
            sync_directory(parent(&path))?;
        }
        Ok(existed)
    }

    pub fn batch(&self) -> Result<Batch, Error> {
        // No sweep may see the new directory before it is locked.
        let _lock = self.lock()?;
        self.sweep_batches()?;
        let staging = self.root.join(STAGING);
        let directory = TempDir::with_prefix_in(BATCH_PREFIX, &staging).at(&staging)?;
        let handle = File::open(directory.path()).at(directory.path())?;
        handle.lock().at(directory.path())?;
        Ok(Batch {
            root: self.root.clone(),
            directory,
            handle,
        })
    }

    /// Excludes other writers, in this process and in others, until the file is dropped.
    fn lock(&self) -> Result<File, Error> {
        make_directory(&self.root.join(STAGING))?;
        let path = self.root.join("write.lock");
        let file = private_file(&path)?;
        file.lock().at(&path)?;
        Ok(file)
    }

    /// Deletes the batches of processes that died.
    fn sweep_batches(&self) -> Result<(), Error> {
        let names = self.list(STAGING)?;
        for name in names.iter().filter(|name| name.starts_with(BATCH_PREFIX)) {
            let path = self.root.join(STAGING).join(name);
            if File::open(&path).is_ok_and(|handle| handle.try_lock().is_ok()) {
                found(fs::remove_dir_all(&path)).at(&path)?;
            }
        }
        Ok(())
    }
}

/// Many objects that are made durable together. Dropping it leaves no trace of them.
///
/// They replace what has the same key, so keys must be derived from content.
pub(crate) struct Batch {
    root: PathBuf,
    directory: TempDir,
    /// Its lock tells sweeps that the batch is alive.
    handle: File,
}

impl Batch {
    /// Stands for `/` in the names of staged files.
    const SEPARATOR: &'static str = "+";

    pub fn contains(&self, key: &str) -> bool {
        self.staged(key).exists()
    }

    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        let path = self.staged(key);
        private_file(&path)?.write_all(bytes).at(&path)
    }

    /// A file with no name, on the store's file system.
    pub fn scratch(&self) -> Result<File, Error> {
        tempfile::tempfile_in(&self.directory).at(self.directory.path())
    }

    /// Words a failure to write to a scratch file.
    pub fn scratch_error(&self, cause: io::Error) -> Error {
        let path = self.directory.path().into();
        Error::Io { path, cause }
    }

    /// Two flushes of the file system take the place of one for each file: the contents are
    /// durable before they have their names, and the names before this returns.
    pub fn commit(self) -> Result<(), Error> {
        let staging = self.directory.path();
        let flush = || rustix::fs::syncfs(&self.handle).map_err(io::Error::from);
        flush().at(staging)?;
        let mut parents = BTreeSet::new();
        for entry in fs::read_dir(staging).at(staging)? {
            let entry = entry.at(staging)?;
            let name = entry.file_name();
            let key = name.to_string_lossy().replace(Self::SEPARATOR, "/");
            let path = self.root.join(key);
            if parents.insert(parent(&path).to_owned()) {
                make_directory(parent(&path))?;
            }
            fs::rename(entry.path(), &path).at(&path)?;
        }
        flush().at(staging)
    }

    fn staged(&self, key: &str) -> PathBuf {
        let name = key.replace('/', Self::SEPARATOR);
        self.directory.path().join(name)
    }
}

fn refuse_url(root: &Path) -> Result<(), Error> {
    if root.to_string_lossy().contains("://") {
        return Err(Error::RemoteStore(root.into()));
    }
    Ok(())
}

fn parent(path: &Path) -> &Path {
    path.parent().expect("a key lies below the root")
}

/// Tells whether the directory is new.
fn make_directory(path: &Path) -> Result<bool, Error> {
    if path.is_dir() {
        return Ok(false);
    }
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.at(path).map(|()| true)
}

fn sync_directory(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

fn private_file(path: &Path) -> Result<File, Error> {
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(path).at(path)
}

fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            path: path.into(),
            cause,
        })
    }
}
