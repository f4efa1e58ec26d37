//! What a back end gives up before it looks at anything of a guest's. It must have one thread.

use std::fmt::Display;
use std::io;

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use libc::*;
use lostwax_common::syscalls::{allow_only, guarded};
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// A scrollback, and a log that is a file, must fit beside the smallest volume.
const LEAST_FILE_LIMIT: u64 = 64 << 20;

/// None of these opens a file, makes a socket or a process, or acts on another process.
#[rustfmt::skip]
const CALLS: &[c_long] = &[
    SYS_ppoll, SYS_io_uring_enter, SYS_pwrite64,
    SYS_accept4, SYS_recvmsg, SYS_sendmsg, SYS_recvfrom, SYS_sendto,
    // The journals that QEMU keeps for us.
    SYS_memfd_create, SYS_ftruncate,
];

pub fn enter(user: Option<u32>, volume_bytes: u64) -> io::Result<()> {
    limit(volume_bytes).map_err(failed("resource limits"))?;
    drop_privileges(user).map_err(failed("its own user"))?;
    match hide_everything().map_err(failed("Landlock"))? {
        RulesetStatus::NotEnforced => {
            let cure = "this kernel has none; use Linux 5.13 or later, with `landlock` in `lsm=`";
            return Err(failed("Landlock")(cure));
        }
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => {}
    }
    let also = vec![
        guarded(SYS_prctl, 0, !0, PR_SET_NAME),
        guarded(SYS_fcntl, 1, !0, F_ADD_SEALS),
    ];
    allow_only(CALLS, also).map_err(failed("seccomp"))
}

fn limit(volume_bytes: u64) -> io::Result<()> {
    // A write past the limit is then an error, and no death.
    let _if_blocked_already = vmm_sys_util::signal::block_signal(SIGXFSZ);
    let file_bytes = volume_bytes.max(LEAST_FILE_LIMIT);
    for (resource, limit) in [
        (Resource::Fsize, file_bytes),
        (Resource::Core, 0),
        (Resource::Nofile, 256),
    ] {
        let (current, maximum) = (Some(limit), Some(limit));
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}

fn drop_privileges(user: Option<u32>) -> rustix::io::Result<()> {
    if let Some(id) = user {
        let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
        thread::set_thread_groups(&[])?;
        thread::set_thread_res_gid(gid, gid, gid)?;
        thread::set_thread_res_uid(uid, uid, uid)?;
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, none)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
}

/// With no rule, all that this kernel can forbid is forbidden.
fn hide_everything() -> Result<RulesetStatus, landlock::RulesetError> {
    let ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?;
    Ok(ruleset.create()?.restrict_self()?.ruleset)
}

fn failed<E: Display>(means: &str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("cannot confine the back end with {means}: {error}"))
}
