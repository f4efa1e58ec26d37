//! The process that holds a lease. If it ran on this machine, its death is known at once.

use std::os::unix::fs::MetadataExt;
use std::{fs, process};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub(super) struct Holder {
    /// This boot of this machine, and the namespace in which `pid` has its meaning.
    boot: String,
    namespace: u64,
    pid: i32,
}

impl Holder {
    /// `None` where there is no `/proc`.
    pub fn this_process() -> Option<Self> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        Some(Self {
            boot: boot.trim().into(),
            namespace: fs::metadata("/proc/self/ns/pid").ok()?.ino(),
            pid: process::id().try_into().ok()?,
        })
    }

    pub fn is_known_dead(&self) -> bool {
        let is_here = |us: Self| us.boot == self.boot && us.namespace == self.namespace;
        let is_gone = |pid| test_kill_process(pid) == Err(Errno::SRCH);
        Self::this_process().is_some_and(is_here)
            && Pid::from_raw(self.pid.max(0)).is_some_and(is_gone)
    }
}
