//! A node's part in a transfer: a migration, a checkpoint, a snapshot or a restore.
//!
//! The instance itself travels on a connection of its own. These messages only start and end that.

use alloc::vec::Vec;
use core::fmt;
use core::net::Ipv4Addr;
use core::str::FromStr;

use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use crate::identity::parse_hex;
use crate::{DeploymentId, ParseIdError, Selector};

/// Names a transfer. It travels in clear and is no secret.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TransferId(pub [u8; 16]);

impl FromStr for TransferId {
    type Err = ParseIdError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        parse_hex(text).map(Self)
    }
}

impl fmt::Display for TransferId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        DeploymentId(self.0).fmt(f)
    }
}

/// The secret of one transfer's connection. It is wiped when dropped, and never printed.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransferKey(pub [u8; 32]);

impl fmt::Debug for TransferKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TransferKey(..)")
    }
}

impl Drop for TransferKey {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Errand {
    pub transfer: TransferId,
    pub key: TransferKey,
    pub role: Role,
    /// How long the pause should be at most.
    pub downtime_ms: u32,
    /// The devices whose state may be left behind.
    pub ignore: Vec<Selector>,
    /// The machines are compared, and nothing is written.
    pub dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    /// A resident hypervisor moves its instance to the node at this address.
    Depart(Ipv4Addr),
    /// A resident hypervisor sends its instance to the service, and keeps it.
    Checkpoint,
    /// A resident hypervisor sends the service its disk, as it is at one moment.
    Snapshot,
    /// A node with no guest sends the service its only disk.
    Export,
    /// A node with no guest waits for a [`Depart`](Self::Depart).
    Arrive,
    /// A node with no guest fetches a checkpoint from the service.
    Restore,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Step {
    #[default]
    Connecting,
    Disk,
    Memory,
    Paused,
    /// The instance runs again: here after a checkpoint or a snapshot, and else at the destination.
    Resumed,
}

/// The sender's account of a transfer. A destination has none until it has resumed the instance.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub step: Step,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
    /// What this round has yet to read.
    pub remaining_bytes: u64,
    /// On the connection, and so compressed and sealed.
    pub memory_sent_bytes: u64,
    pub disk_sent_bytes: u64,
    /// What the pause has left to read, before compression, with the CPUs' and devices' state.
    pub paused_bytes: u64,
    pub paused_ms: u32,
    pub rounds: u32,
    /// The share of time for which the guest is held, so that the copy can catch up.
    pub throttle_percent: u8,
}

/// Where a transfer stands. The last two are final.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Open,
    /// The destination owns the instance, or the service has the checkpoint or the snapshot.
    Committed,
    /// Nothing has changed hands, and nothing will.
    Aborted,
}
