//! A volume's modules. Their data is in `ID.modules`, wherever the volume's own bytes are.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Holder, MODULES, Pool, Volume};
use crate::middleware::{Kind, Quotas};
use crate::{Error, Result};

/// A module has a few. One that is subverted must not keep the pool locked with millions.
const MAX_COUNTED_FILES: usize = 4096;

/// The new quota of each module that is named. `None` turns it off.
pub type ModuleChanges = BTreeMap<Kind, Option<u64>>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Allotment {
    pub quota_bytes: u64,
    /// One that is off keeps its data, and its room.
    pub is_on: bool,
}

impl Volume {
    pub fn has_modules(&self) -> bool {
        self.modules.values().any(|it| it.is_on)
    }

    /// It fails if a later release has turned on a module that this one lacks.
    pub fn quotas(&self) -> Result<Quotas> {
        let on = self.modules.iter().filter(|(_, it)| it.is_on);
        let quotas = on.map(|(name, it)| Ok((name.parse::<Kind>()?, it.quota_bytes)));
        quotas
            .collect::<Result<_, String>>()
            .map_err(|cause| Error::Conflict(format!("{cause}; upgrade this server")))
    }

    pub(super) fn change_modules(&mut self, changes: &ModuleChanges) {
        for (kind, change) in changes {
            match (*change, self.modules.get_mut(kind.name())) {
                (Some(quota_bytes), _) => {
                    let is_on = true;
                    let allotment = Allotment { quota_bytes, is_on };
                    self.modules.insert(kind.name().into(), allotment);
                }
                (None, Some(allotment)) => allotment.is_on = false,
                (None, None) => {}
            }
        }
    }
}

impl Pool {
    /// It has a folder for each module that has ever run.
    pub fn modules_folder(&self, volume: &Volume) -> PathBuf {
        self.path(&volume.id, MODULES)
    }

    /// Changes a volume's modules, if `holder` is the one that has it and the pool has the room.
    pub fn change_modules(
        &self,
        id: &str,
        holder: Option<&Holder>,
        changes: &ModuleChanges,
    ) -> Result<Volume> {
        let _turn = self.lock()?;
        let mut volume = self.held(id, holder)?;
        let before = self.room_of(&volume);
        volume.change_modules(changes);
        let growth = self.room_of(&volume).saturating_sub(before);
        if growth > 0 {
            let all = self.all()?.into_iter().collect::<Result<Vec<_>>>()?;
            self.check_room(growth, "the new quota needs another", &all)?;
        }
        self.save(&volume).map(|()| volume)
    }

    /// What it takes of the pool's capacity. A module may have more than a quota that was lowered.
    pub(super) fn room_of(&self, volume: &Volume) -> u64 {
        let file = volume.target.as_ref().map_or(volume.bytes, |_| 0);
        let modules = volume.modules.iter();
        let modules = modules.map(|(name, it)| it.quota_bytes.max(self.stored(volume, name)));
        modules.fold(file, u64::saturating_add)
    }

    /// No link is followed.
    fn stored(&self, volume: &Volume, module: &str) -> u64 {
        let entries = fs::read_dir(self.modules_folder(volume).join(module));
        let entries = entries.into_iter().flatten().take(MAX_COUNTED_FILES);
        let sizes = entries.filter_map(|it| Some(it.ok()?.metadata().ok()?.blocks() * 512));
        sizes.fold(0, u64::saturating_add)
    }
}
