//! Checkpoints: an instance's memory, disk and state at one moment.
//!
//! They hold the tenant's secrets, so they are no images: nothing but a restore reads one.

use std::time::SystemTime;

use lostwax_wire::DeploymentId;
use serde::{Deserialize, Serialize};

use crate::document::as_text;
use crate::{Digest, Error, ImageName, Lineage, Store};

pub(crate) const PREFIX: &str = "checkpoints";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    pub name: ImageName,
    pub created: SystemTime,
    /// The one that it was taken from.
    #[serde(with = "as_text")]
    pub deployment: DeploymentId,
    pub node: String,
    pub owner: Option<String>,
    pub lineage: Lineage,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// The manifests of the memory, the disk and the state.
    pub(crate) manifests: [Digest; 3],
}

pub(crate) fn key(name: &ImageName) -> String {
    format!("{PREFIX}/{name}")
}

impl Store {
    pub fn checkpoint(&self, name: &ImageName) -> Result<Option<Checkpoint>, Error> {
        self.document(&key(name))
    }
}
