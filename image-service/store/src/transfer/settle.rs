//! Reading and changing transfers, and making their deployments follow.

use std::collections::HashSet;

use lostwax_wire::{DeploymentId, State, TransferId};

use super::{Lineage, Transfer, TransferError};
use crate::{Deployment, Error, Listing, Store};

pub(crate) const PREFIX: &str = "transfers";

const ABANDONED: &str = "its node or the replica that served it fell silent; \
                         check that the node is on and reaches the service by TCP, and try again";

pub(crate) fn key(id: TransferId) -> String {
    format!("{PREFIX}/{id}")
}

/// A damaged record tells no more than a lost one, and must not hold up all that reads it.
fn unless_damaged(read: Result<Option<Transfer>, Error>) -> Result<Option<Transfer>, Error> {
    match read {
        Err(Error::DamagedRecord { .. }) => Ok(None),
        other => other,
    }
}

impl Store {
    /// Fails the transfer first if it has been abandoned. One that is damaged counts as missing.
    pub fn transfer(&self, id: TransferId) -> Result<Option<Transfer>, Error> {
        unless_damaged(self.sound_transfer(id))
    }

    /// The same, but damage is an error.
    pub(super) fn sound_transfer(&self, id: TransferId) -> Result<Option<Transfer>, Error> {
        let stored = self.document::<Transfer>(&key(id))?;
        if !stored.as_ref().is_some_and(Transfer::is_abandoned) {
            return Ok(stored);
        }
        self.update_document(&key(id), |transfer: &mut Transfer| {
            if transfer.is_abandoned() {
                transfer.fail(ABANDONED);
            }
            Ok(())
        })
    }

    pub(crate) fn transfer_ids(&self) -> Result<Vec<TransferId>, Error> {
        self.list(PREFIX)
    }

    /// The oldest first.
    pub fn list_transfers(&self) -> Result<Listing<Transfer>, Error> {
        let mut all = self.listing(&self.transfer_ids()?, |&id| self.sound_transfer(id))?;
        all.sound.sort_by_key(|it| (it.created, it.id));
        Ok(all)
    }

    /// The same, but one that is damaged counts as missing, and one of a later release is an error.
    pub fn transfers(&self) -> Result<Vec<Transfer>, Error> {
        let all = self.each(&self.transfer_ids()?, |&id| self.transfer(id))?;
        let mut all: Vec<_> = all.into_iter().flatten().collect();
        all.sort_by_key(|transfer| (transfer.created, transfer.id));
        Ok(all)
    }

    /// Applies `change` to the record as it is stored, and returns the result once it is durable.
    /// If another writer comes between, `change` runs again on what that one wrote.
    pub fn update_transfer(
        &self,
        id: TransferId,
        mut change: impl FnMut(&mut Transfer),
    ) -> Result<Transfer, Error> {
        let updated = self.update_document(&key(id), |transfer| {
            change(transfer);
            Ok::<_, Error>(())
        });
        unless_damaged(updated)?.ok_or(Error::NoTransfer(id))
    }

    /// Its deployments learn its end first, since nothing else could tell them afterwards.
    pub fn delete_transfer(&self, id: TransferId) -> Result<(), Error> {
        let transfer = match self.sound_transfer(id) {
            Err(Error::DamagedRecord { .. }) => return self.delete_document(&key(id)).map(drop),
            other => other?.ok_or(Error::NoTransfer(id))?,
        };
        if transfer.is_open() {
            return Err(TransferError::Open(id).into());
        }
        for end in transfer.ends() {
            self.settled_deployment(end)?;
        }
        self.delete_document(&key(id)).map(drop)
    }

    /// The deployment, once its record agrees with that of its latest transfer.
    ///
    /// Only a backup or damage can leave a deployment whose open transfer has no record. If that
    /// was to move the instance, nobody knows who has it, and it stays open.
    pub fn settled_deployment(&self, id: DeploymentId) -> Result<Option<Deployment>, Error> {
        let record = self.deployment(id)?;
        let Some(tie) = record.as_ref().and_then(|it| it.lifecycle.open_tie()) else {
            return Ok(record);
        };
        let transfer = self.transfer(tie.transfer)?;
        self.mend(id, |record| match &transfer {
            Some(transfer) => record.follow(transfer),
            None if tie.moves_instance() => {}
            None => record.abandon(tie.transfer),
        })
    }

    pub(super) fn mend(
        &self,
        id: DeploymentId,
        change: impl Fn(&mut Deployment),
    ) -> Result<Option<Deployment>, Error> {
        let mut has_moved = false;
        let mended = self.update_deployment(id, |record| {
            let before = record.lifecycle.state();
            change(record);
            has_moved = record.lifecycle.state() != before;
            Ok(())
        });
        match mended {
            Ok(record) if has_moved && record.lifecycle.state() == State::Revoked => {
                self.index_deployment(&record).map(|()| Some(record))
            }
            Err(Error::NoDeployment(_)) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Fails the deployment's open transfer, if it has one, and returns the deployments that this
    /// may have changed.
    pub fn interrupt(&self, id: DeploymentId, cause: &str) -> Result<Vec<DeploymentId>, Error> {
        let record = self.deployment(id)?;
        let Some(tie) = record.as_ref().and_then(|it| it.lifecycle.open_tie()) else {
            return Ok(Vec::new());
        };
        let ends = match self.update_transfer(tie.transfer, |it| it.fail(cause)) {
            Err(Error::NoTransfer(_)) => vec![id],
            other => other?.ends(),
        };
        for &end in &ends {
            self.settled_deployment(end)?;
        }
        Ok(ends)
    }

    /// Fails if any deployment but `asking` has the instance, or may get it. Returns the last epoch.
    ///
    /// A successor's record is written before its source is revoked. So a listing that is made
    /// after a revoked source was read shows the successor.
    pub fn ensure_vacant(&self, of: &Lineage, asking: Option<DeploymentId>) -> Result<u64, Error> {
        let mut seen: HashSet<_> = asking.into_iter().collect();
        let mut epoch = of.epoch;
        loop {
            let mut ids = self.deployment_ids()?;
            ids.retain(|&id| seen.insert(id));
            if ids.is_empty() {
                return Ok(epoch);
            }
            let records = self.each(&ids, |&id| self.settled_deployment(id))?;
            let records = records.into_iter().flatten();
            for kin in records.filter(|it| it.lineage().origin == of.origin) {
                if kin.lifecycle.state() != State::Revoked {
                    return Err(TransferError::Alive(kin.id).into());
                }
                if kin.lifecycle.completed() {
                    epoch = epoch.max(kin.lineage().epoch);
                }
            }
        }
    }
}
