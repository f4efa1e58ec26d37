//! The volumes. Servers that share the pool's folder share them, and take turns by its lock.
//!
//! A volume is its record, `ID.json`, and either `ID.raw` or one of the operator's targets. Deleting
//! renames the record to `ID.erasing`, which takes no room, and frees the target once it is blank.

mod modules;
mod target;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use lostwax_common::size::Size;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result, config, files};
pub use modules::{Allotment, ModuleChanges};
pub use target::Target;

const RECORD: &str = "json";
const ERASING: &str = "erasing";
const DATA: &str = "raw";
const MODULES: &str = "modules";
const MARKER: &str = "lostwax-pool";

/// With less than this free, a new volume would only stall, and stall the others sooner.
const LEAST_FREE_BYTES: u64 = 16 << 20;

/// A slot of some server.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub base: String,
    pub slot: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Volume {
    pub id: String,
    pub name: String,
    pub bytes: u64,
    /// `None` for a file in the pool's folder.
    pub target: Option<Target>,
    /// The only server that can reach the target, if it is not shared.
    pub home: Option<String>,
    pub holder: Option<Holder>,
    /// The deployment's `LOSTWAX.CFG`, with its key, until the volume is whole.
    pub fill: Option<String>,
    /// By name, since a later release may know more of them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub modules: BTreeMap<String, Allotment>,
    #[serde(skip)]
    pub is_erasing: bool,
}

pub struct Wish {
    pub name: String,
    pub bytes: u64,
    pub fill: Option<String>,
    pub modules: ModuleChanges,
}

#[derive(Serialize, Deserialize)]
struct Marker {
    id: String,
}

pub struct Pool {
    pub id: String,
    folder: PathBuf,
    capacity: Option<u64>,
    /// The server that looks at it.
    base: String,
    /// With their homes.
    targets: Vec<(Target, Option<String>)>,
}

impl Pool {
    /// `known` is the id that the pool had the last time.
    pub fn open(config: &config::Pool, base: &str, known: Option<&str>) -> Result<Self> {
        let (folder, marker) = (config.folder.clone(), config.folder.join(MARKER));
        if known.is_some() && files::load::<Marker>(&marker)?.map(|it| it.id).as_deref() != known {
            return Err(Error::Conflict(format!(
                "{} is not the pool that this server has used; mount it, or take `pool` out of the state's base.json to change pools",
                folder.display()
            )));
        }
        files::make_folder(&folder)?;
        let own = config
            .targets
            .iter()
            .map(|it| (it.clone(), Some(base.into())));
        let shared = config.shared_targets.iter().map(|it| (it.clone(), None));
        let mut pool = Self {
            id: String::new(),
            folder,
            capacity: config.capacity.map(config::Bytes::get),
            base: base.into(),
            targets: own.chain(shared).collect(),
        };
        let _turn = pool.lock()?;
        pool.id = match files::load(&marker)? {
            Some(Marker { id }) => id,
            None => {
                let id = files::random_id();
                files::save(&marker, &Marker { id: id.clone() })?;
                id
            }
        };
        Ok(pool)
    }

    fn lock(&self) -> Result<File> {
        let file = files::private().open(self.folder.join("lock"));
        let locked = file.and_then(|file| file.lock().map(|()| file));
        locked.to(format_args!("lock the pool {}", self.folder.display()))
    }

    fn path(&self, id: &str, kind: &str) -> PathBuf {
        self.folder.join(id).with_extension(kind)
    }

    fn reaches(&self, volume: &Volume) -> bool {
        volume.home.as_ref().is_none_or(|home| *home == self.base)
    }

    pub fn target_of(&self, volume: &Volume) -> Target {
        let file = || Target::Path(self.path(&volume.id, DATA));
        volume.target.clone().unwrap_or_else(file)
    }

