//! What the image service keeps: images, deployment records and disk views.
//!
//! `docs/store.md` describes the formats. Several processes may use one [`Store`] at once,
//! and any of them may be killed at any moment.

#![deny(unsafe_code)]

mod access;
mod activity;
mod bulletin;
mod cache;
mod changes;
mod chunk;
mod deployment;
mod document;
mod error;
mod export;
mod folder;
mod gpt;
mod hints;
mod image;
mod import;
mod import_record;
mod index;
mod ingest;
mod lifecycle;
mod manifest;
mod policy;
mod profile;
mod settings;
mod size;
mod view;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use serde::{Deserialize, Serialize};

pub use access::{Access, AccessError};
pub use activity::{Activity, LineNumber, LogLine, MAX_LOG_LINES, Report, Traffic};
pub use bulletin::{Bulletin, RunId, Sighting};
pub use changes::{ChangeCursor, News};
pub use chunk::{Digest, Plain};
pub use deployment::{Deployment, MAX_CONFIG_DRIVE_BYTES, NewDeployment};
pub use error::Error;
pub use export::{AoeAddress, AoeAddressError, ExportChange, ExportError, Exports, MAX_EXPORTS};
pub use gpt::BootError;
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
pub use ingest::Imported;
pub use lifecycle::{Lifecycle, OutOfOrder};
pub use policy::{ModerationChange, PolicyChange};
pub use settings::Settings;
pub use size::{Size, SizeError};
pub use view::{BindError, Binding, Extent, ExtentKind, View};

use cache::MemoryCache;
use folder::Folder;
use manifest::Manifest;

const MARKER_KEY: &str = "lostwax-store";

/// Holds nothing but the version of the store's layout.
#[derive(Serialize, Deserialize)]
struct Marker {}

/// A handle on a store. Clones are cheap.
#[derive(Clone)]
pub struct Store {
    backend: Arc<Folder>,
    chunks: Arc<MemoryCache>,
    /// So that all the views of one image share its manifest.
    manifests: Arc<Mutex<HashMap<Digest, Weak<Manifest>>>>,
}

impl Store {
    /// Opens the store in a folder that exists.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::open_with(path, &Settings::default())
    }

    pub fn open_with(path: &Path, settings: &Settings) -> Result<Self, Error> {
        Self::in_folder(Folder::open(path)?, path, settings)
    }

    /// Opens the store in a folder, and makes both if need be.
    pub fn create(path: &Path) -> Result<Self, Error> {
        Self::create_with(path, &Settings::default())
    }

    pub fn create_with(path: &Path, settings: &Settings) -> Result<Self, Error> {
        let store = Self::in_folder(Folder::create(path)?, path, settings)?;
        store.backend.sweep()?;
        store.create_document(MARKER_KEY, &Marker {})?;
        Ok(store)
    }

    /// Whether the store can be read now. It costs one small read.
    pub fn check(&self) -> Result<(), Error> {
        let marker = self.document::<Marker>(MARKER_KEY)?;
        marker.map(drop).ok_or_else(|| Error::DamagedRecord {
            key: MARKER_KEY.into(),
            cause: "it is missing".into(),
        })
    }

    fn in_folder(folder: Folder, path: &Path, settings: &Settings) -> Result<Self, Error> {
        // Before the marker is read: a store that is being made gets that first.
        let has_images = !folder.list(image::PREFIX)?.is_empty();
        let store = Self {
            backend: Arc::new(folder),
            chunks: Arc::new(MemoryCache::new(settings.memory_cache_bytes)),
            manifests: Arc::default(),
        };
        // Many folders have an `images` in them, and `remove` would delete from it.
        if store.document::<Marker>(MARKER_KEY)?.is_none() && has_images {
            return Err(Error::NotAStore(path.into()));
        }
        Ok(store)
    }
}
