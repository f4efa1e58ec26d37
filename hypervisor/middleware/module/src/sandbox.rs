//! What a module gives up before it looks at anything of a guest's. It must have one thread.

use std::io;
use std::os::fd::AsFd;

use libc::*;
use lostwax_cell::sandbox::{self, Cell};
use lostwax_common::syscalls::guarded;
use rustix::fs::{AtFlags, Gid, Uid};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Folder, MOST_CONNECTIONS};

/// A backstop, with room for the stacks. A module bounds its own use, with a [`crate::Budget`].
const MEMORY_BYTES: u64 = 2 << 30;

/// None of these makes a socket, a link or a process, or acts on another process.
#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_ppoll, SYS_accept4, SYS_recvmsg, SYS_sendmsg, SYS_recvfrom, SYS_sendto,
    // Landlock keeps these to the folder.
    SYS_openat, SYS_renameat, SYS_renameat2, SYS_unlinkat,
    SYS_getdents64, SYS_fstatfs, SYS_flock,
    SYS_pwrite64, SYS_ftruncate, SYS_fallocate, SYS_fdatasync, SYS_fsync,
];

pub fn enter(user: Option<u32>, folder: &Folder) -> io::Result<()> {
    if let Some(user) = user {
        give(folder, user).map_err(|error| {
            io::Error::other(format!("cannot give the folder to user {user}: {error}"))
        })?;
    }
    let allowed = getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX);
    let memory = Some(MEMORY_BYTES.min(allowed));
    let (current, maximum) = (memory, memory);
    setrlimit(Resource::Data, Rlimit { current, maximum })?;
    sandbox::enter(Cell {
        user,
        // The quota can be raised at any time, and this could not.
        file_bytes: getrlimit(Resource::Fsize).maximum.unwrap_or(u64::MAX),
        // A socket and a scratch file for each connection.
        open_files: 2 * MOST_CONNECTIONS + 64,
        folder: Some(folder.as_fd()),
        calls: CALLS,
        guarded: vec![
            guarded(SYS_setsockopt, 2, !0, SO_RCVTIMEO),
            guarded(SYS_setsockopt, 2, !0, SO_SNDTIMEO),
        ],
    })
}

/// After a move to another slot or base, the files are another user's.
fn give(folder: &Folder, id: u32) -> io::Result<()> {
    let (user, group) = (Some(Uid::from_raw(id)), Some(Gid::from_raw(id)));
    for (name, stat) in folder.files()? {
        // A second link might be from outside.
        if stat.st_nlink == 1 && stat.st_uid != id {
            rustix::fs::chownat(folder, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(rustix::fs::fchown(folder, user, group)?)
}
