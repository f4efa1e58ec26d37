//! The daemon's hold on a sandboxed process, none of whose words it relies on.
//!
//! Back ends, channels and modules all get a plan on standard input, answer once they are confined,
//! and then answer each order with their status.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Mailbox};
use lostwax_cell::wait::is_readable;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::process::Process;
use crate::{Context, Result};

const PATIENCE: Duration = Duration::from_secs(10);
const TIME_TO_QUIT: Duration = Duration::from_millis(50);

// The extensions of its two files in a runtime folder.
const RECORD: &str = "pid";
const CONTROL: &str = "sock";

/// The status of one kind of process, which also names the orders that it takes.
pub trait Answer: Default + DeserializeOwned {
    type Order: Serialize;
    const REPORT: Self::Order;
    const QUIT: Self::Order;
}

/// A failure to reach it ends it: what it has taken in is no longer known.
pub struct Confined<S> {
    process: Process,
    mailbox: Mailbox,
    /// Its latest answer.
    pub status: S,
    unanswered: usize,
    /// For the next answer.
    deadline: Instant,
}

impl<S: Answer> Confined<S> {
    /// It stands by once it has answered, and has then touched nothing of the guest's.
    pub(crate) fn launch(
        program: &Path,
        slot: &str,
        plan: &impl Serialize,
        handles: &Handles,
    ) -> Result<Self> {
        let doing = format_args!("start {}", program.display());
        let (mailbox, theirs) = Mailbox::pair().to(doing)?;
        mailbox.send(plan, handles).to(doing)?;
        let mut command = Command::new(program);
        command.arg(slot).env_clear().current_dir("/");
        let process = Process::spawn(command.stdin(theirs.0).stdout(Stdio::null())).to(doing)?;
        Ok(Self::of(process, mailbox, 1))
    }

    /// The one that an earlier daemon recorded there. One that does not listen is ended.
    pub fn find(place: &Path) -> Result<Option<Self>> {
        let Some(process) = Process::adopt(&place.with_extension(RECORD)) else {
            return Ok(None);
        };
        match socket::connect(&place.with_extension(CONTROL), SocketType::SEQPACKET) {
            Ok(socket) => Ok(Some(Self::of(process, Mailbox(socket), 0))),
            Err(_) => process.kill().map(|()| None),
        }
    }

    fn of(process: Process, mailbox: Mailbox, unanswered: usize) -> Self {
        Self {
            process,
            mailbox,
            status: S::default(),
            unanswered,
            deadline: Instant::now() + PATIENCE,
        }
    }

    /// Makes it known to the next daemon. Returns the `Control` for its order to serve.
    pub(crate) fn record(&self, place: &Path) -> Result<Handles> {
        let path = place.with_extension(CONTROL);
        let control = socket::listen::<OwnedFd>(&path, SocketType::SEQPACKET);
        let control = control.to(format_args!("listen at {}", path.display()))?;
        self.process.record(&place.with_extension(RECORD))?;
        Ok(Handles::default().with(Handle::Control, control))
    }

    /// Gives an order, and leaves the answer for later.
    pub(crate) fn post(&mut self, order: &S::Order, handles: &Handles) -> io::Result<()> {
        let sent = self.mailbox.send(order, handles);
        sent.map_err(|error| self.fail(&error))?;
        if self.unanswered == 0 {
            self.deadline = Instant::now() + PATIENCE;
        }
        self.unanswered += 1;
        Ok(())
    }

    pub(crate) fn has_answered(&self) -> bool {
        self.unanswered == 0
    }

    /// Takes the answers that come within that time. Returns the handles of the last.
    pub(crate) fn hear(&mut self, within: Duration) -> io::Result<Handles> {
        let (until, mut handles) = (Instant::now() + within, Handles::default());
        while self.unanswered > 0 {
            let left = until.saturating_duration_since(Instant::now());
            if is_readable(&self.mailbox, left)? {
                let answer = self.mailbox.receive();
                (self.status, handles) = answer.map_err(|error| self.fail(&error))?;
                self.unanswered -= 1;
            } else if Instant::now() >= self.deadline {
                return Err(self.fail(&ErrorKind::TimedOut.into()));
            } else {
                break;
            }
        }
        Ok(handles)
    }

    /// Waits for every answer. After a failure, the process has ended.
    pub(crate) fn hear_out(&mut self) -> io::Result<Handles> {
        self.hear(PATIENCE)
            .inspect_err(|_| drop(self.process.kill()))
    }

    pub(crate) fn exchange(&mut self, order: &S::Order, handles: &Handles) -> io::Result<Handles> {
        self.post(order, handles)
            .inspect_err(|_| drop(self.process.kill()))?;
        self.hear_out()
    }

    fn fail(&self, error: &io::Error) -> io::Error {
        self.process.doom();
        match error.kind() {
            ErrorKind::TimedOut => io::Error::new(ErrorKind::TimedOut, "it did not answer"),
            _ => io::Error::other("it has ended, and the log says why"),
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id
    }

    pub fn is_running(&self) -> bool {
        self.process.is_running()
    }

    /// Readable once it has ended.
    pub fn deathwatch(&self) -> Option<OwnedFd> {
        self.process.as_fd().try_clone_to_owned().ok()
    }

    /// Readable once it has answered, or ended.
    pub(crate) fn mailbox(&self) -> BorrowedFd<'_> {
        self.mailbox.as_fd()
    }

    /// Its I/O may go on in the kernel or at a server for a while yet.
    pub fn end(&self) -> Result<()> {
        if self.mailbox.send(&S::QUIT, &Handles::default()).is_ok() {
            self.process.ends_within(TIME_TO_QUIT);
        }
        self.process.kill()
    }
}
