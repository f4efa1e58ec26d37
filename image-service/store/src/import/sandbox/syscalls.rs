//! The system calls that a decoder may make.
//!
//! None makes a socket or a process, changes a file, or acts on another process. That holds for
//! root too.

use libc::*;
use lostwax_common::syscalls::{Error, Guarded, allow_only, guarded};

#[rustfmt::skip]
const READING_PROGRAM: &[c_long] = &[
    // Loading.
    SYS_execve, SYS_set_tid_address, SYS_fstatfs, SYS_chdir,
    #[cfg(target_arch = "x86_64")] SYS_arch_prctl,
    // Calls that libraries expect never to fail.
    SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname, SYS_umask, SYS_membarrier,
    // An event loop.
    SYS_ppoll, SYS_eventfd2, SYS_signalfd4, SYS_pipe2,
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait,
    #[cfg(target_arch = "x86_64")] SYS_poll,
    #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
    // The socket that it is given.
    SYS_accept4, SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
    SYS_recvmsg, SYS_sendmsg, SYS_shutdown,
    SYS_recvfrom, SYS_sendto,
];

pub(super) fn allow_computing() -> Result<(), Error> {
    allow_only(&[], Vec::new())
}

pub(super) fn allow_reading_program() -> Result<(), Error> {
    let changes = O_ACCMODE | O_CREAT | O_TRUNC;
    // Limits can be read: the pointer to new ones is null.
    let read_limits = Guarded {
        mask: u64::MAX,
        ..guarded(SYS_prlimit64, 2, 0, 0)
    };
    let open_to_read = guarded(SYS_openat, 2, changes, O_RDONLY);
    allow_only(READING_PROGRAM, vec![open_to_read, read_limits])
}
