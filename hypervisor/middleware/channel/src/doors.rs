//! The way to each port's module.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::protocol::{Handle, Handles, Mailbox};

/// Its clones are the same doors. So a change holds for the device's thread as soon as it is made.
#[derive(Clone, Default)]
pub struct Doors(Arc<Mutex<BTreeMap<u32, Mailbox>>>);

impl Doors {
    pub fn set(&self, port: u32, door: Option<Mailbox>) {
        match door {
            Some(door) => self.lock().insert(port, door),
            None => self.lock().remove(&port),
        };
    }

    /// A new stream to the port's module, unless there is none, or it has died or lets nobody in.
    pub(crate) fn enter(&self, port: u32) -> Option<OwnedFd> {
        let doors = self.lock();
        let door = doors.get(&port)?;
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let (ours, theirs) =
            rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None).ok()?;
        let handles = Handles::default().with(Handle::Connection, theirs);
        door.send(&(), &handles).ok().map(|()| ours)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, Mailbox>> {
        self.0.lock().expect("a panic ends the process")
    }
}
