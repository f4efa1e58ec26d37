//! Running a decoder in a process of its own, which can reach nothing but the image.
//!
//! The process is this program again (see `entry`), with an empty environment. It has the image as
//! standard input and a socket as standard output. If it gives up, it leaves a [`Fault`] on standard
//! error. Nothing that it says is trusted.

mod confine;
mod entry;
mod syscalls;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use super::DiskFormat;
use super::fault::Fault;
use super::format::Compression;
pub(super) use confine::LANDLOCK_VARIABLE;

/// Holds the [`Job`] of a decoder process.
const JOB_VARIABLE: &str = "LOSTWAX_DECODER_JOB";

/// How long a decoder may keep silent. Its longest step is the walk of a disk's tables.
const PATIENCE: Duration = Duration::from_secs(120);

/// How long a decoder that has hung up gets to finish dying, so that the cause is its own.
const GRACE: Timespec = Timespec {
    tv_sec: 5,
    tv_nsec: 0,
};

const MAX_COMPLAINT_BYTES: u64 = 4096;

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Job {
    /// Undo the compression of what comes over the socket.
    Unpack(Compression),
    /// Send the image's layout.
    Survey(DiskFormat),
    /// Send the image's layout, and then the bytes of its runs.
    ReadQcow2 { threads: usize },
    /// Become qemu-nbd. The socket is one that listens.
    Qemu {
        program: PathBuf,
        format: DiskFormat,
        needs_landlock: bool,
    },
}

/// A running decoder. Dropping it ends the process.
pub(super) struct Decoder {
    process: Child,
    socket: UnixStream,
}

impl Decoder {
    pub fn start(job: &Job, image: Option<&File>) -> Result<Self, Fault> {
        let (ours, theirs) = UnixStream::pair().map_err(cannot_start)?;
        Self::start_with(job, image, ours, theirs.into())
    }

    pub fn start_with(
        job: &Job,
        image: Option<&File>,
        socket: UnixStream,
        theirs: OwnedFd,
    ) -> Result<Self, Fault> {
        let spawn = || {
            socket.set_read_timeout(Some(PATIENCE))?;
            socket.set_write_timeout(Some(PATIENCE))?;
            let image = image.map(File::try_clone).transpose()?;
            // This path holds even after an upgrade has replaced the program's file.
            Command::new("/proc/self/exe")
                .arg0("lostwax-decoder")
                .env_clear()
                .env(JOB_VARIABLE, serde_json::to_string(job)?)
                // Each of glibc's arenas takes 64 MiB of the address space that is limited.
                .env("MALLOC_ARENA_MAX", "2")
                .current_dir("/")
                .stdin(image.map_or_else(Stdio::null, Stdio::from))
                .stdout(theirs)
                .stderr(Stdio::piped())
                .spawn()
        };
        let process = spawn().map_err(cannot_start)?;
        Ok(Self { process, socket })
    }

    /// Has an exchange with the decoder. If that fails, this ends it and finds out why.
    pub fn talk<T>(
        &mut self,
        exchange: impl FnOnce(&mut UnixStream) -> io::Result<T>,
    ) -> Result<T, Fault> {
        exchange(&mut self.socket).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => Fault::Stopped("hung, and was ended".into()),
            ErrorKind::InvalidData => Fault::Stopped("gave an answer that makes no sense".into()),
            _ => self.post_mortem().unwrap_or_else(Fault::from),
        })
    }

    fn post_mortem(&mut self) -> io::Result<Fault> {
        let mut stderr = self.process.stderr.take().ok_or(ErrorKind::BrokenPipe)?;
        // With no events asked for, this waits for the pipe to be closed.
        _ = poll(
            &mut [PollFd::new(&stderr, PollFlags::empty())],
            Some(&GRACE),
        );
        self.process.kill()?;
        let status = self.process.wait()?;
        let mut complaint = Vec::new();
        (&mut stderr)
            .take(MAX_COMPLAINT_BYTES)
            .read_to_end(&mut complaint)?;
        if let Ok(fault) = serde_json::from_slice(&complaint) {
            return Ok(fault);
        }
        let complaint = String::from_utf8_lossy(&complaint);
        Ok(match complaint.split_once(entry::QEMU_CANNOT_OPEN) {
            Some((_, rest)) if status.signal().is_none() => {
                let cause = rest.split_once("': ").map_or(rest, |(_, cause)| cause);
                Fault::damaged(cause.to_owned())
            }
            _ => Fault::Stopped(format!(
                "crashed or ran out of memory ({status}) {complaint}"
            )),
        })
    }
}

impl Drop for Decoder {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

pub(super) fn cannot_start(error: io::Error) -> Fault {
    Fault::NoSandbox(format!("its process does not start: {error}"))
}
