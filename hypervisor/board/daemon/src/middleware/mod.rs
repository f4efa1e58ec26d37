//! A guest's middleware: a channel, which is its vsock device, and the modules behind that.
//!
//! A slot supervises them by this code, and so does [`lostwax-middleware`](standalone). Like back
//! ends, they outlive their supervisor, and the next one takes them over.

mod keeper;
mod kind;
mod module;
pub mod standalone;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use lostwax_backend::protocol::{Handles, Limits};
use lostwax_channel::protocol::{Order, Plan, Status};
use serde::{Deserialize, Serialize};

use crate::confined::{Answer, Confined};
use crate::process::user_to_become;
use crate::share::DiskDemand;
use crate::{Context, Result, files};
use keeper::Keeper;
use kind::{CHANNEL, program};
pub use kind::{Kind, check_quota};
use module::Module;

const ROSTER: &str = "middleware.json";

type Channel = Keeper<Status>;

/// Gets what a new channel needs to serve the guest.
pub(crate) type Plug<'a> = &'a mut dyn FnMut() -> Result<(Order, Handles)>;

/// Of the modules that are on, in bytes.
pub type Quotas = BTreeMap<Kind, u64>;

impl Answer for Status {
    type Order = Order;
    const REPORT: Order = Order::Report;
    const QUIT: Order = Order::Quit;
}

/// Where a guest's middleware runs.
pub(crate) struct Site {
    pub name: String,
    /// It must be empty after a reboot.
    pub runtime: PathBuf,
    pub programs: PathBuf,
    /// The channel's. Each kind of module has its own, a step further on.
    pub first_user: u32,
    pub user_step: u32,
    /// QEMU takes no second channel until it is started again.
    pub is_vm: bool,
}

impl Site {
    fn user(&self, number: u32) -> Option<u32> {
        user_to_become(self.first_user + number * self.user_step)
    }

    fn launch_channel(&self) -> Result<Confined<Status>> {
        let (program, user) = (program(&self.programs, CHANNEL), self.user(0));
        Confined::launch(&program, &self.name, &Plan { user }, &Handles::default())
    }
}

/// What the guest has had since its power-on.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Roster {
    /// It has a folder for each module.
    data: PathBuf,
    quotas: Quotas,
    /// Why it has none of what it should have.
    failure: Option<String>,
}

#[derive(Clone, Default)]
pub struct View {
    /// With its process id.
    pub channel: Option<(u32, Status)>,
    pub modules: Vec<ModuleView>,
    pub troubles: Vec<String>,
}

#[derive(Clone)]
pub struct ModuleView {
    pub kind: Kind,
    pub id: u32,
    pub status: lostwax_module::protocol::Status,
    /// Its part of the guest's limits.
    pub allowed: Limits,
    pub quota_bytes: Option<u64>,
}

pub(crate) struct Middleware {
    site: Site,
    roster: Roster,
    channel: Channel,
    /// One of each kind, whether it is on or not.
    modules: Vec<Module>,
}

/// Those that are on, with their quotas.
fn enlisted<'a>(
    modules: &'a mut [Module],
    roster: &'a Roster,
) -> impl Iterator<Item = (&'a mut Module, u64)> {
    let all = modules.iter_mut();
    all.filter_map(|it| roster.quotas.get(&it.kind).map(|&quota| (it, quota)))
}

impl Middleware {
    /// Takes over what runs.
    pub fn adopt(site: Site) -> Result<Self> {
        let modules = Kind::all().map(|kind| Module::adopt(kind, &site));
        Ok(Self {
            roster: files::load(&site.runtime.join(ROSTER))?.unwrap_or_default(),
            channel: Keeper::adopt("the channel".into(), site.runtime.join(CHANNEL))?,
            modules: modules.collect::<Result<_>>()?,
            site,
        })
    }

    fn save(&mut self, roster: Roster) -> Result<()> {
        if roster != self.roster {
            files::save(&self.site.runtime.join(ROSTER), &roster)?;
            self.roster = roster;
        }
        Ok(())
    }

    /// From now on these modules are kept running, and no others.
    pub fn enlist(&mut self, data: PathBuf, quotas: Quotas) -> Result<()> {
        let modules = self.modules.iter_mut();
        let mut unwanted = modules.filter(|it| !quotas.contains_key(&it.kind));
        unwanted.try_for_each(|it| it.keeper.dismiss())?;
        self.save(Roster {
            data,
            quotas,
            failure: None,
        })
    }

