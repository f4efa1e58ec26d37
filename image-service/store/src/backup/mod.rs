//! Saving the deployments and checkpoints, which unlike images cannot be had again from anywhere else.

mod checkpoints;
mod file;
mod heirs;
mod restore;

use std::io::{self, Write};

use lostwax_wire::{DeploymentId, State};

pub use restore::{RestoreOptions, Restored};

use crate::deployment::record_key;
use crate::{Checkpoint, Deployment, Error, Store, document, view};
use file::{Base64, Line, Saved, Writer};

/// Few, since each may have a large config drive.
const AT_ONCE: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("cannot write the backup: {0}; check the path, its permissions and the free space")]
    Write(io::Error),
    #[error("cannot read the backup: {0}; give a file that `lostwax-images backup` wrote")]
    Read(io::Error),
    #[error(
        "the file is not a backup; give one that `lostwax-images backup` wrote, \
         unpacked if it has been compressed or encrypted since"
    )]
    NotABackup,
    #[error("the backup has format version {0}; upgrade lostwax-images to read it")]
    Version(u32),
    #[error("the backup is cut off or damaged (found at line {0}); use another copy")]
    Damaged(u64),
    #[error(transparent)]
    Store(#[from] Error),
}

impl Store {
    /// Writes every deployment with its key, view and config drive, and tells how many there were.
    /// Then it writes every checkpoint, whole. `progress` is told how many are done, and of how many.
    ///
    /// It fails on one that is damaged: a backup without it might replace the last that has it.
    pub fn backup(
        &self,
        to: impl Write,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<u64, BackupError> {
        self.backup_with(to, &self.checkpoints()?, progress)
    }

    /// Like [`Store::backup`], with only these checkpoints.
    pub fn backup_with(
        &self,
        to: impl Write,
        checkpoints: &[Checkpoint],
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<u64, BackupError> {
        self.ensure_marked()?;
        let ids = self.deployment_ids()?;
        let mut writer = Writer::begin(to).map_err(BackupError::Write)?;
        let mut count = 0;
        for window in ids.chunks(AT_ONCE) {
            for saved in self
                .each(window, |&id| self.save(id))?
                .into_iter()
                .flatten()
            {
                writer
                    .add(&Line::Deployment(saved))
                    .map_err(BackupError::Write)?;
                count += 1;
            }
            progress(count, ids.len() as u64);
        }
        for checkpoint in checkpoints {
            self.back_up_checkpoint(checkpoint, &mut writer)?;
        }
        writer.end().map_err(BackupError::Write)?;
        Ok(count)
    }

    /// The record is read first. All that it refers to was written before it, and is deleted only
    /// after it has changed.
    fn save(&self, id: DeploymentId) -> Result<Option<Saved>, Error> {
        let key = record_key(id);
        while let Some(bytes) = self.backend.get(&key)? {
            let record: Deployment = document::decode(&key, &bytes)?;
            let is_revoked = record.lifecycle.state() == State::Revoked;
            let (view, config_drive) = match self.belongings(&record) {
                Ok(both) => both,
                Err(Error::DamagedRecord { .. }) if is_revoked => (None, None),
                Err(_) if self.backend.get(&key)?.as_ref() != Some(&bytes) => continue,
                Err(error) => return Err(error),
            };
            return Ok(Some(Saved {
                record: String::from_utf8_lossy(&bytes).into(),
                view,
                config_drive,
            }));
        }
        Ok(None)
    }

    fn belongings(&self, of: &Deployment) -> Result<(Option<String>, Option<Base64>), Error> {
        let key = view::key(of.id);
        let view = match self.backend.get(&key)? {
            Some(bytes) => {
                document::check(&key, &bytes)?;
                Some(String::from_utf8_lossy(&bytes).into())
            }
            None if of.lifecycle.binding().is_none() || of.manifest.is_none() => None,
            None => return Err(Error::missing(key)),
        };
        Ok((view, self.config_drive(of)?.map(Base64)))
    }
}
