//! Where the store's bytes live: objects under keys such as `images/debian`.

mod batch;
mod files;
mod folder;
mod mounts;
mod s3;

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

pub(crate) use batch::Batch;
pub(crate) use files::{At, make_directory, private, private_file};
pub(crate) use folder::Folder;
pub(crate) use s3::PROBES;
pub use s3::{S3Error, S3Fault};

use crate::{Error, MARKER_KEY, Settings};

pub(crate) struct Object {
    pub bytes: Vec<u8>,
    /// What a backend that cannot compare the bytes knows this version by.
    tag: Option<String>,
}

/// An object in a listing.
pub(crate) struct Entry {
    pub key: String,
    pub bytes: u64,
    /// By the store's clock.
    pub modified: SystemTime,
}

impl Entry {
    /// The last part of the key.
    pub fn name(&self) -> &str {
        self.key.rsplit('/').next().unwrap_or_default()
    }
}

/// What must be under a key for a write to take place.
#[derive(Clone, Copy)]
pub(crate) enum Expect<'a> {
    Anything,
    Nothing,
    Unchanged(&'a Object),
}

impl<'a> From<Option<&'a Object>> for Expect<'a> {
    fn from(read: Option<&'a Object>) -> Self {
        read.map_or(Self::Nothing, Self::Unchanged)
    }
}

pub(crate) type Visitor<'a> = &'a mut dyn FnMut(Entry) -> Result<(), Error>;

/// An object appears whole or not at all. Once a write has returned it is durable, and every later
/// read and listing sees it, in any process. Nothing is cached at this level.
pub(crate) trait Backend: Send + Sync {
    fn read(&self, key: &str) -> Result<Option<Object>, Error>;

    /// Tells whether the expectation held, and so whether it wrote.
    fn write(&self, key: &str, bytes: &[u8], expect: Expect<'_>) -> Result<bool, Error>;

    /// Tells whether there was such an object.
    fn delete(&self, key: &str) -> Result<bool, Error>;

    /// For garbage: a power cut may bring some of it back.
    fn discard(&self, keys: &[String]) -> Result<(), Error>;

    /// Visits all that is below the folder `prefix`, in any order. `visit` may use the backend.
    fn walk(&self, prefix: &str, visit: Visitor<'_>) -> Result<(), Error>;

    /// Reads without waiting for an outage to end.
    fn read_now(&self, key: &str) -> Result<Option<Object>, Error> {
        self.read(key)
    }

    /// The backend as a local folder, if it is one.
    fn folder(&self) -> Option<&Folder> {
        None
    }
}

impl dyn Backend {
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.read(key)?.map(|object| object.bytes))
    }

    pub fn put(&self, key: &str, bytes: &[u8]) -> Result<(), Error> {
        self.write(key, bytes, Expect::Anything).map(drop)
    }

    /// Tells whether the object is new. One that exists stays as it is.
    pub fn put_new(&self, key: &str, bytes: &[u8]) -> Result<bool, Error> {
        self.write(key, bytes, Expect::Nothing)
    }

    /// The objects that lie directly in the folder `prefix`, sorted.
    pub fn entries(&self, prefix: &str) -> Result<Vec<Entry>, Error> {
        let mut entries = Vec::new();
        self.walk(prefix, &mut |entry| {
            if entry.key.len() == prefix.len() + "/".len() + entry.name().len() {
                entries.push(entry);
            }
            Ok(())
        })?;
        entries.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(entries)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Open,
    Create,
}

/// Whether a store's location is a URL and no folder.
pub fn is_remote(location: &Path) -> bool {
    location.to_string_lossy().contains("://")
}

pub(crate) fn connect(
    location: &Path,
    settings: &Settings,
    purpose: Purpose,
) -> Result<Arc<dyn Backend>, Error> {
    if is_remote(location) {
        let bucket = s3::Bucket::new(location, settings)?;
        if purpose == Purpose::Create {
            bucket.ensure_conditional_writes()?;
        }
        return Ok(Arc::new(bucket));
    }
    let marker = location.join(MARKER_KEY);
    if !marker.try_exists().unwrap_or(true) {
        if let Some(mount_point) = mounts::unmounted_above(location) {
            let store = location.into();
            return Err(Error::Unmounted { store, mount_point });
        }
        if settings.must_exist {
            return Err(Error::NotExisting(location.into()));
        }
    }
    if purpose == Purpose::Create {
        make_directory(location)?;
    }
    Ok(Arc::new(Folder::open(location)?))
}
