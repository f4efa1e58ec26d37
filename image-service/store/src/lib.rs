//! What the image service keeps: images, deployment records, disk views, transfers and checkpoints.
//!
//! `docs/store.md` describes the formats. Several processes may use one [`Store`] at once,
//! and any of them may be killed at any moment.

#![deny(unsafe_code)]

mod access;
mod activity;
mod backend;
mod backup;
mod bulletin;
mod cache;
mod changes;
mod check;
mod checkpoint;
mod chunk;
mod claim;
mod deployment;
mod document;
mod error;
mod export;
mod fence;
mod gc;
mod heap;
mod hints;
mod image;
mod import;
mod import_record;
mod index;
mod ingest;
mod lease;
mod lifecycle;
mod listing;
mod manifest;
mod parallel;
mod partitions;
mod policy;
mod profile;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;
mod transfer;
mod verify;
mod view;

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use access::{Access, AccessError};
pub use activity::{
    Account, Activity, LineNumber, LogLine, MAX_LOG_LINES, Patrol, Report, Traffic,
};
pub use backend::{S3Error, S3Fault, is_remote};
pub use backup::{BackupError, RestoreOptions, Restored};
pub use bulletin::{Bulletin, RunId, Sighting};
pub use cache::Plain;
pub use changes::{ChangeCursor, News};
pub use checkpoint::{Capture, Checkpoint, CheckpointReader, SavedPart, SavedState};
pub use chunk::Digest;
pub use claim::Claim;
pub use deployment::{Deployment, MAX_CONFIG_DRIVE_BYTES, NewDeployment};
pub use error::Error;
pub use export::{AoeAddress, AoeAddressError, ExportChange, ExportError, Exports, MAX_EXPORTS};
pub use fence::FenceRules;
pub use gc::{Collected, GcOptions};
pub use heap::share_heap;
pub use hints::DiskHints;
pub use image::{Image, ImageName, ImageReader, NameError};
pub use import::{
    ArtifactError, Authorities, Fetcher, GivenChecksum, Headers, ListError, LocalFiles, Location,
    Logins, Patience, Reference, SourceError, SourceId,
};
pub use import::{
    Checksum, ChecksumError, ImportError, MAX_IMAGE_BYTES, Phase, Progress, Source, Url,
};
pub use import::{DiskFormat, DiskFormatError, Import};
pub use import_record::{ImportOrigin, ImportRecord};
pub use index::{NodeHash, Place, PlaceError};
pub use ingest::{Cost, Imported, MAX_SCRATCH_BYTES, Scratch};
pub use lifecycle::{ErrorKind, Lifecycle, OutOfOrder};
pub use listing::{Listing, Unreadable};
use lostwax_common::size;
pub use partitions::BootError;
pub use policy::{ModerationChange, Policy, PolicyChange};
pub use settings::Settings;
pub use size::{Size, SizeError};
pub use transfer::{Lineage, NewTransfer, Outcome, Side, Tie, Wish};
pub use transfer::{Transfer, TransferError, TransferKind, TransferPhase};
pub use verify::{Damage, Users, Verified};
pub use view::{BindError, Binding, Extent, ExtentKind, View};

use backend::{Backend, Folder, Purpose};
use cache::Caches;
use manifest::Manifests;

const MARKER_KEY: &str = "lostwax-store";

/// Holds nothing but the version of the store's layout.
#[derive(Serialize, Deserialize)]
struct Marker {}

/// A handle on a store. Clones are cheap, and every call blocks.
#[derive(Clone)]
pub struct Store {
    location: Arc<Path>,
    settings: Arc<Settings>,
    backend: Arc<dyn Backend>,
    caches: Arc<Caches>,
    manifests: Arc<Manifests>,
}

impl Store {
    /// Opens the store in a folder that exists.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with(path, &Settings::default())
    }

    /// `location` is a folder, or `s3://BUCKET/PREFIX`.
    pub fn open_with(location: &Path, settings: &Settings) -> Result<Self, Error> {
        let store = Self::connect(location, settings, Purpose::Open)?;
        // A prefix is always there, even one that was mistyped.
        if !store.is_marked()? && is_remote(location) {
            return Err(Error::NoStore(location.into()));
        }
        Ok(store)
    }

    /// Opens the store in a folder, and makes both if need be.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::create_with(path, &Settings::default())
    }

    /// A bucket must exist, and have working conditional writes.
    pub fn create_with(location: &Path, settings: &Settings) -> Result<Self, Error> {
        let store = Self::connect(location, settings, Purpose::Create)?;
        if !store.is_marked()? && store.create_document(MARKER_KEY, &Marker {})? {
            log::info!("made a new, empty store at {}", location.display());
        }
        store.backend.folder().map(Folder::sweep).transpose()?;
        Ok(store)
    }

    /// Whether the store can be read now. It costs one small read, which is not repeated.
    pub fn check(&self) -> Result<(), Error> {
        let marker = self.backend.read_now(MARKER_KEY)?;
        let marker = marker.ok_or_else(|| Error::missing(MARKER_KEY.into()))?;
        document::check(MARKER_KEY, &marker.bytes)
    }

    fn connect(location: &Path, settings: &Settings, purpose: Purpose) -> Result<Self, Error> {
        Ok(Self {
            location: location.into(),
            settings: Arc::new(settings.clone()),
            backend: backend::connect(location, settings, purpose)?,
            caches: Arc::new(Caches::new(settings)?),
            manifests: Arc::default(),
        })
    }

    /// The same store, with nothing remembered.
    fn uncached(&self) -> Result<Self, Error> {
        Ok(Self {
            caches: Arc::new(Caches::new(&Settings::default())?),
            manifests: Arc::default(),
            ..self.clone()
        })
    }

    /// An empty folder opens, and may be the mount point of a store that is not mounted.
    pub fn ensure_marked(&self) -> Result<(), Error> {
        match self.backend.get(MARKER_KEY)? {
            Some(_) => Ok(()),
            None => Err(Error::NoStore(self.location.to_path_buf())),
        }
    }

    /// Whether this is a store already. If not, it is fit to become one.
    fn is_marked(&self) -> Result<bool, Error> {
        let is_marked = || self.document::<Marker>(MARKER_KEY).map(|it| it.is_some());
        if is_marked()? {
            return Ok(true);
        }
        if self.settings.must_exist {
            return Err(Error::NotExisting(self.location.to_path_buf()));
        }
        // Many folders have an `images` in them, and `remove` would delete from it.
        let foreign = || Error::NotAStore(self.location.to_path_buf());
        match self.backend.walk(image::PREFIX, &mut |_| Err(foreign())) {
            // Another process may just have made the store, which gets its marker first.
            Err(Error::NotAStore(_)) if is_marked()? => Ok(true),
            walked => walked.map(|()| false),
        }
    }
}

/// A name for an object that no other will ever have.
fn random_name() -> Result<String, Error> {
    Ok(format!(
        "{:016x}{:016x}",
        getrandom::u64()?,
        getrandom::u64()?
    ))
}

fn is_random_name(name: &str) -> bool {
    name.len() == 32 && name.bytes().all(|it| it.is_ascii_hexdigit())
}
