//! Many objects that join a folder together, for two flushes of the file system and not one each.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::Folder;
use super::files::{At, Owner, found, parent, private_file};
use crate::Error;

const PREFIX: &str = "lostwax-batch-";

/// A directory in `staging/`. Dropping it leaves no trace of what was not installed.
///
/// Its objects replace what has the same key, so keys must be derived from content.
pub(crate) struct Batch {
    root: PathBuf,
    owner: Owner,
    directory: TempDir,
    /// Its lock tells sweeps that the batch is alive.
    handle: File,
}

impl Folder {
    pub fn batch(&self) -> Result<Batch, Error> {
        self.sweep()?;
        // No sweep may see the new directory before it is locked.
        let _lock = self.lock()?;
        let staging = self.staging();
        let directory = TempDir::with_prefix_in(PREFIX, &staging).at(&staging)?;
        self.owner.give(directory.path());
        let handle = File::open(directory.path()).at(directory.path())?;
        handle.lock().at(directory.path())?;
        Ok(Batch {
            root: self.root.clone(),
            owner: self.owner,
            directory,
            handle,
        })
    }

    /// Clears what killed processes left behind.
    pub fn sweep(&self) -> Result<(), Error> {
        let lock = self.lock()?;
        found(fs::remove_file(self.next())).at(&self.next())?;
        let abandoned = self.abandoned_batches()?;
        drop(lock);
        for (path, _locked) in abandoned {
            found(fs::remove_dir_all(&path)).at(&path)?;
        }
        Ok(())
    }

    /// The batches of processes that died, each with its lock.
    pub fn abandoned_batches(&self) -> Result<Vec<(PathBuf, File)>, Error> {
        let staging = self.staging();
        let mut abandoned = Vec::new();
        for entry in found(fs::read_dir(&staging))
            .at(&staging)?
            .into_iter()
            .flatten()
        {
            let entry = entry.at(&staging)?;
            if entry.file_name().to_string_lossy().starts_with(PREFIX)
                && let Ok(handle) = File::open(entry.path())
                && handle.try_lock().is_ok()
            {
                abandoned.push((entry.path(), handle));
            }
        }
        Ok(abandoned)
    }
}

impl Batch {
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Takes in the store's own object by a hard link, which keeps its bytes whatever `gc` does.
    /// Returns them, if there is such an object and it can be linked and read.
    pub fn adopt(&self, key: &str) -> Option<Vec<u8>> {
        let staged = self.staged(key);
        fs::hard_link(self.root.join(key), &staged).ok()?;
        fs::read(&staged).ok()
    }

    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        let path = self.staged(key);
        let create = || super::private().create_new(true).open(&path);
        let file = match create() {
            // It was adopted, and is the store's file too.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                fs::remove_file(&path).and_then(|()| create())
            }
            other => other,
        };
        self.owner.give(&path);
        file.and_then(|mut file| file.write_all(bytes)).at(&path)
    }

    pub fn get(&self, key: &str) -> Result<Vec<u8>, Error> {
        let path = self.staged(key);
        fs::read(&path).at(&path)
    }

    /// Contents must be durable before they are installed, and names before they are relied on.
    pub fn flush(&self) -> Result<(), Error> {
        let flushed = rustix::fs::syncfs(&self.handle);
        flushed.map_err(io::Error::from).at(self.path())
    }

    /// Gives an object its place in the store. It stays in the batch, so this can be repeated.
    pub fn install(&self, key: &str) -> Result<(), Error> {
        let (staged, path) = (self.staged(key), self.root.join(key));
        let mut linked = fs::hard_link(&staged, &path);
        if linked
            .as_ref()
            .is_err_and(|it| it.kind() == ErrorKind::NotFound)
        {
            self.owner.make_directory(parent(&path))?;
            linked = fs::hard_link(&staged, &path);
        }
        if linked.is_ok() || is_same_file(&staged, &path) {
            return Ok(());
        }
        let twin = staged.with_extension("twin");
        found(fs::remove_file(&twin)).at(&twin)?;
        if fs::hard_link(&staged, &twin).is_err() {
            // The file system has no hard links.
            let mut file = private_file(&twin)?;
            self.owner.give(&twin);
            file.write_all(&self.get(key)?).at(&twin)?;
            file.sync_data().at(&twin)?;
            self.owner.make_directory(parent(&path))?;
        }
        fs::rename(&twin, &path).at(&path)
    }

    fn staged(&self, key: &str) -> PathBuf {
        self.path().join(key.replace('/', "+"))
    }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}
