//! Transfers: migrations, checkpoints, snapshots and restores.
//!
//! A transfer's own record decides it: whichever conditional write first gives it an [`Outcome`]
//! wins. The records of its deployments only follow, and whoever reads one that lags brings it up
//! to date, so a process may die between any two writes.

mod begin;
mod settle;
mod ties;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use lostwax_wire::{
    DeploymentId, Errand, Progress, Role, Selector, TransferId, TransferKey, Verdict,
};
use serde::{Deserialize, Serialize};

pub use begin::{NewTransfer, TransferError, Wish};
pub(crate) use settle::{PREFIX, key};
pub(crate) use ties::Ties;
pub use ties::{Lineage, Side, Tie};

use crate::document::{as_optional_text, as_text};
use crate::{Binding, Checkpoint, ImageName};

/// How long the service waits for a node that it has woken, or for a replica that was at work.
const SILENCE_LIMIT: Duration = Duration::from_secs(300);
/// How long it waits for a node that must be booted first.
const BOOT_LIMIT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TransferKind {
    Migration,
    Checkpoint,
    Snapshot,
    Restore,
}

/// How far an open transfer has come. It only moves forwards.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TransferPhase {
    Waiting,
    /// A node has taken up its errand.
    Running,
    /// A replica has the one connection that the transfer gets.
    Connected,
    /// That replica has all of it, and needs the node no more.
    Storing,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The destination owns the instance.
    HandedOver {
        binding: Binding,
        residence: SocketAddr,
    },
    /// The checkpoint or the image is in the store.
    Stored,
    Fit,
    Failed(String),
    Cancelled,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Transfer {
    #[serde(with = "as_text")]
    pub id: TransferId,
    pub key: TransferKey,
    pub created: SystemTime,
    pub kind: TransferKind,
    #[serde(with = "as_optional_text")]
    pub source: Option<DeploymentId>,
    #[serde(with = "as_optional_text")]
    pub destination: Option<DeploymentId>,
    /// The source was made for this transfer, and has no instance.
    pub has_carrier: bool,
    /// Of the checkpoint or the image.
    pub name: Option<ImageName>,
    /// Of a snapshot's image.
    pub owner: Option<String>,
    pub creator: Option<String>,
    pub dry_run: bool,
    /// The destination's, if there is one, and else the source's.
    pub epoch: u64,
    /// The last figures. Until then they are in its deployments' activity.
    pub progress: Option<Progress>,
    /// When the checkpoint of a restore was taken, which tells it from a later one of its name.
    #[serde(default)]
    taken: Option<SystemTime>,
    downtime_ms: u32,
    ignore: Vec<Selector>,
    phase: TransferPhase,
    /// Where a migration's destination waits for its source.
    listener: Option<Ipv4Addr>,
    /// When it last moved on, or its replica last showed that it is alive.
    touched: SystemTime,
    outcome: Option<Outcome>,
}

impl Transfer {
    pub fn phase(&self) -> TransferPhase {
        self.phase
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    pub fn is_open(&self) -> bool {
        self.outcome.is_none()
    }

    /// Whether a node is yet to connect to the service for it.
    pub fn awaits_connection(&self) -> bool {
        let is_ours = self.kind != TransferKind::Migration;
        is_ours && self.is_open() && self.phase < TransferPhase::Connected
    }

    pub fn verdict(&self) -> Verdict {
        match self.outcome {
            None => Verdict::Open,
            Some(Outcome::HandedOver { .. } | Outcome::Stored) => Verdict::Committed,
            Some(Outcome::Fit | Outcome::Failed(_) | Outcome::Cancelled) => Verdict::Aborted,
        }
    }

    /// Its deployments, which may have been deleted.
    pub fn ends(&self) -> Vec<DeploymentId> {
        self.source.into_iter().chain(self.destination).collect()
    }

    /// The name of the checkpoint that it reads.
    pub fn restores(&self) -> Option<&ImageName> {
        self.name
            .as_ref()
            .filter(|_| self.kind == TransferKind::Restore)
    }

    pub fn is_restore_of(&self, checkpoint: &Checkpoint) -> bool {
        self.restores() == Some(&checkpoint.name) && self.taken == Some(checkpoint.created)
    }

    /// The first outcome stands.
    pub fn decide(&mut self, outcome: Outcome) {
        self.outcome.get_or_insert(outcome);
    }

    pub fn fail(&mut self, cause: &str) {
        self.decide(Outcome::Failed(cause.into()));
    }

    /// Tells whether that was a step forwards.
    pub fn advance(&mut self, to: TransferPhase) -> bool {
        let is_step = self.is_open() && to > self.phase;
        if is_step {
            self.phase = to;
            self.touch();
        }
        is_step
    }

    /// Starts a migration, whose source can now be told where to go.
    pub fn listen_at(&mut self, address: Ipv4Addr) {
        if self.advance(TransferPhase::Running) {
            self.listener = Some(address);
        }
    }

    /// Puts off the time at which the transfer counts as abandoned.
    pub fn touch(&mut self) {
        self.touched = SystemTime::now();
    }

    /// A migration never is: the service takes no part in it, and its nodes watch each other.
    fn is_abandoned(&self) -> bool {
        let needs_boot = self.has_carrier || self.kind == TransferKind::Restore;
        let limit = match (self.kind, self.phase) {
            (TransferKind::Migration, _) => return false,
            (_, TransferPhase::Waiting) if needs_boot => BOOT_LIMIT,
            _ => SILENCE_LIMIT,
        };
        self.is_open() && self.touched.elapsed().is_ok_and(|it| it > limit)
    }

    fn errand(&self, side: Side) -> Option<Errand> {
        if !self.is_open() || self.phase == TransferPhase::Storing {
            return None;
        }
        let role = match (self.kind, side) {
            (TransferKind::Migration, Side::Source) => Role::Depart(self.listener?),
            (TransferKind::Migration, _) => Role::Arrive,
            (TransferKind::Checkpoint, _) => Role::Checkpoint,
            (TransferKind::Snapshot, Side::Carrier) => Role::Export,
            (TransferKind::Snapshot, _) => Role::Snapshot,
            (TransferKind::Restore, _) => Role::Restore,
        };
        Some(Errand {
            transfer: self.id,
            key: self.key.clone(),
            role,
            downtime_ms: self.downtime_ms,
            ignore: self.ignore.clone(),
            dry_run: self.dry_run,
        })
    }

    pub fn tie(&self, side: Side) -> Tie {
        Tie {
            transfer: self.id,
            kind: self.kind,
            side,
            phase: self.phase,
            verdict: self.verdict(),
            errand: self.errand(side),
        }
    }
}
