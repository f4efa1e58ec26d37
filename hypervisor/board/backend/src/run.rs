//! The first thread: it confines the process, starts the others, and takes the daemon's orders.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc;
use std::time::Duration;
use std::{panic, process, thread};

use io_uring::IoUring;
use libc::*;
use lostwax_cell::sandbox::{self, Cell};
use lostwax_cell::wait::{Waits, is_readable};
use lostwax_common::syscalls::guarded;
use lostwax_iobond::data::{self, Bond, Function};
use rustix::net::SocketFlags;

use crate::console::{Scrollback, Serial};
use crate::disk::{self, Disk, Source};
use crate::net::{self, Net};
use crate::protocol::{DiskStatus, Handle, Handles, Mailbox, NetStatus, Order, Plan, Status};
use crate::transport::Transport;
use crate::volume::{self, Kind};
use crate::worker::{Reins, Worker, harness};

/// How long the devices get to reach a tidy point. They can be cut off anywhere.
const GRACE: Duration = Duration::from_millis(20);

const OPEN_FILES: u64 = 256;

/// None of these opens a file, makes a socket or a process, or acts on another process.
#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_ppoll, SYS_io_uring_enter, SYS_pwrite64,
    SYS_accept4, SYS_recvmsg, SYS_sendmsg, SYS_recvfrom, SYS_sendto,
    // The journals that QEMU keeps for us.
    SYS_memfd_create, SYS_ftruncate,
];

/// Serves one guest, as the daemon on standard input says, until it is told to quit.
pub fn run() -> io::Result<()> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    let daemon = Mailbox(io::stdin().as_fd().try_clone_to_owned()?);
    let (plan, _): (Plan, _) = daemon.receive()?;
    let source = plan.fill.as_deref().map(Source::connect).transpose()?;
    let ((disk, disk_worker), (net, net_worker)) = (harness()?, harness()?);
    let crew = Crew {
        ring: volume::ring()?,
        source,
        disk: disk_worker,
        net: net_worker,
    };
    sandbox::enter(Cell {
        user: plan.user,
        file_bytes: plan.volume_bytes,
        open_files: OPEN_FILES,
        folder: None,
        calls: CALLS,
        guarded: vec![guarded(SYS_fcntl, 1, !0, F_ADD_SEALS)],
    })?;
    let backend = Backend {
        plan,
        daemon: Some(daemon),
        crew: Some(crew),
        post: None,
        has_volume: false,
        disk,
        net,
        uplink: Handles::default(),
        connection: Handles::default(),
    };
    if let Some(ended) = backend.serve()? {
        let _whether_in_time = ended.recv_timeout(GRACE);
    }
    Ok(())
}

/// What the devices' threads start with.
struct Crew {
    ring: IoUring,
    source: Option<Source>,
    disk: Worker<disk::Order, DiskStatus>,
    net: Worker<net::Order, NetStatus>,
}

/// What a back end has once it serves a guest.
struct Post {
    listener: OwnedFd,
    serial: Serial,
    scrollback: Scrollback,
    /// It is disconnected once the devices' threads have ended.
    ended: mpsc::Receiver<Infallible>,
}

struct Backend {
    plan: Plan,
    daemon: Option<Mailbox>,
    crew: Option<Crew>,
    post: Option<Post>,
    has_volume: bool,
    disk: Reins<disk::Order, DiskStatus>,
    net: Reins<net::Order, NetStatus>,
    /// Kept open while no daemon runs, and lent to the next.
    uplink: Handles,
    connection: Handles,
}

impl Backend {
    fn serve(mut self) -> io::Result<Option<mpsc::Receiver<Infallible>>> {
        self.answer(&Handles::default());
        // One that is only standing by ends with its daemon.
        while self.daemon.is_some() || self.post.is_some() {
            let mut waits = Waits::default();
            self.daemon.iter().for_each(|daemon| waits.readable(daemon));
            if let Some(post) = &self.post {
                waits.readable(&post.listener);
                post.serial.watch(&mut waits);
            }
            waits.sleep()?;
            if let Some(post) = &mut self.post {
                post.serial.listen(&post.scrollback);
                if is_readable(&post.listener, Duration::ZERO)? {
                    let accepted = rustix::net::accept_with(&post.listener, SocketFlags::CLOEXEC);
                    self.daemon = accepted.ok().map(Mailbox);
                }
            }
            let Some(daemon) = &self.daemon else { continue };
            if is_readable(daemon, Duration::ZERO)? {
                match daemon.receive() {
                    Ok((Order::Quit, _)) => break,
                    Ok((order, handles)) => self.obey(order, handles)?,
                    Err(_) => self.daemon = None,
                }
            }
        }
        Ok(self.post.map(|post| post.ended))
    }

