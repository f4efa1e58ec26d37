//! What a decoder gives up before it looks at an image. None of it takes privileges.

use std::fmt::Display;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError,
    RulesetStatus, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use super::{Fault, syscalls};

/// Set to `optional`, it lets qemu-nbd run on a kernel without Landlock.
pub(in crate::import) const LANDLOCK_VARIABLE: &str = "LOSTWAX_LANDLOCK";

const LIMITS: [(Resource, u64); 5] = [
    (Resource::As, 1 << 30),
    // It is also the size of each of qemu's threads.
    (Resource::Stack, 8 << 20),
    (Resource::Nofile, 64),
    (Resource::Fsize, 0),
    (Resource::Core, 0),
];

/// What the dynamic linker reads.
const LIBRARIES: [&str; 6] = [
    "/etc/ld.so.cache",
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/local/lib",
];

/// For our own decoders. They cannot so much as ask to open a file, so Landlock would add nothing.
pub(super) fn as_decoder() -> Result<(), Fault> {
    limit().map_err(failed("resource limits"))?;
    syscalls::allow_computing().map_err(failed("seccomp"))
}

/// For `program`, which has yet to be loaded and opens `image` by name. Landlock decides which files.
pub(super) fn as_program(
    program: &Path,
    image: BorrowedFd<'_>,
    needs_landlock: bool,
) -> Result<(), Fault> {
    limit().map_err(failed("resource limits"))?;
    let status = hide_files(program, image).map_err(failed("Landlock"))?;
    if status == RulesetStatus::NotEnforced && needs_landlock {
        return Err(Fault::NoLandlock);
    }
    syscalls::allow_reading_program().map_err(failed("seccomp"))
}

fn limit() -> rustix::io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    for (resource, limit) in LIMITS {
        let limit = Some(getrlimit(resource).maximum.unwrap_or(limit).min(limit));
        let (current, maximum) = (limit, limit);
        setrlimit(resource, Rlimit { current, maximum })?;
    }
    Ok(())
}

fn hide_files(program: &Path, image: BorrowedFd<'_>) -> Result<RulesetStatus, RulesetError> {
    let mut loadable = LIBRARIES.map(PathBuf::from).to_vec();
    loadable.push(program.into());
    // A program in PREFIX/bin may have its libraries in PREFIX/lib.
    loadable.extend(program.ancestors().nth(2).map(|prefix| prefix.join("lib")));
    let load = AccessFs::ReadFile | AccessFs::Execute;
    // What later versions can forbid, seccomp already does.
    let restriction = Ruleset::default()
        .handle_access(AccessFs::from_all(ABI::V1))?
        .create()?
        .add_rules(path_beneath_rules(loadable, load))?
        .add_rule(PathBeneath::new(image, AccessFs::ReadFile))?
        .restrict_self()?;
    Ok(restriction.ruleset)
}

fn failed<E: Display>(means: &str) -> impl Fn(E) -> Fault {
    move |error| Fault::NoSandbox(format!("{means}: {error}"))
}
