//! What a running hypervisor reports, and what it is told in return.

use serde::{Deserialize, Serialize};

use crate::State;

/// What the service wants of a running hypervisor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub state: State,
    pub background_copy: bool,
    /// The deployment is complete and the disk is the boot device.
    pub leave: bool,
    pub moderation: Moderation,
}

/// How the background copy yields to the guest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Moderation {
    /// The guest is busy while it issues more commands a second than this.
    pub guest_io_threshold: u32,
    /// The least time between two background writes.
    pub write_interval_ms: u32,
    /// How long the copy stands back after a busy moment.
    pub suspend_interval_ms: u32,
    /// The share of time that the copy keeps meanwhile. With 0 it stops, as BMcast's does.
    pub busy_share_percent: u8,
}

impl Default for Moderation {
    fn default() -> Self {
        Self {
            guest_io_threshold: 10,
            write_interval_ms: 0,
            suspend_interval_ms: 3000,
            busy_share_percent: 5,
        }
    }
}

/// How far a boot has come.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Preparing,
    /// The disk's boot loader runs.
    Loader,
    /// The OS has taken the machine from the firmware.
    Os,
    Left,
    /// The copy is done, but this guest gave no way out. The hypervisor idles until the next boot.
    Stayed,
    /// The OS runs on a whole disk, and the hypervisor sleeps until it is [knocked](crate::knock) for.
    Resident,
}

/// What the copy has been waiting on for too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stall {
    Service,
    Disk,
    /// The guest has turned its disk controller off.
    Controller,
}

/// A hypervisor's own account of itself. Counts of traffic and exits restart with each boot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub stage: Stage,
    pub stall: Option<Stall>,
    pub filled_bytes: u64,
    pub total_bytes: u64,
    /// Uncompressed, and without holes.
    pub fetched_bytes: u64,
    pub guest_read_bytes: u64,
    pub guest_written_bytes: u64,
    /// How many CPUs run under the hypervisor.
    pub cpus: u32,
    /// Memory withheld from the guest.
    pub reserved_bytes: u64,
    pub exits: u64,
    pub guest_commands: u64,
    pub guest_reads: u64,
    /// The reads that had to wait for a chunk.
    pub guest_reads_waited: u64,
    pub exits_by_reason: Exits,
}

/// How often the guest was stopped, by what it was doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exits {
    pub doorbell: u64,
    pub disk_register: u64,
    pub apic: u64,
    pub sleep: u64,
    pub cpuid: u64,
    pub msr: u64,
    pub pci: u64,
    pub other: u64,
}