    fn obey(&mut self, order: Order, mut handles: Handles) -> io::Result<()> {
        let mut lent = Handles::default();
        match order {
            Order::ServeBoard => self.serve_board(handles)?,
            Order::ServeVm => self.serve_vm(handles)?,
            Order::Volume(kind) => {
                self.has_volume = true;
                if kind != Kind::File {
                    self.connection = handles.try_clone()?;
                }
                self.disk
                    .order(disk::Order::Volume(kind, handles.take(Handle::Volume)?));
            }
            Order::FailFlushes => self.disk.order(disk::Order::FailFlushes),
            Order::Uplink => {
                self.uplink = handles.try_clone()?;
                self.net.order(net::Order::Uplink(handles));
            }
            Order::Limit(limits) => {
                self.disk.order(disk::Order::Limit(limits));
                self.net.order(net::Order::Limit(limits));
            }
            Order::Type(bytes) => self
                .post
                .iter()
                .for_each(|post| post.serial.type_in(&bytes)),
            Order::Lend => lent = self.uplink.try_clone()?.and(self.connection.try_clone()?),
            Order::Report | Order::Quit => {}
        }
        self.answer(&lent);
        Ok(())
    }

    fn answer(&mut self, handles: &Handles) {
        let status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            disk: DiskStatus {
                has_volume: self.has_volume,
                ..self.disk.status()
            },
            net: self.net.status(),
        };
        self.daemon
            .take_if(|daemon| daemon.send(&status, handles).is_err());
    }

    fn serve_board(&mut self, mut handles: Handles) -> io::Result<()> {
        let bond = Bond {
            window: handles.map(Handle::DataWindow, data::WINDOW_BYTES)?,
            // A card need not have the channel's function.
            shadow: handles.map(Handle::ShadowMemory, Function::Network.shadow_bytes())?,
        };
        let serial = Serial::Card {
            line: bond.serial(),
            interrupt: handles.take(Handle::SerialInterrupt)?,
            doorbell: handles.take(Handle::SerialDoorbell)?,
        };
        let disk = Transport::shadow(
            &bond,
            Function::Disk,
            &disk::offer(&self.plan),
            &mut handles,
        )?;
        let net = Transport::shadow(
            &bond,
            Function::Network,
            &net::offer(&self.plan),
            &mut handles,
        )?;
        self.start(disk, net, serial, handles)
    }

    fn serve_vm(&mut self, mut handles: Handles) -> io::Result<()> {
        let serial = Serial::Vm(handles.take(Handle::SerialSocket)?);
        let disk = Transport::direct(Function::Disk, &disk::offer(&self.plan), &mut handles)?;
        let net = Transport::direct(Function::Network, &net::offer(&self.plan), &mut handles)?;
        self.start(disk, net, serial, handles)
    }

    fn start(
        &mut self,
        disk: Transport,
        net: Transport,
        serial: Serial,
        mut handles: Handles,
    ) -> io::Result<()> {
        let twice = || io::Error::other("it was given a second guest");
        let crew = self.crew.take().ok_or_else(twice)?;
        let (running, ended) = mpsc::channel();
        self.post = Some(Post {
            listener: handles.take(Handle::Control)?,
            serial,
            scrollback: Scrollback(handles.take(Handle::Scrollback)?),
            ended,
        });
        let (plan, same_plan) = (self.plan.clone(), self.plan.clone());
        spawn("disk", running.clone(), move || {
            crew.disk
                .run(Disk::new(&plan, crew.ring, crew.source), disk)
        })?;
        spawn("net", running, move || {
            crew.net.run(Net::new(&same_plan), net)
        })
    }
}

fn spawn(
    name: &'static str,
    running: mpsc::Sender<Infallible>,
    work: impl FnOnce() -> io::Result<()> + Send + 'static,
) -> io::Result<()> {
    let thread = thread::Builder::new().name(name.into());
    let body = move || match work() {
        Ok(()) => drop(running),
        // The VM has been powered off.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => process::exit(0),
        Err(error) => {
            log::error!("the {name} has stopped: {error}");
            process::exit(1);
        }
    };
    thread.spawn(body).map(drop)
}
