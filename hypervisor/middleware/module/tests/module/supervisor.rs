//! Plays the daemon and the channel for `lostwax-counter`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use lostwax_cell::socket::{self, SocketType};
use lostwax_module::protocol::{Handle, Handles, Limits, Mailbox, Order, Plan, Status};
use serde::Serialize;

pub const COUNTER: &str = env!("CARGO_BIN_EXE_lostwax-counter");
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Supervisor {
    pub process: Child,
    pub mailbox: Mailbox,
    door: Option<Mailbox>,
}

impl Supervisor {
    pub fn stand_by(folder: &Path, user: Option<u32>) -> Self {
        let (mailbox, theirs) = Mailbox::pair().unwrap();
        let process = Command::new(COUNTER).arg("a").stdin(theirs.0).spawn();
        let (process, door) = (process.unwrap(), None);
        let it = Self {
            process,
            mailbox,
            door,
        };
        let folder = File::open(folder).unwrap();
        it.send(
            &Plan { user },
            Handles::default().with(Handle::Folder, folder),
        );
        it
    }

    pub fn serve(&mut self, control: &Path) {
        self.limit(Limits::default(), 1 << 20);
        let control: OwnedFd = socket::listen(control, SocketType::SEQPACKET).unwrap();
        self.send(
            &Order::Serve,
            Handles::default().with(Handle::Control, control),
        );
        self.new_door();
    }

    pub fn new_door(&mut self) {
        let (door, theirs) = Mailbox::pair().unwrap();
        self.send(
            &Order::Door,
            Handles::default().with(Handle::Door, theirs.0),
        );
        self.door = Some(door);
    }

    pub fn limit(&self, limits: Limits, quota_bytes: u64) {
        let order = Order::Limit {
            limits,
            quota_bytes,
        };
        self.send(&order, Handles::default());
    }

    fn send(&self, message: &impl Serialize, handles: Handles) -> Status {
        self.mailbox.send(message, &handles).unwrap();
        self.mailbox.receive().unwrap().0
    }

    pub fn status(&self) -> Status {
        self.send(&Order::Report, Handles::default())
    }

    pub fn connect(&self) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let handles = Handles::default().with(Handle::Connection, theirs);
        self.door.as_ref().unwrap().send(&(), &handles).unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        ours
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

/// The next number, unless the connection is closed.
pub fn count(mut stream: &UnixStream) -> Option<u64> {
    stream.write_all(b"+").ok()?;
    answer(stream)
}

pub fn answer(stream: &UnixStream) -> Option<u64> {
    let line = BufReader::new(stream).lines().next()?;
    Some(line.ok()?.parse().unwrap())
}

#[track_caller]
pub fn until(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(5));
    }
}
