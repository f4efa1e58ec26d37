//! A place for one tenant: a board or a VM, with its back end, its volume and its cable.

mod attendant;
mod guest;
mod settings;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use lostwax_backend::console::Scrollback;
use lostwax_backend::protocol::{Limits, Status};
use parking_lot::Mutex;

use crate::backend::SCROLLBACK;
use crate::config::{self, Config, MAX_SLOTS};
use crate::hardware::{Card, Description, Hardware, Vm, VmPlan};
use crate::middleware::{self, Middleware, Site};
use crate::pool::{Holder, Pool, Volume};
use crate::process::{TICK, await_any, user_to_become};
use crate::share::Commons;
use crate::{Error, Result, files};
use attendant::Attendant;
pub use guest::Guest;
pub use settings::{Boot, BootTarget, Duration as BootDuration};

/// What the slots of a server have in common.
pub(crate) struct Surroundings {
    pub pool: Arc<Pool>,
    pub commons: Commons,
    pub program: PathBuf,
    /// The folder of the channel and the modules.
    pub programs: PathBuf,
    /// Of the slots that are on.
    pub macs_in_use: Mutex<HashMap<[u8; 6], String>>,
}

/// A slot as it was a moment ago. Reading it never waits for hardware or storage.
#[derive(Clone, Default)]
pub struct View {
    pub hardware: Description,
    pub mac: [u8; 6],
    pub boot: Boot,
    pub limits: Limits,
    pub volume: Option<String>,
    pub backend: Option<BackendView>,
    pub middleware: middleware::View,
    pub has_link: bool,
    pub trouble: Option<String>,
    /// Until the next wipe.
    pub tenancy: Visit,
}

/// A stretch of time for which a console is let in. Ending it waits for one that is at work.
#[derive(Clone)]
pub struct Visit(Arc<Mutex<bool>>);

impl Default for Visit {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(true)))
    }
}

impl Visit {
    /// `None` once it has ended.
    pub fn during<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let is_open = self.0.lock();
        is_open.then(work)
    }

    /// Ends it, and begins the next.
    fn renew(&mut self) {
        *std::mem::take(self).0.lock() = false;
    }
}

#[derive(Clone)]
pub struct BackendView {
    pub id: u32,
    pub status: Status,
    /// The lower of the guest's limits and its share, less what its modules have of that.
    pub allowed: Limits,
}

pub struct Slot {
    pub config: config::Slot,
    folder: PathBuf,
    guest: Mutex<Guest>,
    view: Mutex<View>,
}

impl Slot {
    pub(crate) fn open(
        all: &Config,
        index: usize,
        holder: Holder,
        volume: Option<Volume>,
        around: Arc<Surroundings>,
    ) -> Result<Self> {
        let config = all.slots[index].clone();
        let [state, folder] =
            [&all.state, &all.runtime].map(|it| it.join("slots").join(&config.name));
        files::make_folder(&state)?;
        files::make_folder(&folder)?;
        // A VM and its back end are two users, so that neither can reach into the other.
        let [user, vm_user] = [0, 1].map(|n| user_to_become(all.first_user + 2 * index as u32 + n));
        let hardware: Box<dyn Hardware> = match &config.vm {
            None => Box::new(Card::new(config.card.clone().unwrap_or_default())),
            Some(vm) => Box::new(Vm::new(VmPlan {
                name: config.name.clone(),
                cpus: vm.cpus,
                memory_mib: (vm.memory.get() >> 20) as u32,
                kvm: vm.kvm,
                user: vm_user,
                code: vm.firmware_code.clone(),
                factory_variables: vm.firmware_variables.clone(),
                variables: state.join("variables.fd"),
                folder: folder.clone(),
            })),
        };
        let attendant = Attendant::adopt(&config, index, user, folder.clone(), around.clone())?;
        // After those two of every slot come one for each slot's channel, and so for each module.
        let middleware = Middleware::adopt(Site {
            name: config.name.clone(),
            runtime: folder.clone(),
            programs: around.programs.clone(),
            first_user: all.first_user + (2 * MAX_SLOTS + index) as u32,
            user_step: MAX_SLOTS as u32,
            is_vm: config.vm.is_some(),
        })?;
        let crew = (attendant, middleware);
        let guest = Guest::new(&config, &state, holder, hardware, crew, volume, around)?;
        Ok(Self {
            view: Mutex::new(guest.view()),
            guest: Mutex::new(guest),
            config,
            folder,
        })
    }

    pub fn view(&self) -> View {
        self.view.lock().clone()
    }

    /// One action at a time.
    pub fn act<T>(&self, action: impl FnOnce(&mut Guest) -> T) -> T {
        let mut guest = self.guest.lock();
        let _span = tracing::info_span!("slot", name = %self.config.name).entered();
        let outcome = action(&mut guest);
        *self.view.lock() = guest.view();
        outcome
    }

    /// Replaces the back end and the middleware, and fails unless the new ones last a moment.
    pub(crate) fn upgrade(&self) -> Result<()> {
        let known = self.view().middleware.troubles;
        let watches = self.act(|guest| guest.replace_backend().map(|()| guest.watches()))?;
        if !watches.is_empty() && await_any(&watches, 2 * TICK) && self.view().hardware.is_on {
            return Err(Error::Conflict("a new process has ended at once".into()));
        }
        let mut troubles = self.view().middleware.troubles.into_iter();
        let news = troubles.find(|it| !known.contains(it));
        news.map_or(Ok(()), |it| Err(Error::Conflict(it)))
    }

    /// There is none until the tenant's first power-on.
    pub fn scrollback(&self) -> Option<Scrollback> {
        std::fs::File::open(self.folder.join(SCROLLBACK))
            .ok()
            .map(Scrollback)
    }

    /// For ever. The death of one of its processes cuts a pause short.
    pub(crate) fn look_after(&self) {
        loop {
            await_any(&self.act(Guest::tend), TICK);
        }
    }
}
