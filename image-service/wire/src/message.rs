//! What a node asks, and what the service answers.
//!
//! The order of fields and variants here is the wire format. Within a version, an enum may gain
//! variants at its end and nothing else may change.

use alloc::string::String;

use serde::{Deserialize, Serialize};

use crate::{Fetch, Fragment, MacAddress, Plan};

/// The longest log line, cause or reason, so that any message fits the smallest datagram.
pub const MAX_TEXT_BYTES: usize = 1000;

/// Pairs a response with its request. Tags rise within a session; a repeat keeps its tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tag(pub u64);

/// The content of a sealed packet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message<T> {
    pub tag: Tag,
    pub body: T,
}

/// From a node. The service may answer any of them with [`Reply::Refused`].
///
/// A revoked deployment keeps its key, so that its node can trust the news: it is still answered
/// `Describe`, `Report` and `Farewell`, and nothing it says changes the record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Brief`].
    Describe,
    /// Answered by [`Reply::Plan`]. The first that succeeds fixes the view, and later ones must
    /// name the same machine and disk. A refusal is recorded as the deployment's error.
    Bind {
        machine: MacAddress,
        disk: DiskIdentity,
    },
    /// Answered by [`Reply::Done`] once the state is durable, or if it was reached before. Refused
    /// out of order: `Streaming` needs a binding, and `Complete` needs `Streaming`.
    Record(Milestone),
    /// The heartbeat. Answered by [`Reply::Orders`]. One that a later tag overtook is not kept.
    Report(Status),
    /// Answered by [`Reply::Done`]. `boot` is random for each run of the hypervisor, whose lines
    /// are numbered upwards: one that is not past the last of its `boot` is a repeat.
    Log { boot: u64, line: u64, text: String },
    /// The hypervisor has stopped, and this is the deployment's error. Answered by [`Reply::Done`].
    /// A later `Bind` that succeeds clears it.
    Fail { cause: String },
    /// The last report, at [`Stage::Left`]. Answered by [`Reply::Done`] once durable.
    Farewell(Status),
    /// Answered by the wanted [`Response::Fragment`]s. Needs a binding.
    Fetch(Fetch),
}

/// From the service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Response<'a> {
    Fragment(#[serde(borrow)] Fragment<'a>),
    Reply(Reply),
}

/// An answer that takes one datagram.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// The reason is for an operator, and at most [`MAX_TEXT_BYTES`] long.
    Refused(String),
    Brief(Brief),
    Plan(Plan),
    Orders(Orders),
}

/// Where a deployment stands. It only moves forwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    New,
    Streaming,
    Complete,
    Revoked,
}

/// The states that a node may record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Milestone {
    Streaming,
    Complete,
}

/// What a node needs to pick its root disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brief {
    pub state: State,
    /// The smallest disk that the view fits on.
    pub required_bytes: u64,
    /// The image's sector size.
    pub sector_bytes: u32,
    pub hints: DiskHints,
    /// The disk of an earlier `Bind`.
    pub bound: Option<DiskIdentity>,
}

/// The operator's root device hints, all of which must match. Each text is at most 128 bytes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskHints {
    pub serial: Option<String>,
    /// In hexadecimal, with or without `0x`.
    pub wwn: Option<String>,
    pub model: Option<String>,
    /// The disk's size, rounded down.
    pub size_gib: Option<u64>,
}

/// A disk, as it describes itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskIdentity {
    pub serial: String,
    pub model: String,
    pub wwn: Option<u64>,
    pub bytes: u64,
    pub sector_bytes: u32,
}

/// What the service wants of a running hypervisor.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Orders {
    pub state: State,
    pub background_copy: bool,
    /// The deployment is complete and the disk is the boot device.
    pub leave: bool,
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
}

/// What the copy has been waiting on for too long.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stall {
    Service,
    Disk,
}

/// A hypervisor's own account of itself. Counts of traffic and exits restart with each boot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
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
}
