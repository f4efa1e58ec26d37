//! The system calls that a decoder may make. Any other fails as if the kernel lacked it, which
//! makes libraries fall back to older ones (`clone3` to `clone`, io_uring to `ppoll`).
//!
//! None makes a socket or a process, changes a file, or acts on another process. That holds for
//! root too.

use std::collections::BTreeMap;

use libc::*;
use seccompiler::{
    BpfProgram, Error, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

#[rustfmt::skip]
const COMPUTING: &[c_long] = &[
    // Descriptors that are open.
    SYS_read, SYS_pread64, SYS_preadv, SYS_write, SYS_writev, SYS_lseek, SYS_close,
    SYS_fstat, SYS_newfstatat, SYS_statx,
    // Memory.
    SYS_brk, SYS_mmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_munmap,
    // Threads.
    SYS_futex, SYS_set_robust_list, SYS_rseq, SYS_sched_yield, SYS_sched_getaffinity,
    SYS_getpid, SYS_gettid, SYS_exit, SYS_exit_group,
    // Its own signals.
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    // Time and chance.
    SYS_getrandom, SYS_gettimeofday, SYS_clock_gettime, SYS_clock_nanosleep,
];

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

/// A call that is allowed if `argument & mask == value`.
struct Guarded {
    call: c_long,
    argument: u8,
    mask: u64,
    value: u64,
}

/// For an argument of type `int`, whose upper half the kernel ignores.
fn guarded(call: c_long, argument: u8, mask: c_int, value: c_int) -> Guarded {
    Guarded {
        call,
        argument,
        mask: mask.cast_unsigned().into(),
        value: value.cast_unsigned().into(),
    }
}

fn computing_guarded() -> Vec<Guarded> {
    let own_id = std::process::id().cast_signed();
    let mut calls = vec![
        guarded(SYS_clone, 0, CLONE_THREAD, CLONE_THREAD),
        // For `abort`.
        guarded(SYS_tgkill, 0, !0, own_id),
    ];
    let commands = [F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_DUPFD_CLOEXEC];
    calls.extend(commands.map(|command| guarded(SYS_fcntl, 1, !0, command)));
    calls
}

pub(super) fn allow_computing() -> Result<(), Error> {
    allow_only(COMPUTING, computing_guarded())
}

pub(super) fn allow_reading_program() -> Result<(), Error> {
    let mut calls = computing_guarded();
    let changes = O_ACCMODE | O_CREAT | O_TRUNC;
    calls.push(guarded(SYS_openat, 2, changes, O_RDONLY));
    // Limits can be read: the pointer to new ones is null.
    calls.push(Guarded {
        mask: u64::MAX,
        ..guarded(SYS_prlimit64, 2, 0, 0)
    });
    allow_only(&[COMPUTING, READING_PROGRAM].concat(), calls)
}

fn allow_only(free: &[c_long], guarded: Vec<Guarded>) -> Result<(), Error> {
    let mut rules: BTreeMap<_, _> = free.iter().map(|&call| (call, Vec::new())).collect();
    for it in guarded {
        let comparison = SeccompCmpOp::MaskedEq(it.mask);
        let width = SeccompCmpArgLen::Qword;
        let condition = SeccompCondition::new(it.argument, width, comparison, it.value)?;
        let rule = SeccompRule::new(vec![condition])?;
        rules.entry(it.call).or_default().push(rule);
    }
    let otherwise = SeccompAction::Errno(ENOSYS.cast_unsigned());
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules, otherwise, SeccompAction::Allow, architecture)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