    /// For a guest that goes without, until its next power-on.
    pub fn give_up(&mut self, cause: &crate::Error) -> Result<()> {
        let failure = format!("the guest runs without its modules until a power cycle: {cause}");
        tracing::warn!("{failure}");
        self.dismiss()?;
        self.save(Roster {
            failure: Some(failure),
            ..Roster::default()
        })
    }

    /// Only those of enlisted modules count.
    pub fn set_quotas(&mut self, quota_of: impl Fn(Kind) -> Option<u64>) -> Result<()> {
        let mut roster = self.roster.clone();
        for (&kind, quota) in &mut roster.quotas {
            *quota = quota_of(kind).unwrap_or(*quota);
        }
        self.save(roster)
    }

    /// Returns once a new channel serves. One that runs is ended only once the new one stands by.
    pub fn replace_channel(&mut self, plug: Plug<'_>) -> Result<()> {
        let successor = self.channel.await_ready(self.site.launch_channel()?)?;
        self.connect(successor, plug)?;
        let mut running = self.channel.running.iter_mut();
        running.try_for_each(|it| it.hear_out().map(drop).to("start the channel"))
    }

    fn connect(&mut self, successor: Confined<Status>, plug: Plug<'_>) -> Result<()> {
        self.modules.iter_mut().for_each(|it| it.has_door = false);
        self.channel.install(successor, |it, control| {
            let (order, handles) = plug()?;
            let posted = it.post(&order, &handles.and(control));
            posted.to("start the channel")
        })
    }

    /// Mends what has broken since the last call. What it cannot is in the [`View`].
    pub fn tend(&mut self, plug: Option<Plug<'_>>) {
        self.channel.check();
        if let Some(plug) = plug.filter(|_| self.can_replace_channel())
            && let Some(successor) = self.channel.successor(|| self.site.launch_channel())
        {
            let _shown_as_trouble = self.connect(successor, plug);
        }
        for (module, quota) in enlisted(&mut self.modules, &self.roster) {
            module.tend(&self.site, &self.roster.data, quota, &mut self.channel);
        }
    }

    pub fn can_replace_channel(&self) -> bool {
        !self.site.is_vm && !self.roster.quotas.is_empty()
    }

    /// It stops at the first whose successor does not start. That one goes on as it is.
    pub fn replace_modules(&mut self) -> Result<()> {
        enlisted(&mut self.modules, &self.roster).try_for_each(|(module, quota)| {
            module.replace(&self.site, &self.roster.data, quota, &mut self.channel)
        })
    }

    /// Of each enlisted module, in the order in which [`limit`](Self::limit) takes their parts.
    pub fn demands(&self) -> Vec<DiskDemand> {
        let modules = self.modules.iter();
        let enlisted = modules.filter(|it| self.roster.quotas.contains_key(&it.kind));
        enlisted.map(Module::demand).collect()
    }

    pub fn limit(&mut self, parts: &[Limits]) {
        for ((module, quota), &part) in enlisted(&mut self.modules, &self.roster).zip(parts) {
            module.limit(part, quota);
        }
    }

    /// Ends the channel, and leaves the modules.
    pub fn unplug(&mut self) -> Result<()> {
        self.channel.dismiss()
    }

    /// After it, nothing has the modules' folders open.
    pub fn dismiss(&mut self) -> Result<()> {
        self.unplug()?;
        let mut modules = self.modules.iter_mut();
        modules.try_for_each(|it| it.keeper.dismiss())?;
        if self.roster != Roster::default() {
            files::remove(&self.site.runtime.join(ROSTER))?;
            self.roster = Roster::default();
        }
        Ok(())
    }

    pub fn channel(&self) -> Option<&Confined<Status>> {
        self.channel.running.as_ref()
    }

    /// One is readable when a process has ended, or a new one stands by.
    pub fn watches(&self) -> Vec<OwnedFd> {
        let modules = self.modules.iter().map(|it| it.keeper.watch());
        modules.chain([self.channel.watch()]).flatten().collect()
    }

    pub fn view(&self) -> View {
        let is_lost = self.site.is_vm && !self.roster.quotas.is_empty() && self.channel().is_none();
        let channel = match is_lost {
            true => Some("the channel has ended, and a VM gets another only by a power cycle"),
            false => self.roster.failure.as_deref().or(self.channel.trouble()),
        };
        let troubles = self.modules.iter().map(Module::trouble);
        let troubles = troubles.chain([channel.map(Into::into)]);
        View {
            channel: self.channel().map(|it| (it.id(), it.status.clone())),
            modules: self.modules.iter().filter_map(Module::view).collect(),
            troubles: troubles.flatten().collect(),
        }
    }
}
