//! What nodes are told of their transfers, and what becomes of their answers.

use std::net::{IpAddr, SocketAddr};
use std::time::SystemTime;

use lostwax_store::{
    Account, Binding, Lifecycle, OutOfOrder, Outcome, Policy, Side, Tie, Transfer, TransferKind,
    TransferPhase,
};
use lostwax_wire::{MAX_DISK_TEXT_BYTES, Progress, Reply, State, Step, TransferId, Verdict};

use super::{Error, Fleet, Member, StoreError};

/// What an end of a transfer says about it.
pub enum Word {
    Progress(Progress),
    HandOver(Binding),
    Abort(String),
    Fit,
}

/// Whether this is the last word of the end at which the instance runs on.
fn is_final(tie: &Tie, progress: &Progress) -> bool {
    let keeps_instance = tie.side == Side::Destination && tie.verdict == Verdict::Committed;
    progress.step == Step::Resumed && (keeps_instance || !tie.moves_instance())
}

impl Member {
    /// Answers a `Describe`. Only a node that boots asks, so what it had of a transfer is lost.
    pub fn describe(&self, is_booting: bool, keeps_fence: bool) -> Result<Reply, Error> {
        self.refresh()?;
        match (self.read(|it| it.lifecycle.fence().is_some()), keeps_fence) {
            (true, false) => return Err(OutOfOrder::Unguarded.into()),
            (false, true) => return Err(OutOfOrder::NoFence.into()),
            _ => {}
        }
        let is_lost = |tie: Tie| match tie.phase {
            TransferPhase::Waiting => tie.side == Side::Source,
            TransferPhase::Running | TransferPhase::Connected => true,
            TransferPhase::Storing => false,
        };
        if is_booting && self.open_tie().is_some_and(is_lost) {
            let node = self.read(|record| record.node.clone());
            self.interrupt(&format!("node {node} has restarted; try again"))?;
        }
        match self.open_tie().filter(|_| self.ensure_alive().is_ok()) {
            Some(tie) if tie.moves_instance() && self.is_lost(tie.transfer)? => {
                Err(OutOfOrder::InDoubt.into())
            }
            Some(tie) if tie.side != Side::Source => {
                Ok(Reply::Errand(tie.errand.ok_or(OutOfOrder::Delivered)?))
            }
            // It began after the node had asked, and may have committed since.
            Some(tie) if tie.moves_instance() && is_booting => {
                self.describe(is_booting, keeps_fence)
            }
            _ => Ok(match self.read(|record| record.lifecycle.policy()) {
                Policy::Vanish => Reply::Brief(self.brief()),
                Policy::Resident => Reply::ResidentBrief(self.brief()),
            }),
        }
    }

    /// Answers a resident hypervisor's report, from the copy.
    pub fn instructions(&self) -> Reply {
        self.read(|record| {
            let tie = record.lifecycle.open_tie();
            let errand = tie.filter(|it| it.side == Side::Source);
            match errand.and_then(|tie| tie.errand.clone()) {
                Some(errand) if record.lifecycle.state() == State::Complete => {
                    Reply::Errand(errand)
                }
                _ => Reply::Orders(record.lifecycle.orders()),
            }
        })
    }

    /// Whether its hypervisor has an errand that it has not spoken of yet.
    pub(super) fn has_new_errand(&self) -> bool {
        self.read(|record| {
            let known = record.activity.account.map(|it| it.transfer);
            let tie = record.lifecycle.open_tie();
            tie.is_some_and(|tie| tie.errand.is_some() && Some(tie.transfer) != known)
        })
    }

    /// Takes a transfer's progress, and returns the verdict unless that needs the store. An open
    /// one may be out of date, which is harmless: no node acts on it.
    pub fn note(&self, transfer: TransferId, progress: Progress) -> Option<Verdict> {
        let tie = self.tie(transfer)?;
        if tie.verdict == Verdict::Open {
            self.observe(|known| {
                known.record.activity.merge_account(Some(Account {
                    transfer,
                    progress,
                    heard: SystemTime::now(),
                }));
                true
            });
        }
        let is_first = tie.verdict == Verdict::Open && tie.phase == TransferPhase::Waiting;
        (!is_first && !is_final(&tie, &progress)).then_some(tie.verdict)
    }

    /// Takes the step of a hypervisor that has stopped, and so cannot go on with a transfer.
    pub fn stop(
        &self,
        cause: &str,
        step: impl Fn(&mut Lifecycle) -> Result<(), OutOfOrder>,
    ) -> Result<(), Error> {
        self.step(step)?;
        let needs_node = |tie: Tie| tie.phase != TransferPhase::Storing;
        if self.open_tie().is_some_and(needs_node) {
            self.interrupt(cause)?;
        }
        Ok(())
    }

