//! The first thread: it confines the process, takes the supervisor's orders, and answers the door.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use lostwax_cell::wait::{Waits, is_readable};
use rustix::net::SocketFlags;

use crate::host::Host;
use crate::protocol::{Handle, Handles, Mailbox, Order, Plan};
use crate::{Folder, Module, sandbox};

pub fn run<M: Module>() -> io::Result<()> {
    let supervisor = Mailbox(io::stdin().as_fd().try_clone_to_owned()?);
    let (plan, mut handles): (Plan, _) = supervisor.receive().map_err(|error| {
        let cure = "to run it by hand, give --folder, --quota and --listen";
        io::Error::other(format!("no supervisor sent a plan ({error}); {cure}"))
    })?;
    let folder = Folder::from(handles.take::<OwnedFd>(Handle::Folder)?);
    sandbox::enter(plan.user, &folder)?;
    let desk = Desk {
        host: Host::<M>::new(folder),
        supervisor: Some(supervisor),
        control: None,
        door: None,
    };
    desk.attend()
}

struct Desk<M> {
    host: Arc<Host<M>>,
    supervisor: Option<Mailbox>,
    /// It has one once it serves.
    control: Option<OwnedFd>,
    door: Option<Mailbox>,
}

impl<M: Module> Desk<M> {
    fn attend(mut self) -> io::Result<()> {
        self.answer();
        // One that is only standing by ends with its supervisor.
        while self.supervisor.is_some() || self.control.is_some() {
            let mut waits = Waits::default();
            self.supervisor.iter().for_each(|it| waits.readable(it));
            if let Some(control) = &self.control {
                waits.readable(control);
                self.door.iter().for_each(|door| waits.readable(door));
            }
            waits.sleep()?;
            if let Some(control) = &self.control {
                if is_readable(control, Duration::ZERO)? {
                    let accepted = rustix::net::accept_with(control, SocketFlags::CLOEXEC);
                    self.supervisor = accepted.ok().map(Mailbox);
                }
                self.answer_door()?;
            }
            let Some(supervisor) = &self.supervisor else {
                continue;
            };
            if is_readable(supervisor, Duration::ZERO)? {
                match supervisor.receive() {
                    Ok((Order::Quit, _)) => break,
                    Ok((order, handles)) => self.obey(order, handles)?,
                    Err(_) => self.supervisor = None,
                }
            }
        }
        Ok(())
    }

    fn answer_door(&mut self) -> io::Result<()> {
        if let Some(door) = &self.door
            && is_readable(door, Duration::ZERO)?
        {
            let knock = door.receive();
            match knock.and_then(|((), mut handles)| handles.take(Handle::Connection)) {
                Ok(stream) => self.host.admit(stream),
                Err(_) => self.door = None,
            }
        }
        Ok(())
    }

    fn obey(&mut self, order: Order, mut handles: Handles) -> io::Result<()> {
        match order {
            Order::Serve => {
                self.control = Some(handles.take(Handle::Control)?);
                let host = self.host.clone();
                let thread = thread::Builder::new().name("open".into());
                thread.spawn(move || host.open_or_log())?;
            }
            Order::Door => self.door = Some(Mailbox(handles.take(Handle::Door)?)),
            Order::Limit {
                limits,
                quota_bytes,
            } => self.host.limit(limits, quota_bytes),
            Order::Report | Order::Quit => {}
        }
        self.answer();
        Ok(())
    }

    fn answer(&mut self) {
        let status = self.host.status();
        self.supervisor
            .take_if(|it| it.send(&status, &Handles::default()).is_err());
    }
}
