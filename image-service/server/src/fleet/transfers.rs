//! Transfers, as operators and connections see them. Their records are never answered from a copy.

use std::time::Duration;

use lostwax_store::{Account, Listing, NewTransfer, Outcome, Transfer, Unreadable};
use lostwax_wire::{DeploymentId, Progress, Step, TransferId};

use super::{Fleet, StoreError};

/// A transfer, with what all replicas have heard of it.
pub struct Standing {
    pub transfer: Transfer,
    pub progress: Option<Progress>,
    /// Since either end last spoke of it.
    pub silence: Option<Duration>,
}

impl Fleet {
    pub fn create_transfer(&self, new: NewTransfer) -> Result<Standing, StoreError> {
        let transfer = self.replica.store.create_transfer(new)?;
        tracing::info!(transfer = %transfer.id, kind = ?transfer.kind, "created");
        self.spread(&transfer)?;
        self.replica.announce_waiting()?;
        self.standing(transfer)
    }

    pub fn transfer(&self, id: TransferId) -> Result<Standing, StoreError> {
        let transfer = self.replica.store.transfer(id)?;
        self.standing(transfer.ok_or(StoreError::NoTransfer(id))?)
    }

    /// The oldest first.
    pub fn transfers(&self, of: Option<DeploymentId>) -> Result<Listing<Standing>, StoreError> {
        let Listing {
            mut sound,
            mut damaged,
        } = self.replica.store.list_transfers()?;
        sound.retain(|transfer| of.is_none_or(|id| transfer.ends().contains(&id)));
        let standings = self.replica.each(&sound, |it| self.standing(it.clone()));
        let mut listed = Vec::new();
        for (transfer, standing) in sound.into_iter().zip(standings) {
            listed.push(standing.or_else(|error| {
                // It is the record of an end, which has only figures to add.
                damaged.push(Unreadable::of(&error).ok_or(error)?);
                Ok::<_, StoreError>(Standing {
                    progress: transfer.progress,
                    silence: None,
                    transfer,
                })
            })?);
        }
        Ok(Listing {
            sound: listed,
            damaged,
        })
    }

    pub fn cancel_transfer(&self, id: TransferId) -> Result<Standing, StoreError> {
        let transfer = self.end_transfer(id, &Outcome::Cancelled)?;
        self.replica.announce_waiting()?;
        self.standing(transfer)
    }

    /// The one conditional write that decides a transfer. If another came first, that one stands.
    pub fn end_transfer(&self, id: TransferId, outcome: &Outcome) -> Result<Transfer, StoreError> {
        let mut has_decided = false;
        let ended = self.change_transfer(id, |transfer| {
            has_decided = transfer.is_open();
            if has_decided && transfer.progress.is_none() {
                transfer.progress = figures(&self.accounts(transfer));
            }
            transfer.decide(outcome.clone());
        })?;
        match outcome {
            _ if !has_decided => {}
            Outcome::Failed(cause) => tracing::warn!(transfer = %id, "failed: {cause}"),
            _ => tracing::info!(transfer = %id, "now {:?}", ended.verdict()),
        }
        Ok(ended)
    }

    /// Returns once the change is durable, and the transfer's deployments have followed it.
    pub fn change_transfer(
        &self,
        id: TransferId,
        change: impl FnMut(&mut Transfer),
    ) -> Result<Transfer, StoreError> {
        let transfer = self.replica.store.update_transfer(id, change)?;
        self.spread(&transfer).map(|()| transfer)
    }

    /// Reading a deployment settles it. The other replicas are told of one that was behind.
    fn spread(&self, transfer: &Transfer) -> Result<(), StoreError> {
        self.replica.for_each(transfer.ends(), |&id| {
            let lifecycle = || Some(self.get(id)?.read(|record| record.lifecycle.clone()));
            let before = lifecycle();
            self.load(id)?;
            if before.is_none() || before != lifecycle() {
                self.replica.announce_soon(id);
            }
            Ok(())
        })
    }

    fn standing(&self, transfer: Transfer) -> Result<Standing, StoreError> {
        let mut accounts = Vec::new();
        if transfer.is_open() {
            let board = self.replica.board()?;
            for id in transfer.ends() {
                self.load(id)?.inspect(|member| member.consult(&board));
            }
            accounts = self.accounts(&transfer);
        }
        let heard = accounts.iter().map(|account| account.heard).max();
        Ok(Standing {
            progress: transfer.progress.or(figures(&accounts)),
            silence: heard.map(|at| at.elapsed().unwrap_or_default()),
            transfer,
        })
    }

    /// What the copies in memory have of it, the source's first.
    fn accounts(&self, of: &Transfer) -> Vec<Account> {
        let members = of.ends().into_iter().filter_map(|id| self.get(id));
        let accounts = members.filter_map(|it| it.read(|record| record.activity.account));
        accounts.filter(|it| it.transfer == of.id).collect()
    }
}

/// The sender's, or before that the destination's word that it listens.
fn figures(accounts: &[Account]) -> Option<Progress> {
    let mut all = accounts.iter().map(|account| account.progress);
    let first = all.clone().next();
    all.find(|it| it.step != Step::Connecting).or(first)
}