    /// Fails its open transfer, unless that has committed.
    pub(super) fn interrupt(&self, cause: &str) -> Result<(), StoreError> {
        for end in self.replica.store.interrupt(self.id, cause)? {
            self.replica.announce_soon(end);
        }
        tracing::warn!(deployment = %self.id, "its transfer is interrupted: {cause}");
        self.refresh().map(drop)
    }

    fn is_lost(&self, transfer: TransferId) -> Result<bool, StoreError> {
        Ok(self.replica.store.transfer(transfer)?.is_none())
    }

    fn tie(&self, transfer: TransferId) -> Option<Tie> {
        self.read(|record| record.lifecycle.tie(transfer).cloned())
    }

    fn open_tie(&self) -> Option<Tie> {
        self.read(|record| record.lifecycle.open_tie().cloned())
    }
}

impl Fleet {
    /// Acts on a node's word, and returns the verdict once it is durable. A transfer that the
    /// deployment's record does not name gets none, since any might let a second copy run.
    pub fn hear(
        &self,
        member: &Member,
        id: TransferId,
        word: &Word,
        from: SocketAddr,
    ) -> Result<Verdict, Error> {
        if member.tie(id).is_none() {
            member.refresh()?;
        }
        let tie = member.tie(id).ok_or(OutOfOrder::Stranger)?;
        let changed = match word {
            Word::HandOver(_) | Word::Fit if tie.side != Side::Destination => {
                return Err(OutOfOrder::Stranger.into());
            }
            Word::Progress(progress) => self.change_transfer(id, |transfer| {
                take_progress(transfer, tie.side, progress, from.ip());
            }),
            _ if tie.verdict != Verdict::Open => return Ok(tie.verdict),
            Word::Fit if tie.errand.as_ref().is_some_and(|it| !it.dry_run) => {
                return Err(OutOfOrder::NoDryRun.into());
            }
            Word::Fit => self.end_transfer(id, &Outcome::Fit),
            Word::Abort(cause) => self.end_transfer(id, &Outcome::Failed(cause.clone())),
            Word::HandOver(binding) => {
                let outcome = match self.objection(member, &tie, binding)? {
                    Some(cause) => Outcome::Failed(cause),
                    None => Outcome::HandedOver {
                        binding: binding.clone(),
                        residence: from,
                    },
                };
                self.end_transfer(id, &outcome)
            }
        };
        match changed {
            // Its deployments were told its end before it was deleted.
            Err(StoreError::NoTransfer(_)) => {
                member.refresh()?;
                let verdict = member.tie(id).map(|tie| tie.verdict);
                let verdict = verdict.filter(|&it| it != Verdict::Open);
                Ok(verdict.ok_or(OutOfOrder::InDoubt)?)
            }
            other => Ok(other?.verdict()),
        }
    }

    /// Why this destination may not have the instance.
    fn objection(
        &self,
        member: &Member,
        tie: &Tie,
        Binding { disk, .. }: &Binding,
    ) -> Result<Option<String>, StoreError> {
        let texts = [&disk.serial, &disk.model, &disk.path];
        if texts.iter().any(|text| text.len() > MAX_DISK_TEXT_BYTES) {
            return Ok(Some("the destination's disk has an impossible name".into()));
        }
        if tie.errand.as_ref().is_some_and(|errand| errand.dry_run) {
            return Ok(Some("a dry run hands nothing over".into()));
        }
        if tie.kind != TransferKind::Restore {
            return Ok(None);
        }
        let lineage = member.read(|record| record.lineage());
        match self.replica.store.ensure_vacant(&lineage, Some(member.id)) {
            Err(StoreError::Transfer(rival)) => Ok(Some(rival.to_string())),
            other => other.map(|_| None),
        }
    }
}

/// Only the first word and the last are worth a write.
fn take_progress(transfer: &mut Transfer, side: Side, progress: &Progress, from: IpAddr) {
    match (transfer.kind, side, from.to_canonical()) {
        (TransferKind::Migration, Side::Destination, IpAddr::V4(at)) => transfer.listen_at(at),
        (TransferKind::Migration, Side::Destination, IpAddr::V6(_)) => {
            transfer.fail("the destination has no IPv4 address that its source could be told");
        }
        (TransferKind::Migration, ..) => {}
        _ => drop(transfer.advance(TransferPhase::Running)),
    }
    let has_ended = |figures: Progress| figures.step == Step::Resumed;
    if is_final(&transfer.tie(side), progress) && !transfer.progress.is_some_and(has_ended) {
        transfer.progress = Some(*progress);
    }
}
