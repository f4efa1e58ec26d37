//! The start of a decoder process.
//!
//! A decoder needs a fresh address space: one that is merely forked would hold the server's keys.
//! So the program is run again, and turns into a decoder before its `main`. That works for every
//! program that links this crate, and there is no second file to install or to keep in step.

#![expect(unsafe_code, reason = "only a link section runs code before `main`")]

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, IntoRawFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command};

use serde_json::json;

use super::super::decode::{qcow2, unpack};
use super::super::layout::Layout;
use super::{DiskFormat, Fault, JOB_VARIABLE, Job, confine};

/// How qemu-nbd begins its complaint about an image.
pub(super) const QEMU_CANNOT_OPEN: &str = "Failed to blk_new_open";

// SAFETY: the C runtime calls each entry of `.init_array` as a C function, once it is itself ready.
// What `enter` uses of the standard library needs no set-up by `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static ENTER: extern "C" fn() = enter;

extern "C" fn enter() {
    let Ok(job) = std::env::var(JOB_VARIABLE) else {
        return;
    };
    let job = serde_json::from_str(&job).map_err(|error| Fault::NoSandbox(error.to_string()));
    if let Err(fault) = job.and_then(run) {
        let complaint = serde_json::to_vec(&fault).unwrap_or_default();
        _ = io::stderr().write_all(&complaint);
        process::exit(1);
    }
    process::exit(0);
}

fn run(job: Job) -> Result<(), Fault> {
    // What the program inherited from its own parent may lack close-on-exec.
    // SAFETY: nothing in this process owns a descriptor yet.
    unsafe { close_fds::close_open_fds(3, &[]) };
    match job {
        Job::Unpack(compression) => unpack::run(compression, &confined()?.1),
        Job::Survey(format) => {
            let (image, mut socket) = confined()?;
            Ok(Layout::of(&image, format)?.send(&mut socket)?)
        }
        Job::ReadQcow2 { threads } => {
            let (image, socket) = confined()?;
            qcow2::run(image, socket, threads)
        }
        Job::Qemu {
            program,
            format,
            needs_landlock,
        } => become_qemu(&program, format, needs_landlock),
    }
}

/// Returns the image and the socket, which are all that is left of the world.
fn confined() -> Result<(File, File), Fault> {
    let image = io::stdin().as_fd().try_clone_to_owned()?;
    let socket = io::stdout().as_fd().try_clone_to_owned()?;
    confine::as_decoder()?;
    Ok((image.into(), socket.into()))
}

fn become_qemu(program: &Path, format: DiskFormat, needs_landlock: bool) -> Result<(), Fault> {
    // Socket activation expects descriptor 3, which is the lowest that is free.
    let listener = rustix::io::dup(io::stdout()).map_err(io::Error::from)?;
    let _kept_across_exec = listener.into_raw_fd();
    confine::as_program(program, io::stdin().as_fd(), needs_landlock)?;
    let file = json!({"driver": "file", "filename": "/proc/self/fd/0", "locking": "off"});
    let mut image = json!({"driver": format.name(), "file": file, "backing": null});
    if format == DiskFormat::Vhd {
        image["driver"] = "vpc".into();
        image["force_size_calc"] = "current_size".into();
    }
    let error = Command::new(program)
        .args(["--read-only", &format!("json:{image}")])
        .env_remove(JOB_VARIABLE)
        .env("LISTEN_FDS", "1")
        .env("LISTEN_PID", process::id().to_string())
        .exec();
    let program = program.display();
    Err(Fault::NoSandbox(format!("{program} does not run: {error}")))
}
