//! The daemon's hold on a back end, none of whose words it relies on.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use lostwax_backend::protocol::socket::{self, SocketType};
use lostwax_backend::protocol::{Handle, Handles, Mailbox, Order, Plan, Status};
use lostwax_backend::wait::is_readable;
use serde::Serialize;

use crate::process::Process;
use crate::{Context, Result, files};

const PATIENCE: Duration = Duration::from_secs(10);
const TIME_TO_QUIT: Duration = Duration::from_millis(50);

// In a slot's runtime folder.
const RECORD: &str = "backend.pid";
const CONTROL: &str = "backend.sock";
pub(crate) const SCROLLBACK: &str = "console";

pub struct Backend {
    process: Process,
    mailbox: Mailbox,
    /// Its latest answer.
    pub status: Status,
}

impl Backend {
    /// Returns once it is confined and stands by. It has touched nothing of the guest's.
    pub fn spawn(program: &Path, slot: &str, plan: &Plan) -> Result<Self> {
        let doing = format_args!("start {}", program.display());
        let (mailbox, theirs) = Mailbox::pair().to(doing)?;
        let mut command = Command::new(program);
        command.arg(slot).env_clear().current_dir("/");
        let process = Process::spawn(command.stdin(theirs.0).stdout(Stdio::null())).to(doing)?;
        drop(command);
        let mut backend = Self::of(process, mailbox);
        backend.exchange(plan, &Handles::default()).to(doing)?;
        Ok(backend)
    }

    /// The one that an earlier daemon left, and what it holds for us. One that is mute is ended.
    pub fn adopt(folder: &Path) -> Result<Option<(Self, Handles)>> {
        let Some(process) = Process::adopt(&folder.join(RECORD)) else {
            return Ok(None);
        };
        let Ok(socket) = socket::connect(&folder.join(CONTROL), SocketType::SEQPACKET) else {
            return process.kill().map(|()| None);
        };
        let mut backend = Self::of(process, Mailbox(socket));
        let lent = backend.exchange(&Order::Lend, &Handles::default());
        Ok(lent.ok().map(|handles| (backend, handles)))
    }

    fn of(process: Process, mailbox: Mailbox) -> Self {
        let status = Status::default();
        Self {
            process,
            mailbox,
            status,
        }
    }

    /// Gives it the guest, by `Order::ServeBoard` or `Order::ServeVm`. From then on it outlives us.
    pub fn serve(&mut self, folder: &Path, order: Order, handles: Handles) -> Result<()> {
        let control = socket::listen::<OwnedFd>(&folder.join(CONTROL), SocketType::SEQPACKET);
        let scrollback = files::private().open(folder.join(SCROLLBACK));
        let doing = format_args!("write to {}", folder.display());
        let handles = handles
            .with(Handle::Control, control.to(doing)?)
            .with(Handle::Scrollback, scrollback.to(doing)?);
        self.process.record(&folder.join(RECORD))?;
        self.order_with(order, &handles)
    }

    pub fn order(&mut self, order: Order) -> Result<()> {
        self.order_with(order, &Handles::default())
    }

    pub fn order_with(&mut self, order: Order, handles: &Handles) -> Result<()> {
        self.exchange(&order, handles)
            .map(drop)
            .to("reach the back end")
    }

    /// A failure ends the back end: what it has taken in is no longer known.
    fn exchange(&mut self, message: &impl Serialize, handles: &Handles) -> io::Result<Handles> {
        let answer = self.mailbox.send(message, handles).and_then(|()| {
            let is_prompt = is_readable(&self.mailbox, PATIENCE)?;
            is_prompt
                .then(|| self.mailbox.receive())
                .ok_or(io::ErrorKind::TimedOut)?
        });
        let (status, handles) = answer.map_err(|error| {
            let _seen_later = self.process.kill();
            match error.kind() {
                io::ErrorKind::TimedOut => io::Error::other("it did not answer"),
                _ => io::Error::other("it has ended, and the log says why"),
            }
        })?;
        self.status = status;
        Ok(handles)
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

    /// Its I/O may go on in the kernel or at a server for a while yet.
    pub fn end(&self) -> Result<()> {
        if self.mailbox.send(&Order::Quit, &Handles::default()).is_ok() {
            self.process.ends_within(TIME_TO_QUIT);
        }
        self.process.kill()
    }
}
