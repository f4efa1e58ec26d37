//! Putting deployments back, without taking any of them a step backwards.

use std::collections::{BTreeSet, HashSet};
use std::io::{BufRead, Seek};

use lostwax_wire::{DeploymentId, State};

use super::BackupError;
use super::file::{Base64, Line, Reader, Saved};
use super::heirs::Heirs;
use crate::deployment::{config_drive_key, record_key};
use crate::lease::Lease;
use crate::{Deployment, Error, ImageName, Store, document, view};

#[derive(Debug, Clone, Copy, Default)]
pub struct RestoreOptions {
    /// Also bring back deployments that had not started. If one has started since the backup, its
    /// node's next boot wipes the disk and begins again.
    pub include_new: bool,
}

#[derive(Debug, Default)]
pub struct Restored {
    /// The store lacked them, or held them damaged or in an earlier state.
    pub restored: Vec<DeploymentId>,
    /// The store's own were as far on, and whole.
    pub kept: Vec<DeploymentId>,
    /// They had not started, and the store cannot tell whether they have since.
    pub left_out: Vec<DeploymentId>,
    /// Deployments that are not revoked need them, and no image has their content.
    pub missing_images: BTreeSet<ImageName>,
    /// The checkpoints that the store lacked. One that it has is mended, or left if it is another.
    pub checkpoints: Vec<ImageName>,
}

enum Outcome {
    Restored,
    Kept,
    LeftOut,
}

/// Calls `visit` for each deployment in the file.
fn read(
    file: &mut (impl BufRead + Seek),
    mut visit: impl FnMut(Deployment, Saved) -> Result<(), Error>,
) -> Result<(), BackupError> {
    file.rewind().map_err(BackupError::Read)?;
    let mut reader = Reader::begin(file)?;
    while let Some(line) = reader.next()? {
        let Line::Deployment(saved) = line else {
            continue;
        };
        match document::decode("a deployment", saved.record.as_bytes()) {
            Ok(record) => visit(record, saved)?,
            Err(Error::Version { version, .. }) => return Err(BackupError::Version(version)),
            Err(_) => return Err(reader.damaged()),
        }
    }
    Ok(())
}

