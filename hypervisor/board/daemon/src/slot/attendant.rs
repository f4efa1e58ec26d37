//! Keeps a back end running for a slot that is on, with its volume, its cable and its limits.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lostwax_backend::protocol::{Handle, Handles, Limits, Order, Plan, shared_memory};
use lostwax_backend::volume::{Kind, nbd};

use super::{BackendView, Surroundings};
use crate::backend::Backend;
use crate::hardware::Hardware;
use crate::pool::{Target, Volume};
use crate::share::{self, Demand, DiskDemand, Gauge};
use crate::uplink::Uplink;
use crate::{Context, Error, Result, config};

/// How long one attempt waits for the last back end's I/O to end.
const SETTLING: Duration = Duration::from_secs(2);
/// A back end that dies younger than this is replaced only after as long.
const INFANCY: Duration = Duration::from_millis(500);

/// What a back end is to serve.
#[derive(Clone, Copy)]
pub struct Charge<'a> {
    pub mac: [u8; 6],
    pub volume: Option<&'a Volume>,
    pub limits: Limits,
    /// Of the guest's modules, with which it shares them.
    pub beside: &'a [DiskDemand],
}

struct Running {
    backend: Backend,
    has_volume: bool,
    allowed: Option<Limits>,
    /// Of the disk, and of the frames that are sent and received.
    gauges: [Gauge; 3],
}

impl Running {
    fn new(backend: Backend) -> Self {
        Self {
            has_volume: backend.status.disk.has_volume,
            allowed: None,
            gauges: Default::default(),
            backend,
        }
    }

    fn demand(&mut self) -> Demand {
        let [iops, disk_bytes, packets, bytes] = self.allowed.unwrap_or_default().to_array();
        let (status, [disk, sent, received]) = (&self.backend.status, &mut self.gauges);
        disk.read(status.disk.flow, [iops, disk_bytes]);
        sent.read(status.net.sent, [packets, bytes]);
        received.read(status.net.received, [packets, bytes]);
        let net = |kind: usize| sent.demand[kind].max(received.demand[kind]);
        [disk.demand[0], disk.demand[1], net(0), net(1)]
    }
}

pub struct Attendant {
    name: String,
    index: usize,
    user: Option<u32>,
    pub folder: PathBuf,
    around: Arc<Surroundings>,
    uplink: Uplink,
    running: Option<Running>,
    next_start: Instant,
    demand: Demand,
    /// The connection to an NBD server that the latest back end was given.
    connection: Option<OwnedFd>,
    /// A back end may have died while no daemon ran, with a connection that we cannot settle.
    unsettled_until: Option<Instant>,
    /// The last to close a block device waits until its cache is written. That is us, at power-off.
    /// It also hears of lost writes apart from the back ends, and so can tell each new one.
    anchor: Option<File>,
    has_lost_writes: bool,
}

impl Attendant {
    pub fn adopt(
        config: &config::Slot,
        index: usize,
        user: Option<u32>,
        folder: PathBuf,
        around: Arc<Surroundings>,
    ) -> Result<Self> {
        let (backend, mut lent) = Backend::adopt(&folder)?.unzip();
        let connection = lent.as_mut().and_then(|it| it.take(Handle::Volume).ok());
        let mut uplink = Uplink::new(config);
        uplink.handles = lent.unwrap_or_default();
        Ok(Self {
            name: config.name.clone(),
            index,
            user,
            folder,
            around,
            uplink,
            unsettled_until: connection.is_none().then(|| Instant::now() + SETTLING),
            running: backend.map(Running::new),
            next_start: Instant::now(),
            demand: Demand::default(),
            connection,
            anchor: None,
            has_lost_writes: false,
        })
    }

    pub fn backend(&mut self) -> Option<&mut Backend> {
        self.running.as_mut().map(|it| &mut it.backend)
    }

    pub fn view(&self) -> Option<BackendView> {
        self.running.as_ref().map(|it| BackendView {
            id: it.backend.id(),
            status: it.backend.status.clone(),
            allowed: it.allowed.unwrap_or_default(),
        })
    }

    /// Whether the back end has had time to get going.
    pub fn is_seasoned(&self) -> bool {
        self.running.is_some() && self.next_start.elapsed() >= SETTLING
    }

    pub fn has_link(&self) -> bool {
        !self.uplink.handles.is_empty()
    }

    /// Starts a back end. One that runs is ended only once the new one stands by.
    pub fn replace(&mut self, hardware: &mut dyn Hardware, charge: Charge<'_>) -> Result<()> {
        self.next_start = Instant::now() + INFANCY;
        let plan = Plan {
            user: self.user,
            mac: charge.mac,
            volume_bytes: charge.volume.map_or(0, |it| it.bytes),
            serial: charge.volume.map_or("", |it| &it.id[..20]).into(),
            fill: charge.volume.and_then(|it| it.fill.clone()),
        };
        let mut backend = Backend::spawn(&self.around.program, &self.name, &plan)?;
        let mut take_over = || {
            let (allowed, _) = self.claim(charge);
            backend.order(Order::Limit(allowed))?;
            backend.order_with(Order::Uplink, &self.uplink.handles)?;
            self.end()?;
            let (order, handles) = hardware.plug()?;
            backend.serve(&self.folder, order, handles)
        };
        take_over().inspect_err(|_| drop(backend.end()))?;
        self.running = Some(Running::new(backend));
        self.give_volume(charge.volume)
    }

