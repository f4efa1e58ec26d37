//! Checkpoints: an instance's memory, disk and state at one moment.
//!
//! They hold the tenant's secrets, so they are no images: nothing but a restore reads one.

mod state;

use std::time::SystemTime;

use lostwax_wire::{DeploymentId, Edition};
use serde::{Deserialize, Serialize};

pub use state::{SavedPart, SavedState};

use crate::document::{self, as_text};
use crate::{
    Deployment, Digest, Error, ImageName, ImageReader, Lineage, Listing, Scratch, Store,
    TransferError,
};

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
    /// As it was then. A restore begins with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fence: Option<Edition>,
    /// Without the holes in the address space.
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    memory: Digest,
    disk: Digest,
    state: Digest,
}

/// All that a node has sent.
pub struct Capture {
    /// By guest-physical address.
    pub memory: Scratch,
    pub memory_bytes: u64,
    /// The first address past all of it.
    pub memory_end: u64,
    pub disk: Scratch,
    pub disk_bytes: u64,
    pub state: SavedState,
}

/// A checkpoint, ready to be sent.
pub struct CheckpointReader {
    pub memory: ImageReader,
    pub disk: ImageReader,
    pub state: SavedState,
}

pub(crate) fn key(name: &ImageName) -> String {
    format!("{PREFIX}/{name}")
}

impl Checkpoint {
    pub(crate) fn manifests(&self) -> [Digest; 3] {
        [self.memory, self.disk, self.state]
    }
}

impl Store {
    /// Stores all of it or nothing. A name that is taken is refused.
    pub fn save_checkpoint(
        &self,
        name: &ImageName,
        of: &Deployment,
        capture: Capture,
    ) -> Result<Checkpoint, Error> {
        let created = SystemTime::now();
        let (mut state, encoded) = (self.ingest()?, document::encode(&capture.state));
        state.write(0, &encoded)?;
        let stage = |scratch: Scratch, size| scratch.stage(size)?.finish(size);
        let contents = [
            stage(capture.memory, capture.memory_end)?,
            stage(capture.disk, capture.disk_bytes)?,
            state.finish(encoded.len() as u64)?,
        ];
        let [memory, disk, state] = contents.each_ref().map(|it| it.digest);
        let checkpoint = Checkpoint {
            name: name.clone(),
            created,
            deployment: of.id,
            node: of.node.clone(),
            owner: of.owner.clone(),
            lineage: of.lineage(),
            fence: of.lifecycle.fence().cloned(),
            memory_bytes: capture.memory_bytes,
            disk_bytes: capture.disk_bytes,
            memory,
            disk,
            state,
        };
        let create = || self.create_document(&key(name), &checkpoint);
        match self.publish(&contents, &mut |_, _| {}, create)? {
            true => Ok(checkpoint),
            false => Err(TransferError::CheckpointExists(name.clone()).into()),
        }
    }

    pub fn checkpoint(&self, name: &ImageName) -> Result<Option<Checkpoint>, Error> {
        self.document(&key(name))
    }

    /// By name.
    pub fn list_checkpoints(&self) -> Result<Listing<Checkpoint>, Error> {
        self.listing(&self.checkpoint_names()?, |name| self.checkpoint(name))
    }

    /// All checkpoints, by name. One that cannot be read is an error.
    pub fn checkpoints(&self) -> Result<Vec<Checkpoint>, Error> {
        let all = self.each(&self.checkpoint_names()?, |name| self.checkpoint(name))?;
        Ok(all.into_iter().flatten().collect())
    }

    pub(crate) fn checkpoint_names(&self) -> Result<Vec<ImageName>, Error> {
        self.list(PREFIX)
    }

    pub fn read_checkpoint(&self, checkpoint: &Checkpoint) -> Result<CheckpointReader, Error> {
        let state = ImageReader::new(self, checkpoint.state)?;
        let mut encoded = vec![0; state.size() as usize];
        state.read_at(0, &mut encoded)?;
        Ok(CheckpointReader {
            memory: ImageReader::new(self, checkpoint.memory)?,
            disk: ImageReader::new(self, checkpoint.disk)?,
            state: document::decode(&key(&checkpoint.name), &encoded)?,
        })
    }

    /// Removes the name, and leaves the content to `gc`. A restore that begins at the same moment
    /// may fail.
    pub fn remove_checkpoint(&self, name: &ImageName) -> Result<(), Error> {
        let mut transfers = self.transfers()?.into_iter();
        if let Some(restore) = transfers.find(|it| it.is_open() && it.restores() == Some(name)) {
            return Err(TransferError::Open(restore.id).into());
        }
        match self.delete_document(&key(name))? {
            true => Ok(()),
            false => Err(Error::NoCheckpoint(name.clone())),
        }
    }
}
