//! The server as a whole.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::pool::{Holder, ModuleChanges, Pool, Volume};
use crate::process::own_folder;
use crate::share::Commons;
use crate::slot::{Slot, Surroundings};
use crate::{Context, Error, Result, files};

/// How often erasures that have failed, or that another server began, are taken up.
const SWEEP: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Identity {
    id: String,
    #[serde(default)]
    pool: Option<String>,
}

pub struct Base {
    pub name: String,
    /// It stays when the name changes.
    pub id: String,
    pub pool: Arc<Pool>,
    pub slots: Vec<Arc<Slot>>,
    /// The folder of the channel and the modules.
    pub programs: PathBuf,
    eraser: Thread,
    _alone: File,
}

impl Base {
    /// Takes over what runs, and starts to look after it.
    pub fn start(config: &Config) -> Result<Self> {
        let alone = files::monopolize(&config.state, "lostwax-board")?;
        let (id, pool) = identify(config)?;
        let programs = config.programs.clone().map_or_else(own_folder, Ok)?;
        let around = Arc::new(Surroundings {
            pool: pool.clone(),
            commons: Commons::new(config.share.into(), config.slots.len()),
            program: backend_program(config)?,
            programs: programs.clone(),
            macs_in_use: Mutex::default(),
        });
        let volumes = pool.all()?.into_iter();
        let volumes =
            volumes.filter_map(|it| it.inspect_err(|error| tracing::error!("{error}")).ok());
        let mut volumes: Vec<_> = volumes
            .filter(|it| it.holder.as_ref().is_some_and(|holder| holder.base == id))
            .collect();
        let mut slots = Vec::new();
        for (index, slot) in config.slots.iter().enumerate() {
            let holder = Holder {
                base: id.clone(),
                slot: slot.name.clone(),
            };
            let volume = volumes
                .extract_if(.., |it| it.holder.as_ref() == Some(&holder))
                .next();
            slots.push(Arc::new(Slot::open(
                config,
                index,
                holder,
                volume,
                around.clone(),
            )?));
        }
        if let Some(Holder { slot, .. }) = volumes.pop().and_then(|it| it.holder) {
            return Err(Error::Conflict(format!(
                "the slot {slot} has a volume, but is not in the configuration; put it back until that is deleted"
            )));
        }
        for slot in &slots {
            let slot = Arc::clone(slot);
            thread::spawn(move || slot.look_after());
        }
        Ok(Self {
            name: config.name.clone(),
            id,
            eraser: thread::spawn(erase_for_ever(pool.clone())).thread().clone(),
            pool,
            slots,
            programs,
            _alone: alone,
        })
    }

    pub fn slot(&self, name: &str) -> Option<&Arc<Slot>> {
        self.slots.iter().find(|slot| slot.config.name == name)
    }

    /// The slot here that has it.
    pub fn slot_of(&self, holder: Option<&Holder>) -> Option<&Arc<Slot>> {
        self.slot(&holder.filter(|it| it.base == self.id)?.slot)
    }

    pub fn change_modules(&self, volume: &Volume, changes: &ModuleChanges) -> Result<Volume> {
        match self.slot_of(volume.holder.as_ref()) {
            Some(slot) => slot.act(|guest| guest.change_modules(&volume.id, changes)),
            None => self.pool.change_modules(&volume.id, None, changes),
        }
    }

    /// A file is gone at once, and a target is erased in the background.
    pub fn delete_volume(&self, id: &str) -> Result<()> {
        let volume = self.pool.get(id)?;
        match self.slot_of(volume.holder.as_ref()) {
            _ if volume.is_erasing => {}
            Some(slot) => slot.act(|guest| guest.condemn_volume(id))?,
            None => self.pool.condemn(id, None)?,
        }
        if volume.target.is_none() {
            return self.pool.erase(&volume);
        }
        self.eraser.unpark();
        Ok(())
    }
}

fn identify(config: &Config) -> Result<(String, Arc<Pool>)> {
    let path = config.state.join("base.json");
    let known: Option<Identity> = files::load(&path)?;
    let (id, known_pool) = known.map_or_else(|| (files::random_id(), None), |it| (it.id, it.pool));
    let pool = Pool::open(&config.pool, &id, known_pool.as_deref())?;
    if known_pool.is_none() {
        let (id, pool) = (id.clone(), Some(pool.id.clone()));
        files::save(&path, &Identity { id, pool })?;
    }
    Ok((id, Arc::new(pool)))
}

/// A path, so that a replaced file is what the next back end runs.
pub(crate) fn backend_program(config: &Config) -> Result<PathBuf> {
    let beside = || own_folder().map(|it| it.join("lostwax-backend"));
    let program = config.backend.clone().map_or_else(beside, Ok)?;
    program
        .metadata()
        .to(format_args!("find {}", program.display()))?;
    Ok(program)
}

fn erase_for_ever(pool: Arc<Pool>) -> impl FnOnce() {
    move || loop {
        let volumes = pool.all().into_iter().flatten().flatten();
        for volume in volumes.filter(|it| it.is_erasing) {
            if let Err(error) = pool.erase(&volume) {
                tracing::warn!("{error}; trying again");
            }
        }
        thread::park_timeout(SWEEP);
    }
}