    /// Mends what has broken since the last call.
    pub fn tend(&mut self, hardware: &mut dyn Hardware, charge: Charge<'_>) -> Result<()> {
        if self
            .running
            .take_if(|it| !it.backend.is_running())
            .is_some()
        {
            tracing::warn!("the back end has ended");
        }
        if self.running.is_none() && Instant::now() >= self.next_start {
            self.replace(hardware, charge)?;
        }
        let outcomes = [
            self.limit(charge),
            self.connect(),
            self.give_volume(charge.volume),
        ];
        outcomes.into_iter().collect()
    }

    pub fn connect(&mut self) -> Result<()> {
        match (self.uplink.tend()?, &mut self.running) {
            (true, Some(it)) => it.backend.order_with(Order::Uplink, &self.uplink.handles),
            _ => Ok(()),
        }
    }

    /// Divides the lower of the guest's limits and its share: for the back end, and for each module.
    pub fn claim(&self, charge: Charge<'_>) -> (Limits, Vec<Limits>) {
        let mut demand = self.demand;
        for [operations, bytes] in charge.beside {
            (demand[0], demand[1]) = (demand[0] + operations, demand[1] + bytes);
        }
        let whole = self.around.commons.claim(self.index, demand, charge.limits);
        let users = [&[[self.demand[0], self.demand[1]]], charge.beside].concat();
        let mut parts = share::divide(whole, &users);
        (parts.remove(0), parts)
    }

    pub fn limit(&mut self, charge: Charge<'_>) -> Result<()> {
        let Some(it) = &mut self.running else {
            return Ok(());
        };
        it.backend.order(Order::Report)?;
        self.has_lost_writes |= it.backend.status.disk.has_lost_writes;
        self.demand = it.demand();
        let (allowed, _) = self.claim(charge);
        let it = self.running.as_mut().expect("it was there just now");
        match it.allowed.replace(allowed) == Some(allowed) {
            true => Ok(()),
            false => it.backend.order(Order::Limit(allowed)),
        }
    }

    fn give_volume(&mut self, volume: Option<&Volume>) -> Result<()> {
        let target = volume.map(|it| self.around.pool.target_of(it));
        if let (None, Some(Target::Path(path))) = (&self.anchor, &target) {
            self.anchor = File::open(path).ok();
        }
        if self.running.as_ref().is_none_or(|it| it.has_volume) {
            return Ok(());
        }
        let (kind, fd) = match &target {
            Some(target) => self.open(target)?,
            None => (
                Kind::File,
                shared_memory("no volume", 0)
                    .to("make an empty disk")?
                    .into(),
            ),
        };
        if kind != Kind::File {
            self.connection = Some(fd.try_clone().to("keep the connection")?);
        }
        let it = self.running.as_mut().expect("it was there just now");
        it.has_volume = true;
        self.has_lost_writes |= self.anchor.as_ref().is_some_and(has_lost_writes);
        if self.has_lost_writes {
            it.backend.order(Order::FailFlushes)?;
        }
        it.backend.order_with(
            Order::Volume(kind),
            &Handles::default().with(Handle::Volume, fd),
        )
    }

    /// Only once nothing of an earlier back end can still be written to it.
    fn open(&mut self, target: &Target) -> Result<(Kind, OwnedFd)> {
        self.settle_connection(target)?;
        let deadline = Instant::now() + SETTLING;
        loop {
            match target.open() {
                Err(error)
                    if error.kind() == ErrorKind::ResourceBusy && Instant::now() < deadline =>
                {
                    thread::sleep(Duration::from_micros(500));
                }
                opened => return opened.to(format_args!("open the volume at {target}")),
            }
        }
    }

    fn settle_connection(&mut self, target: &Target) -> Result<()> {
        if let (Some(time), Target::Nbd(_)) = (self.unsettled_until.take(), target) {
            thread::sleep(time.saturating_duration_since(Instant::now()));
        }
        self.connection
            .take_if(|socket| nbd::settle(socket, SETTLING));
        match self.connection {
            Some(_) => Err(Error::Conflict(format!(
                "{target} has yet to finish the last back end's requests"
            ))),
            None => Ok(()),
        }
    }

    fn end(&mut self) -> Result<()> {
        self.running.iter().try_for_each(|it| it.backend.end())?;
        self.running = None;
        Ok(())
    }

    /// For a slot that is off.
    pub fn dismiss(&mut self) -> Result<()> {
        self.end()?;
        self.uplink.unplug();
        self.demand = Demand::default();
        self.around
            .commons
            .claim(self.index, self.demand, Limits::default());
        Ok(())
    }

    /// After a dismissal: waits until the volume has all that it will get, and another may have it.
    pub fn release(&mut self, volume: &Volume) -> Result<()> {
        let target = self.around.pool.target_of(volume);
        self.has_lost_writes = false;
        if let Target::Nbd(_) = target {
            return self.settle_connection(&target);
        }
        match self.open(&target) {
            Err(Error::Failed { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
            // Unflushed writes are a power-off's to lose, so a failure is none.
            opened => drop(File::from(opened?.1).sync_data()),
        }
        self.anchor = None;
        Ok(())
    }
}

/// Asks for the file's write errors as a flush would, but writes nothing.
#[allow(unsafe_code)]
fn has_lost_writes(file: &File) -> bool {
    // SAFETY: it takes no pointer, and the descriptor is open.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 1, libc::SYNC_FILE_RANGE_WAIT_BEFORE) != 0 }
}
