//! One module of one guest: its process, its folder, its door and its limits.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use lostwax_backend::protocol::{Handle, Handles, Limits, Mailbox};
use lostwax_module::protocol::{Order, Plan, Status};

use super::keeper::Keeper;
use super::kind::{Kind, program};
use super::{Channel, ModuleView, Site};
use crate::confined::{Answer, Confined};
use crate::share::{DiskDemand, Gauge};
use crate::{Context, Error, Result, files};

/// Of what a module says of itself.
const MAX_TROUBLE_CHARS: usize = 500;

impl Answer for Status {
    type Order = Order;
    const REPORT: Order = Order::Report;
    const QUIT: Order = Order::Quit;
}

pub struct Module {
    pub kind: Kind,
    pub keeper: Keeper<Status>,
    /// Whether the channel that runs now can reach it.
    pub has_door: bool,
    allowed: Limits,
    /// `None` until the process has been told of it, and of `allowed`.
    quota_bytes: Option<u64>,
    gauge: Gauge,
}

impl Module {
    pub fn adopt(kind: Kind, site: &Site) -> Result<Self> {
        let place = site.runtime.join(kind.name());
        Ok(Self {
            kind,
            keeper: Keeper::adopt(format!("the module {kind}"), place)?,
            has_door: false,
            allowed: Limits::default(),
            quota_bytes: None,
            gauge: Gauge::default(),
        })
    }

    /// Restarts it if it has ended, and measures its demand.
    pub fn tend(&mut self, site: &Site, data: &Path, quota_bytes: u64, channel: &mut Channel) {
        let is_fresh = self.keeper.check();
        match &self.keeper.running {
            Some(it) if is_fresh => self
                .gauge
                .read(it.status.flow, [self.allowed.iops, self.allowed.disk_bytes]),
            Some(_) => {}
            None => self.gauge = Gauge::default(),
        }
        let kind = self.kind;
        if let Some(successor) = self.keeper.successor(|| launch(kind, site, data)) {
            let _shown_as_trouble = self.take_over(successor, quota_bytes, channel);
        }
        if !self.has_door && self.keeper.running.is_some() && channel.running.is_some() {
            // Only a lack of descriptors fails this, and the next round tries again.
            if let Ok(door) = self.make_door(channel) {
                self.keeper.post(&Order::Door, &door);
            }
        }
    }

    /// With the program that is installed now. If that does not start, the old one goes on.
    pub fn replace(
        &mut self,
        site: &Site,
        data: &Path,
        quota_bytes: u64,
        channel: &mut Channel,
    ) -> Result<()> {
        let successor = self.keeper.await_ready(launch(self.kind, site, data)?)?;
        self.take_over(successor, quota_bytes, channel)
    }

    fn take_over(
        &mut self,
        successor: Confined<Status>,
        quota_bytes: u64,
        channel: &mut Channel,
    ) -> Result<()> {
        // The channel has the new door first, so that a guest whose connection ends waits behind it.
        let (door, limits, kind) = (self.make_door(channel), self.allowed, self.kind);
        let limit = Order::Limit {
            limits,
            quota_bytes,
        };
        (self.quota_bytes, self.gauge) = (Some(quota_bytes), Gauge::default());
        self.keeper.install(successor, |it, control| {
            let serve = || {
                it.post(&limit, &Handles::default())?;
                it.post(&Order::Serve, &control)?;
                it.post(&Order::Door, &door?)
            };
            serve().to(format_args!("start the module {kind}"))
        })
    }

    /// Gives the channel one end, and returns the module's.
    fn make_door(&mut self, channel: &mut Channel) -> io::Result<Handles> {
        let (outer, inner) = Mailbox::pair()?;
        let door = |end: Mailbox| Handles::default().with(Handle::Door, end.0);
        let order = lostwax_channel::protocol::Order::Door(self.kind.port());
        channel.post(&order, &door(outer));
        self.has_door = true;
        Ok(door(inner))
    }

    pub fn demand(&self) -> DiskDemand {
        self.gauge.demand
    }

    pub fn limit(&mut self, limits: Limits, quota_bytes: u64) {
        // Limits change all the time, and must not pile up before one that is slow.
        let is_behind = self.keeper.running.iter().any(|it| !it.has_answered());
        if self.quota_bytes != Some(quota_bytes) || (self.allowed != limits && !is_behind) {
            (self.allowed, self.quota_bytes) = (limits, Some(quota_bytes));
            let order = Order::Limit {
                limits,
                quota_bytes,
            };
            self.keeper.post(&order, &Handles::default());
        }
    }

    pub fn trouble(&self) -> Option<String> {
        let running = self.keeper.running.as_ref();
        match running.and_then(|it| it.status.trouble.as_ref()) {
            Some(words) => {
                let words: String = words.chars().take(MAX_TROUBLE_CHARS).collect();
                Some(format!("the module {} cannot serve: {words:?}", self.kind))
            }
            None => self.keeper.trouble().map(Into::into),
        }
    }

    pub fn view(&self) -> Option<ModuleView> {
        self.keeper.running.as_ref().map(|it| ModuleView {
            kind: self.kind,
            id: it.id(),
            status: it.status.clone(),
            allowed: self.allowed,
            quota_bytes: self.quota_bytes,
        })
    }
}

fn launch(kind: Kind, site: &Site, data: &Path) -> Result<Confined<Status>> {
    let plan = Plan {
        user: site.user(kind.number()),
    };
    let handles = Handles::default().with(Handle::Folder, open_folder(data, kind)?);
    let program = program(&site.programs, kind.name());
    Confined::launch(&program, &site.name, &plan, &handles)
}

/// The module owns its folder but not the one above, and we never open what is in it.
fn open_folder(data: &Path, kind: Kind) -> Result<File> {
    let path = data.join(kind.name());
    files::make_folder(&path)?;
    files::sync_folder(data)?;
    match files::sync_folder(&data.join("..")) {
        // Then it was not we who made `data`.
        Err(Error::Failed { cause, .. }) if cause.kind() == io::ErrorKind::PermissionDenied => {}
        other => other?,
    }
    let folder = File::options()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | libc::O_NOFOLLOW)
        .open(&path);
    folder.to(format_args!(
        "open {}, which must be a folder and no link",
        path.display()
    ))
}