/// What can still be made out of a record that is damaged.
fn legible_state(damaged: &[u8]) -> State {
    let text = String::from_utf8_lossy(damaged);
    let later = [State::Revoked, State::Complete, State::Streaming];
    let is_there = |state: &State| text.contains(&format!(r#""state":"{state:?}""#));
    later.into_iter().find(is_there).unwrap_or(State::New)
}

impl Store {
    /// Checks the whole file before it changes anything, and can be repeated if it is interrupted.
    /// `progress` is told how many deployments are done, and of how many.
    pub fn restore(
        &self,
        mut file: impl BufRead + Seek,
        options: RestoreOptions,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Restored, BackupError> {
        let mut keys = Vec::new();
        read(&mut file, |record, _| {
            keys.push(record_key(record.id));
            Ok(())
        })?;
        let (mut done, total) = (0, keys.len() as u64);
        // What an interrupted restore left looks like orphans.
        let lease = Lease::for_writing(self, keys)?;
        let threats = lease.outwait_collectors()?;

        let (heirs, mut result) = (self.heirs()?, Restored::default());
        read(&mut file, |record, saved| {
            threats.rule_out(&config_drive_key(record.id))?;
            threats.rule_out(&view::key(record.id))?;
            let list = match self.restore_one(&record, &saved, &heirs, options)? {
                Outcome::Restored => &mut result.restored,
                Outcome::Kept => &mut result.kept,
                Outcome::LeftOut => &mut result.left_out,
            };
            list.push(record.id);
            done += 1;
            progress(done, total);
            Ok(())
        })?;
        // Also those that were kept: an earlier restore may have been killed before it came here.
        let ids = [&result.restored[..], &result.kept].concat();
        if !ids.is_empty() {
            self.announce_changes(&ids)?;
        }
        if !lease.is_held()? {
            return Err(Error::Paused.into());
        }

        // After the records, as in creating a deployment: what has a name now is safe from `gc`.
        let names = self.image_names()?;
        let images = self.each(&names, |name| match self.image(name) {
            Err(Error::DamagedRecord { .. }) => Ok(None),
            other => other,
        })?;
        let present: HashSet<_> = images.iter().flatten().map(|it| it.manifest).collect();
        for record in self
            .each(&ids, |&id| self.deployment(id))?
            .into_iter()
            .flatten()
        {
            let is_missing = record.manifest.is_some_and(|it| !present.contains(&it));
            if record.lifecycle.state() != State::Revoked && is_missing {
                result.missing_images.insert(record.image);
            }
        }
        result.checkpoints = self.restore_checkpoints(&mut file)?;
        Ok(result)
    }

    fn restore_one(
        &self,
        record: &Deployment,
        saved: &Saved,
        heirs: &Heirs,
        options: RestoreOptions,
    ) -> Result<Outcome, Error> {
        let key = record_key(record.id);
        loop {
            let stored = self.backend.read(&key)?;
            let (mut next, mut bytes) = (record.clone(), saved.record.clone().into_bytes());
            let known = stored
                .as_ref()
                .map(|it| document::decode::<Deployment>(&key, &it.bytes));
            match known {
                None | Some(Err(Error::DamagedRecord { .. })) => {
                    let reached = stored
                        .as_ref()
                        .map_or(State::New, |it| legible_state(&it.bytes));
                    // One that is streaming is not revoked unasked: a later backup may save it.
                    let is_unwanted =
                        record.lifecycle.state() == State::New && !options.include_new;
                    if is_unwanted && reached <= State::Streaming {
                        return Ok(Outcome::LeftOut);
                    }
                    if reached > record.lifecycle.state() || heirs.supersede(record) {
                        next.lifecycle.revoke();
                        bytes = document::encode(&next);
                    }
                }
                Some(Err(error)) => return Err(error),
                Some(Ok(known)) if known.lifecycle.state() == State::Revoked => {
                    self.index_deployment(&known)?;
                    return Ok(Outcome::Kept);
                }
                Some(Ok(known)) if self.has_other_view(&known, record, saved)? => {
                    return Ok(Outcome::Kept);
                }
                Some(Ok(known)) if known.lifecycle.state() >= record.lifecycle.state() => {
                    self.index_deployment(&known)?;
                    let mended = self.mend_belongings(record.id, saved)?;
                    return Ok(if mended {
                        Outcome::Restored
                    } else {
                        Outcome::Kept
                    });
                }
                Some(Ok(_)) => {}
            }
            self.mend_belongings(record.id, saved)?;
            if self.backend.write(&key, &bytes, stored.as_ref().into())? {
                self.index_deployment(&next)?;
                return Ok(Outcome::Restored);
            }
        }
    }

    /// Two copies of a store may have bound the same deployment to different disks.
    fn has_other_view(
        &self,
        known: &Deployment,
        record: &Deployment,
        saved: &Saved,
    ) -> Result<bool, Error> {
        if let (Some(ours), Some(theirs)) = (known.lifecycle.binding(), record.lifecycle.binding())
        {
            return Ok(ours != theirs);
        }
        let key = view::key(known.id);
        let ours = self.backend.get(&key)?;
        let ours = ours.filter(|bytes| document::check(&key, bytes).is_ok());
        Ok(match (ours, &saved.view) {
            (Some(ours), Some(theirs)) => ours != theirs.as_bytes(),
            (None, Some(_)) => known.lifecycle.binding().is_some(),
            (_, None) => false,
        })
    }

    /// Writes the config drive and the view unless the store's are sound, and tells whether it did.
    fn mend_belongings(&self, id: DeploymentId, saved: &Saved) -> Result<bool, Error> {
        let mend = |key: &str, bytes: &[u8], is_sound: &dyn Fn(&[u8]) -> bool| match self
            .backend
            .read(key)?
        {
            Some(stored) if is_sound(&stored.bytes) => Ok(false),
            stored => self.backend.write(key, bytes, stored.as_ref().into()),
        };
        let mut mended = false;
        if let Some(Base64(drive)) = &saved.config_drive {
            mended |= mend(&config_drive_key(id), drive, &|stored| stored == drive)?;
        }
        if let Some(view) = &saved.view {
            let key = view::key(id);
            let is_sound = |stored: &[u8]| document::check(&key, stored).is_ok();
            mended |= mend(&key, view.as_bytes(), &is_sound)?;
        }
        Ok(mended)
    }
}
