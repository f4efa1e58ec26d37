//! The first thread: it confines the process, starts the device's, and takes orders.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use std::{panic, process, thread};

use libc::*;
use lostwax_backend::transport::Transport;
use lostwax_backend::worker::{Reins, Worker, harness};
use lostwax_cell::sandbox::{self, Cell};
use lostwax_cell::wait::{Waits, is_readable};
use lostwax_common::syscalls::guarded;
use lostwax_iobond::data::{self, Bond, Function};
use rustix::net::SocketFlags;

use crate::protocol::{Handle, Handles, Mailbox, Order, Plan, Status};
use crate::{Doors, MAX_CONNECTIONS, Vsock, offer};

/// For doors, eventfds, and the regions of a VM's memory.
const SPARE_FILES: u64 = 256;

#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_ppoll, SYS_epoll_ctl, SYS_epoll_pwait,
    SYS_accept4, SYS_recvmsg, SYS_sendmsg, SYS_recvfrom, SYS_sendto, SYS_shutdown,
];

/// Serves one guest, as the supervisor on standard input says, until it is told to quit.
pub fn run() -> io::Result<()> {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        report(panic);
        process::abort();
    }));
    let supervisor = Mailbox(io::stdin().as_fd().try_clone_to_owned()?);
    let (plan, _): (Plan, _) = supervisor.receive()?;
    let ((reins, worker), doors) = (harness()?, Doors::default());
    let channel = Channel {
        supervisor: Some(supervisor),
        listener: None,
        crew: Some((worker, Vsock::new(doors.clone())?)),
        reins,
        doors,
    };
    sandbox::enter(Cell {
        user: plan.user,
        file_bytes: 0,
        open_files: MAX_CONNECTIONS as u64 + SPARE_FILES,
        folder: None,
        calls: CALLS,
        // Only streams: a pair of datagram sockets could send to any other by its path.
        guarded: vec![guarded(SYS_socketpair, 1, !SOCK_CLOEXEC, SOCK_STREAM)],
    })?;
    channel.serve()
}

struct Channel {
    supervisor: Option<Mailbox>,
    /// Where the next supervisor comes.
    listener: Option<OwnedFd>,
    /// What the device's thread starts with.
    crew: Option<(Worker<Infallible, Status>, Vsock)>,
    reins: Reins<Infallible, Status>,
    doors: Doors,
}

impl Channel {
    /// It can be cut off anywhere, so the device's thread is not waited for.
    fn serve(mut self) -> io::Result<()> {
        self.answer();
        while self.supervisor.is_some() || self.listener.is_some() {
            let mut waits = Waits::default();
            self.supervisor.iter().for_each(|it| waits.readable(it));
            self.listener.iter().for_each(|it| waits.readable(it));
            waits.sleep()?;
            if let Some(listener) = &self.listener
                && is_readable(listener, Duration::ZERO)?
            {
                let accepted = rustix::net::accept_with(listener, SocketFlags::CLOEXEC);
                self.supervisor = accepted.ok().map(Mailbox);
            }
            if let Some(supervisor) = &self.supervisor
                && is_readable(supervisor, Duration::ZERO)?
            {
                match supervisor.receive() {
                    Ok((Order::Quit, _)) => break,
                    Ok((order, handles)) => self.obey(order, handles)?,
                    Err(_) => self.supervisor = None,
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order, mut handles: Handles) -> io::Result<()> {
        match order {
            Order::ServeBoard => {
                let bond = Bond {
                    window: handles.map(Handle::DataWindow, data::WINDOW_BYTES)?,
                    shadow: handles.map(Handle::ShadowMemory, data::SHADOW_BYTES)?,
                };
                let transport = Transport::shadow(&bond, Function::Socket, &offer(), &mut handles)?;
                self.start(transport, handles)?;
            }
            Order::ServeVm => {
                let transport = Transport::direct(Function::Socket, &offer(), &mut handles)?;
                self.start(transport, handles)?;
            }
            Order::Door(port) => {
                let door = handles.take(Handle::Door).ok();
                self.doors.set(port, door.map(Mailbox));
            }
            Order::Report | Order::Quit => {}
        }
        self.answer();
        Ok(())
    }

    fn answer(&mut self) {
        let status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            ..self.reins.status()
        };
        self.supervisor
            .take_if(|it| it.send(&status, &Handles::default()).is_err());
    }

    fn start(&mut self, transport: Transport, mut handles: Handles) -> io::Result<()> {
        let twice = || io::Error::other("it was given a second guest");
        let (worker, device) = self.crew.take().ok_or_else(twice)?;
        self.listener = handles.take(Handle::Control).ok();
        let body = move || match worker.run(device, transport) {
            Ok(()) => {}
            // The VM has been powered off.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => process::exit(0),
            Err(error) => {
                log::error!("the channel has stopped: {error}");
                process::exit(1);
            }
        };
        let thread = thread::Builder::new().name("vsock".into());
        thread.spawn(body).map(drop)
    }
}
