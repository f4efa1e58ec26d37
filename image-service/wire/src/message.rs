//! What a node asks, and what the service answers.
//!
//! The order of fields and variants here is the wire format. Within a version, an enum may gain
//! variants at its end and nothing else may change.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::multicast::{Ask, Sharing};
use crate::{
    Candidate, DiskIdentity, Errand, FenceStatus, Fetch, Finding, Fragment, MacAddress, Orders,
    Plan, Profile, Progress, Status, TransferId, Verdict,
};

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
/// `Describe`, `Report`, `Patrol` and `Farewell`, and nothing it says changes the record.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Brief`] or [`Reply::ResidentBrief`].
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
    /// The last report, at the stage `Left` or `Stayed`. Answered by [`Reply::Done`] once durable.
    Farewell(Status),
    /// Answered by the wanted [`Response::Fragment`]s. Needs a binding.
    Fetch(Fetch),
    /// Answered by [`Reply::Matches`].
    Offer(Candidate),
    /// Adds to the recording of a boot profile, which had `start` chunks before these. With `last`
    /// it becomes the image's. Answered by [`Reply::Done`], also if it is of no use.
    Trace {
        start: u32,
        /// At most [`MAX_TRACE_CHUNKS`](crate::MAX_TRACE_CHUNKS).
        chunks: Vec<u32>,
        last: bool,
    },
    /// Answered by the [`Reply::Plan`] of an earlier `Bind`, and changes nothing.
    Locate,
    /// Answered by [`Reply::Sharing`], perhaps only once other nodes have asked too. One that a
    /// later tag overtook is not answered. A service from before multicast answers none.
    Share(Ask),
    /// A `Fail` that blames the machine. A service from before check reports answers none.
    Decline { misfit: Misfit, cause: String },
    /// Adds to a check's report, counting from 0. Answered by [`Reply::Done`] once durable.
    Found { index: u8, finding: Finding },
    /// Ends the report, and with it the check. Answered by [`Reply::Done`] once durable.
    Checked,
    /// From either end of a transfer, about once a second. Answered by [`Reply::Verdict`]. A
    /// destination's first says that it listens, and a source is sent only after that.
    Progress {
        transfer: TransferId,
        progress: Progress,
    },
    /// From a destination that has all of the instance: the compare-and-swap that makes it the
    /// owner, and binds its deployment. Answered by [`Reply::Verdict`] once durable.
    HandOver {
        transfer: TransferId,
        machine: MacAddress,
        disk: DiskIdentity,
    },
    /// Ends a transfer, unless it is committed. Answered by [`Reply::Verdict`] once durable.
    Abort { transfer: TransferId, cause: String },
    /// From the destination of a dry run, which it ends. Answered by [`Reply::Verdict`].
    Fit { transfer: TransferId },
    /// `Describe`, from a hypervisor that keeps a fence. Each of the two is refused where the other
    /// is due. A service from before fences answers none.
    DescribeFenced,
    /// From such a hypervisor, beside its heartbeat. Answered by [`Reply::Epoch`].
    Patrol(FenceStatus),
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
    /// Whether the disk matches all the deployment's root device hints.
    Matches(bool),
    Sharing(Sharing),
    /// The brief of a deployment whose hypervisor is to stay once the disk is whole.
    ResidentBrief(Brief),
    /// In place of a brief for a node that was booted for it, and of orders for a resident one.
    Errand(Errand),
    Verdict(Verdict),
    /// That of the fence's current rules. A revoked deployment has none.
    Epoch(Option<u64>),
}

/// Why a machine will not do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Misfit {
    /// Lostwax does not support it, though another way of deploying may.
    Hardware,
    /// It has no disk that suits the image and the hints.
    Disk,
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

/// What a node needs to know before it touches a disk.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brief {
    pub state: State,
    /// The smallest disk that the view fits on.
    pub required_bytes: u64,
    /// The image's sector size.
    pub sector_bytes: u32,
    /// The disk of an earlier `Bind`.
    pub bound: Option<DiskIdentity>,
    pub profile: Profile,
    /// How long ago the last `Report` came, which tells a rescue whether a hypervisor still runs.
    pub report_age_ms: Option<u64>,
}
