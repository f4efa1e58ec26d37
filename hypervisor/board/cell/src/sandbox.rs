//! What a back end, a channel or a module gives up before it looks at anything of a guest's.
//! It must have one thread.

use std::fmt::Display;
use std::io;
use std::os::fd::BorrowedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus, Scope, make_bitflags,
};
use libc::*;
use lostwax_common::syscalls::{Guarded, allow_only, guarded};
use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Uid, setrlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

/// A scrollback, and a log that is a file, must fit beside the smallest volume.
const LEAST_FILE_LIMIT: u64 = 64 << 20;

/// All that a process keeps, beside the descriptors that it has or is sent.
pub struct Cell<'a> {
    /// The user and group to become.
    pub user: Option<u32>,
    /// The longest that it may make a file.
    pub file_bytes: u64,
    pub open_files: u64,
    /// Where it may have regular files and folders.
    pub folder: Option<BorrowedFd<'a>>,
    /// The system calls that it needs beyond those for computing.
    pub calls: &'a [c_long],
    pub guarded: Vec<Guarded>,
}

pub fn enter(mut cell: Cell<'_>) -> io::Result<()> {
    limit(&cell).map_err(failed("resource limits"))?;
    drop_privileges(cell.user).map_err(failed("its own user"))?;
    match hide_all_but(cell.folder).map_err(failed("Landlock"))? {
        RulesetStatus::NotEnforced => {
            let cure = "this kernel has none; use Linux 5.13 or later, with `landlock` in `lsm=`";
            return Err(failed("Landlock")(cure));
        }
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => {}
    }
    cell.guarded.push(guarded(SYS_prctl, 0, !0, PR_SET_NAME));
    allow_only(cell.calls, cell.guarded).map_err(failed("seccomp"))
}

fn limit(cell: &Cell<'_>) -> io::Result<()> {
    // A write past the limit is then an error, and no death.
    let _if_blocked_already = vmm_sys_util::signal::block_signal(SIGXFSZ);
    let file_bytes = cell.file_bytes.max(LEAST_FILE_LIMIT);
    for (resource, limit) in [
        (Resource::Fsize, file_bytes),
        (Resource::Core, 0),
        (Resource::Nofile, cell.open_files),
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

/// Where there is no rule, all that this kernel can forbid is forbidden.
fn hide_all_but(folder: Option<BorrowedFd<'_>>) -> Result<RulesetStatus, landlock::RulesetError> {
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V6))?
        .handle_access(AccessNet::from_all(ABI::V6))?
        .scope(Scope::from_all(ABI::V6))?
        .create()?;
    if let Some(folder) = folder {
        let ordinary = make_bitflags!(AccessFs::{
            ReadFile | WriteFile | Truncate | MakeReg | RemoveFile | ReadDir | MakeDir | RemoveDir
        });
        ruleset = ruleset.add_rule(PathBeneath::new(folder, ordinary))?;
    }
    Ok(ruleset.restrict_self()?.ruleset)
}

fn failed<E: Display>(means: &str) -> impl Fn(E) -> io::Error {
    move |error| io::Error::other(format!("cannot confine this process with {means}: {error}"))
}
