//! Lists of the system calls that a confined process may make. Any other fails as if the kernel
//! lacked it, which makes libraries fall back to older ones (`clone3` to `clone`).

use std::collections::BTreeMap;

use libc::*;
pub use seccompiler::Error;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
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

/// A call that is allowed if `argument & mask == value`.
pub struct Guarded {
    pub call: c_long,
    pub argument: u8,
    pub mask: u64,
    pub value: u64,
}

/// For an argument of type `int`, whose upper half the kernel ignores.
pub fn guarded(call: c_long, argument: u8, mask: c_int, value: c_int) -> Guarded {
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

/// Leaves this thread, and those that it starts, these calls and the ones for computing.
pub fn allow_only(free: &[c_long], guarded: Vec<Guarded>) -> Result<(), Error> {
    let free = COMPUTING.iter().chain(free);
    let mut rules: BTreeMap<_, _> = free.map(|&call| (call, Vec::new())).collect();
    for it in computing_guarded().into_iter().chain(guarded) {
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
