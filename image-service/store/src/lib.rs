//! What the image service keeps: images, deployment records and disk views.
//!
//! `docs/image-service.md` describes the formats. Several processes may use one [`Store`] at once,
//! and any of them may be killed at any moment.

#![deny(unsafe_code)]

mod chunk;
mod deployment;
mod document;
mod error;
mod folder;
mod gpt;
mod image;
mod import;
mod lifecycle;
mod manifest;
mod size;
mod view;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};

use serde::{Deserialize, Serialize};

pub use deployment::{Activity, Deployment, MAX_CONFIG_DRIVE_BYTES, NewDeployment, Traffic};
pub use error::Error;
pub use folder::Claim;
pub use gpt::BootError;
pub use image::{Image, ImageName, ImageReader, NameError};
pub use import::{
    Checksum, ChecksumError, ImportError, Imported, MAX_IMAGE_BYTES, Phase, Progress, Source, Url,
};
pub use lifecycle::{Lifecycle, OutOfOrder};
pub use size::Size;
pub use view::{BindError, Binding, Extent, ExtentKind, View};

use chunk::Digest;
use folder::Folder;
use manifest::Manifest;

const MARKER_KEY: &str = "lostwax-store";

/// Holds nothing but the version of the store's layout.
#[derive(Serialize, Deserialize)]
struct Marker {}

/// A handle on a store. Clones are cheap.
#[derive(Clone)]
pub struct Store {
    folder: Arc<Folder>,
    /// So that all the views of one image share its manifest.
    manifests: Arc<Mutex<HashMap<Digest, Weak<Manifest>>>>,
}

impl Store {
    /// Opens the store in a folder that exists.
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::in_folder(Folder::open(path)?)
    }

    /// Opens the store in a folder, and makes both if need be.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let store = Self::in_folder(Folder::create(path)?)?;
        store.create_document(MARKER_KEY, &Marker {})?;
        Ok(store)
    }

    /// Becomes the store's only server, for as long as the claim is kept.
    pub fn claim(&self) -> Result<Claim, Error> {
        self.folder.claim()
    }

    fn in_folder(folder: Folder) -> Result<Self, Error> {
        let store = Self {
            folder: Arc::new(folder),
            manifests: Arc::default(),
        };
        store.document::<Marker>(MARKER_KEY)?;
        Ok(store)
    }
}
