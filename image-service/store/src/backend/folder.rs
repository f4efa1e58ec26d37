//! Objects in a local folder. A key is a relative path.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::files::{At, Owner, found, parent, private_file, sync_directory};
use super::{Backend, Entry, Expect, Object, Visitor};
use crate::{Error, MARKER_KEY};

const STAGING: &str = "staging";
const WRITE_LOCK: &str = "write.lock";

pub(crate) struct Folder {
    pub(super) root: PathBuf,
    pub(super) owner: Owner,
    has_had_marker: AtomicBool,
}

impl Folder {
    pub fn open(root: &Path) -> Result<Self, Error> {
        match fs::read_dir(root) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::NoStore(root.into())),
            other => other.at(root).map(|_| Self {
                root: root.into(),
                owner: Owner::of(&root.join(MARKER_KEY)),
                has_had_marker: root.join(MARKER_KEY).exists().into(),
            }),
        }
    }

    /// Once a file system is unmounted, every object seems deleted, and a write would land on the
    /// one below. So this comes before each write, and after each read that finds nothing.
    fn ensure_present(&self) -> Result<(), Error> {
        let marker = self.root.join(MARKER_KEY);
        let has_had_marker = self.has_had_marker.load(Relaxed);
        if marker.try_exists().at(&marker)? {
            self.has_had_marker.store(true, Relaxed);
        } else if has_had_marker {
            return Err(Error::Vanished(self.root.clone()));
        }
        Ok(())
    }

    pub(super) fn staging(&self) -> PathBuf {
        self.root.join(STAGING)
    }

    /// Where the holder of the lock writes an object before it has its name.
    pub(super) fn next(&self) -> PathBuf {
        self.staging().join("lostwax-next")
    }

    /// Excludes other writers, in this process and in others, until the file is dropped.
    pub(super) fn lock(&self) -> Result<File, Error> {
        self.ensure_present()?;
        self.owner.make_directory(&self.staging())?;
        let path = self.root.join(WRITE_LOCK);
        let file = private_file(&path)?;
        self.owner.give(&path);
        file.lock().at(&path)?;
        Ok(file)
    }

    /// On tmpfs and btrfs a listing can miss a file that is replaced meanwhile, and `gc` would take
    /// that record's image for garbage. So writers wait.
    fn names(&self, directory: &Path) -> io::Result<Vec<String>> {
        let lock = found(File::open(self.root.join(WRITE_LOCK)))?;
        lock.as_ref().map(File::lock_shared).transpose()?;
        let mut names = Vec::new();
        for entry in found(fs::read_dir(directory))?.into_iter().flatten() {
            names.extend(entry?.file_name().into_string());
        }
        Ok(names)
    }
}

impl Backend for Folder {
    fn read(&self, key: &str) -> Result<Option<Object>, Error> {
        let path = self.root.join(key);
        let bytes = found(fs::read(&path)).at(&path)?;
        if bytes.is_none() {
            self.ensure_present()?;
        }
        Ok(bytes.map(|bytes| Object { bytes, tag: None }))
    }

    fn write(&self, key: &str, bytes: &[u8], expect: Expect<'_>) -> Result<bool, Error> {
        let _lock = self.lock()?;
        let path = self.root.join(key);
        let as_expected = match expect {
            Expect::Anything => true,
            Expect::Nothing => !path.try_exists().at(&path)?,
            Expect::Unchanged(old) => self.read(key)?.is_some_and(|now| now.bytes == old.bytes),
        };
        if !as_expected {
            return Ok(false);
        }
        let next = self.next();
        let mut file = private_file(&next)?;
        self.owner.give(&next);
        file.write_all(bytes).at(&next)?;
        file.sync_all().at(&next)?;

        if self.owner.make_directory(parent(&path))? {
            sync_directory(parent(parent(&path)))?;
        }
        fs::rename(&next, &path).at(&path)?;
        sync_directory(parent(&path))?;
        Ok(true)
    }

    fn delete(&self, key: &str) -> Result<bool, Error> {
        let _lock = self.lock()?;
        let path = self.root.join(key);
        let existed = found(fs::remove_file(&path)).at(&path)?.is_some();
        if existed {
            sync_directory(parent(&path))?;
        }
        Ok(existed)
    }

    fn discard(&self, keys: &[String]) -> Result<(), Error> {
        let mut paths = keys.iter().map(|key| self.root.join(key));
        paths.try_for_each(|path| found(fs::remove_file(&path)).at(&path).map(drop))
    }

    fn walk(&self, prefix: &str, visit: Visitor<'_>) -> Result<(), Error> {
        let directory = self.root.join(prefix);
        let names = self.names(&directory).at(&directory)?;
        if names.is_empty() {
            self.ensure_present()?;
        }
        for name in names {
            let (key, path) = (format!("{prefix}/{name}"), directory.join(name));
            match found(fs::metadata(&path)).at(&path)? {
                Some(it) if it.is_dir() => self.walk(&key, visit)?,
                Some(it) => visit(Entry {
                    key,
                    bytes: it.len(),
                    modified: it.modified().at(&path)?,
                })?,
                None => {}
            }
        }
        Ok(())
    }

    fn folder(&self) -> Option<&Folder> {
        Some(self)
    }
}