    pub fn get(&self, id: &str) -> Result<Volume> {
        let missing = || Error::NotFound(format!("the pool has no volume {id:?}"));
        if id.len() != 32 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(missing());
        }
        if let Some(volume) = files::load(&self.path(id, RECORD))? {
            return Ok(volume);
        }
        let volume: Volume = files::load(&self.path(id, ERASING))?.ok_or_else(missing)?;
        Ok(Volume {
            is_erasing: true,
            holder: None,
            ..volume
        })
    }

    /// A damaged record is one error among the others.
    pub fn all(&self) -> Result<Vec<Result<Volume>>> {
        let doing = format_args!("list {}", self.folder.display());
        let mut ids = Vec::new();
        for entry in fs::read_dir(&self.folder).to(doing)? {
            let name = entry.to(doing)?.file_name().to_string_lossy().into_owned();
            if let Some((id, RECORD | ERASING)) = name.split_once('.') {
                ids.push(id.to_owned());
            }
        }
        ids.sort();
        let found = ids.iter().map(|id| self.get(id));
        Ok(found
            .filter(|it| !matches!(it, Err(Error::NotFound(_))))
            .collect())
    }

    pub fn create(&self, wish: Wish, holder: Option<Holder>) -> Result<Volume> {
        let _turn = self.lock()?;
        // A record that cannot be read may be the one that has a target.
        let others = self.all()?.into_iter().collect::<Result<Vec<_>>>()?;
        let (target, home) = self.free_target(wish.bytes, &others).cloned().unzip();
        let mut volume = Volume {
            id: files::random_id(),
            name: wish.name,
            bytes: wish.bytes,
            target,
            home: home.flatten(),
            holder,
            fill: wish.fill,
            modules: BTreeMap::new(),
            is_erasing: false,
        };
        volume.change_modules(&wish.modules);
        if volume.target.is_none() && self.capacity.is_none() && !self.targets.is_empty() {
            return Err(Error::Full(format!(
                "no free target of the pool has {}; delete a volume, or add a target",
                Size(volume.bytes)
            )));
        }
        match self.room_of(&volume) {
            0 => {}
            room if wish.modules.is_empty() => {
                self.check_room(room, "the volume needs", &others)?
            }
            room => self.check_room(room, "with its modules the volume needs", &others)?,
        }
        let data = self.path(&volume.id, DATA);
        if volume.target.is_none() {
            make_file(&data, volume.bytes).inspect_err(|_| drop(files::remove(&data)))?;
        }
        self.save(&volume)
            .inspect_err(|_| drop(files::remove(&data)))
            .map(|()| volume)
    }

    fn save(&self, volume: &Volume) -> Result<()> {
        let path = self.path(&volume.id, RECORD);
        match volume.modules.is_empty() {
            true => files::save(&path, volume),
            false => files::save_as(files::VERSION_WITH_MODULES, &path, volume),
        }
    }

    /// The smallest that fits.
    fn free_target(&self, bytes: u64, others: &[Volume]) -> Option<&(Target, Option<String>)> {
        let taken = || {
            others
                .iter()
                .filter(|it| self.reaches(it))
                .flat_map(|it| &it.target)
        };
        let free = self
            .targets
            .iter()
            .filter(|it| taken().all(|other| *other != it.0));
        let sized = free.filter_map(|it @ (target, _)| {
            let warn = |error: &_| tracing::warn!("passing over the target {target}: {error}");
            Some((target.bytes().inspect_err(warn).ok()?, it))
        });
        let smallest = sized.filter(|it| it.0 >= bytes).min_by_key(|it| it.0);
        smallest.map(|it| it.1)
    }

    fn check_room(&self, bytes: u64, who_needs: &str, others: &[Volume]) -> Result<()> {
        let (wanted, folder) = (Size(bytes), self.folder.display());
        let system = rustix::fs::statvfs(&self.folder).to(format_args!("measure {folder}"))?;
        let capacity = self.capacity.unwrap_or(system.f_blocks * system.f_frsize);
        let taken = others.iter().map(|it| self.room_of(it));
        let left = taken.fold(capacity, u64::saturating_sub);
        if left < bytes {
            let left = Size(left);
            Err(Error::Full(format!(
                "the pool has {left} left, and {who_needs} {wanted}; delete a volume, or raise `capacity`"
            )))
        } else if system.f_bavail * system.f_frsize < LEAST_FREE_BYTES {
            Err(Error::Full(format!(
                "the file system of {folder} is full; make room there"
            )))
        } else {
            Ok(())
        }
    }

    /// Changes a volume, if `holder` is the one that has it.
    pub fn update(
        &self,
        id: &str,
        holder: Option<&Holder>,
        change: impl FnOnce(&mut Volume),
    ) -> Result<Volume> {
        let _turn = self.lock()?;
        let mut volume = self.held(id, holder)?;
        change(&mut volume);
        self.save(&volume).map(|()| volume)
    }

    fn held(&self, id: &str, holder: Option<&Holder>) -> Result<Volume> {
        let volume = self.get(id)?;
        let conflict = match &volume.holder {
            _ if volume.is_erasing => "is being erased".into(),
            _ if !self.reaches(&volume) => {
                "is on another server's own target, and not on one of `shared_targets`".into()
            }
            actual if actual.as_ref() == holder => return Ok(volume),
            Some(other) => format!(
                "is attached to {} of the server {}; detach it there",
                other.slot, other.base
            ),
            None => "is not attached".into(),
        };
        Err(Error::Conflict(format!("the volume {id} {conflict}")))
    }

    /// From now on nobody can have it. [`erase`](Self::erase) does the rest.
    pub fn condemn(&self, id: &str, holder: Option<&Holder>) -> Result<()> {
        let _turn = self.lock()?;
        self.held(id, holder)?;
        let renamed = files::rename(&self.path(id, RECORD), &self.path(id, ERASING));
        renamed.to(format_args!("delete the volume {id}"))
    }

    /// Does nothing if somebody else is at it, or must be.
    pub fn erase(&self, volume: &Volume) -> Result<()> {
        let record = self.path(&volume.id, ERASING);
        let claim = File::options()
            .write(true)
            .open(&record)
            .ok()
            .filter(|_| self.reaches(volume));
        // One that was finished while we opened it may have a new tenant already.
        let Some(_claim) = claim.filter(|claim| claim.try_lock().is_ok() && record.exists()) else {
            return Ok(());
        };
        files::remove_folder(&self.modules_folder(volume))?;
        match &volume.target {
            Some(target) => target.erase().to(format_args!("erase {target}"))?,
            None => files::remove(&self.path(&volume.id, DATA))?,
        }
        files::remove(&record)?;
        // A record that came back after a crash would have a new tenant's target erased.
        files::sync_folder(&self.folder)
    }
}

fn make_file(path: &Path, bytes: u64) -> Result<()> {
    let file = files::private().open(path);
    let made = file.and_then(|file| file.set_len(bytes).and_then(|()| file.sync_all()));
    made.to(format_args!("make {}", path.display()))
}
