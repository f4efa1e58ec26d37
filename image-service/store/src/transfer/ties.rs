//! What a deployment's record says of its transfers, and of where its instance came from.

use std::collections::VecDeque;

use lostwax_wire::{DeploymentId, Errand, TransferId, Verdict};
use serde::{Deserialize, Serialize};

use super::{Outcome, Transfer, TransferKind, TransferPhase};
use crate::document::as_text;
use crate::{Deployment, ImageName};

/// How many transfers a node can still learn the end of. It works on one at a time.
const REMEMBERED: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    /// It has a running instance.
    Source,
    /// It was booted to send its disk.
    Carrier,
    Destination,
}

/// A deployment's copy of a transfer's record. It may lag while its verdict is open.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tie {
    #[serde(with = "as_text")]
    pub transfer: TransferId,
    pub kind: TransferKind,
    pub side: Side,
    pub phase: TransferPhase,
    pub verdict: Verdict,
    /// What the node is to do now, if anything.
    pub errand: Option<Errand>,
}

impl Tie {
    /// Whether the instance changes hands if the transfer commits.
    pub fn moves_instance(&self) -> bool {
        matches!(self.kind, TransferKind::Migration | TransferKind::Restore)
    }
}

/// The latest first. No other can be open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ties(VecDeque<Tie>);

impl Ties {
    pub fn latest(&self) -> Option<&Tie> {
        self.0.front()
    }

    pub fn find(&self, transfer: TransferId) -> Option<&Tie> {
        self.0.iter().find(|tie| tie.transfer == transfer)
    }

    fn open_mut(&mut self, transfer: TransferId) -> Option<&mut Tie> {
        let latest = self.0.front_mut();
        latest.filter(|tie| tie.transfer == transfer && tie.verdict == Verdict::Open)
    }
}

/// Which instance a deployment or a checkpoint has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The deployment that first had the instance.
    #[serde(with = "as_text")]
    pub origin: DeploymentId,
    /// How often it has changed hands.
    pub epoch: u64,
    /// What was deployed then. It need not exist any more.
    pub image: Option<ImageName>,
}

impl Deployment {
    pub fn lineage(&self) -> Lineage {
        self.inherited.clone().unwrap_or_else(|| Lineage {
            origin: self.id,
            epoch: 0,
            image: self.deployed_image().cloned(),
        })
    }

    pub(super) fn join(&mut self, transfer: &Transfer, side: Side) {
        let Ties(ties) = &mut self.lifecycle.ties;
        ties.push_front(transfer.tie(side));
        ties.truncate(REMEMBERED);
    }

    /// Catches up with the transfer. A version that is older than the last changes nothing.
    pub(super) fn follow(&mut self, transfer: &Transfer) {
        let tie = self.lifecycle.ties.open_mut(transfer.id);
        let Some(tie) = tie.filter(|tie| tie.phase <= transfer.phase) else {
            return;
        };
        *tie = transfer.tie(tie.side);
        match (tie.side, transfer.outcome()) {
            (_, None) => {}
            (Side::Destination, Some(Outcome::HandedOver { binding, residence })) => {
                self.required_bytes = binding.disk.bytes;
                self.sector_bytes = binding.disk.sector_bytes;
                self.lifecycle.arrive(binding, *residence);
            }
            (Side::Source, Some(Outcome::HandedOver { .. }))
            | (Side::Destination | Side::Carrier, Some(_)) => self.lifecycle.revoke(),
            (Side::Source, Some(_)) => {}
        }
    }

    /// For a transfer that has no record, and of which it is certain that no instance has moved.
    pub(super) fn abandon(&mut self, transfer: TransferId) {
        if let Some(tie) = self.lifecycle.ties.open_mut(transfer) {
            (tie.verdict, tie.errand) = (Verdict::Aborted, None);
            if tie.side != Side::Source {
                self.lifecycle.revoke();
            }
        }
    }
}
