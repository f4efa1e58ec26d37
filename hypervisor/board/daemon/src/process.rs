//! A process that outlives the daemon, and that the next daemon can tell from a stranger.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use lostwax_cell::wait::is_readable;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions};

use crate::{Context, Result};

/// A process that is in the middle of I/O dies only once that has ended.
const DYING: Duration = Duration::from_secs(20);

/// How often a supervisor looks at its processes.
pub const TICK: Duration = Duration::from_millis(100);

pub struct Process {
    pub id: u32,
    fd: OwnedFd,
}

impl Process {
    /// It gets a group of its own, so that a Ctrl-C for the daemon spares it.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        Self::open(command.process_group(0).spawn()?.id())
    }

    fn open(id: u32) -> io::Result<Self> {
        let pid = Pid::from_raw(id.cast_signed()).ok_or(io::ErrorKind::NotFound)?;
        let fd = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
        Ok(Self { id, fd })
    }

    /// The id, and when the process began. A reboot empties the runtime folder.
    fn signature(&self) -> io::Result<String> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id))?;
        let fields = stat.rsplit_once(')').map(|(_, fields)| fields);
        let began = fields.and_then(|it| it.split_whitespace().nth(19));
        Ok(format!(
            "{} {}\n",
            self.id,
            began.ok_or(io::ErrorKind::InvalidData)?
        ))
    }

    pub fn record(&self, path: &Path) -> Result<()> {
        let written = self.signature().and_then(|text| fs::write(path, text));
        written.to(format_args!("write {}", path.display()))
    }

    /// The one that was recorded there, if it still runs.
    pub fn adopt(path: &Path) -> Option<Self> {
        let text = fs::read_to_string(path).ok()?;
        let process = Self::open(text.split(' ').next()?.parse().ok()?).ok()?;
        (process.signature().ok()? == text && process.is_running()).then_some(process)
    }

    /// Whether it is the one that listens at the other end.
    pub fn is_at(&self, socket: &impl AsFd) -> bool {
        let peer = rustix::net::sockopt::socket_peercred(socket);
        peer.is_ok_and(|peer| peer.pid.as_raw_pid().cast_unsigned() == self.id)
    }

    pub fn is_running(&self) -> bool {
        !self.ends_within(Duration::ZERO)
    }

    pub fn ends_within(&self, time: Duration) -> bool {
        let has_ended = is_readable(&self.fd, time).unwrap_or(false);
        if has_ended {
            let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
            let _unless_adopted = rustix::process::waitid(WaitId::PidFd(self.fd.as_fd()), options);
        }
        has_ended
    }

    /// Kills it, and does not wait.
    pub fn doom(&self) {
        let _unless_ended = rustix::process::pidfd_send_signal(&self.fd, Signal::KILL);
    }

    pub fn kill(&self) -> Result<()> {
        self.doom();
        let stuck = || io::Error::other("it is stuck in the kernel; check the volumes' storage");
        let ended = self.ends_within(DYING).then_some(()).ok_or_else(stuck);
        ended.to(format_args!("end process {}", self.id))
    }
}

/// It is readable once the process has ended.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// Says whether one of them was readable within that time.
pub fn await_any(watches: &[OwnedFd], time: Duration) -> bool {
    let watch = |fd| PollFd::new(fd, PollFlags::IN);
    let mut fds: Vec<_> = watches.iter().map(watch).collect();
    let time = Timespec::try_from(time).ok();
    rustix::io::retry_on_intr(|| poll(&mut fds, time.as_ref())) != Ok(0)
}

/// The one that this program is in.
pub fn own_folder() -> Result<PathBuf> {
    let program = std::env::current_exe().to("find this program")?;
    Ok(program.with_file_name(""))
}

/// `id`, if we can become it. We cannot as an ordinary user, nor as the root of a user namespace
/// that lacks it, and then have no privileges on the host to drop.
pub fn user_to_become(id: u32) -> Option<u32> {
    let covers = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().flat_map(str::parse).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id.into()))
    };
    let is_mapped =
        fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.lines().any(covers));
    (rustix::process::geteuid().is_root() && is_mapped).then_some(id)
}
