//! Creating a transfer, with the deployment that it needs.

use std::time::SystemTime;

use lostwax_wire::{DeploymentId, Edition, Selector, State, TransferId, TransferKey};

use super::settle::key;
use super::{Lineage, Side, Transfer, TransferKind, TransferPhase};
use crate::deployment::random;
use crate::{Access, Deployment, Error, ImageName, Lifecycle, Policy, PolicyChange, Store};

/// What an operator asks for.
pub struct NewTransfer {
    pub wish: Wish,
    pub downtime_ms: u32,
    pub ignore: Vec<Selector>,
    pub creator: Option<String>,
}

pub enum Wish {
    Migration {
        source: DeploymentId,
        node: String,
        dry_run: bool,
    },
    Checkpoint {
        source: DeploymentId,
        name: ImageName,
    },
    /// With no owner, the image is the source's owner's.
    Snapshot {
        source: DeploymentId,
        name: ImageName,
        owner: Option<String>,
    },
    /// A snapshot of a node that runs no instance.
    Export {
        node: String,
        name: ImageName,
        owner: Option<String>,
    },
    Restore {
        checkpoint: ImageName,
        node: String,
    },
}

/// Why a transfer cannot be, or cannot go.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    #[error("deployment {0} is revoked, so no hypervisor runs its instance; name one that is not")]
    Revoked(DeploymentId),
    #[error(
        "deployment {0} has the policy vanish, so no hypervisor stays under its instance; \
         move it cold, or deploy it again as resident"
    )]
    Vanishes(DeploymentId),
    #[error("deployment {0} is not complete; wait until its disk is filled")]
    Incomplete(DeploymentId),
    #[error("transfer {0} is still open; wait for its end, or cancel it")]
    Open(TransferId),
    #[error("the instance still belongs to deployment {0}; stop its node, and revoke that first")]
    Alive(DeploymentId),
    #[error("there is a checkpoint named {0} already; delete it, or choose another name")]
    CheckpointExists(ImageName),
    #[error("there is an image named {0} already; remove it, or choose another name")]
    ImageExists(ImageName),
}

fn check_source(source: &Deployment) -> Result<(), TransferError> {
    let (id, lifecycle) = (source.id, &source.lifecycle);
    match (lifecycle.state(), lifecycle.open_tie()) {
        (State::Revoked, _) => Err(TransferError::Revoked(id)),
        _ if lifecycle.policy() != Policy::Resident => Err(TransferError::Vanishes(id)),
        (State::New | State::Streaming, _) => Err(TransferError::Incomplete(id)),
        (State::Complete, Some(tie)) => Err(TransferError::Open(tie.transfer)),
        (State::Complete, None) => Ok(()),
    }
}

impl Transfer {
    fn draw(new: &NewTransfer) -> Result<Self, Error> {
        let (kind, name) = match &new.wish {
            Wish::Migration { .. } => (TransferKind::Migration, None),
            Wish::Checkpoint { name, .. } => (TransferKind::Checkpoint, Some(name)),
            Wish::Snapshot { name, .. } | Wish::Export { name, .. } => {
                (TransferKind::Snapshot, Some(name))
            }
            Wish::Restore { checkpoint, .. } => (TransferKind::Restore, Some(checkpoint)),
        };
        Ok(Self {
            id: TransferId(random()?),
            key: TransferKey(random()?),
            created: SystemTime::now(),
            kind,
            source: None,
            destination: None,
            has_carrier: matches!(new.wish, Wish::Export { .. }),
            name: name.cloned(),
            owner: None,
            creator: new.creator.clone(),
            dry_run: matches!(new.wish, Wish::Migration { dry_run: true, .. }),
            epoch: 0,
            progress: None,
            taken: None,
            downtime_ms: new.downtime_ms,
            ignore: new.ignore.clone(),
            phase: TransferPhase::Waiting,
            listener: None,
            touched: SystemTime::now(),
            outcome: None,
        })
    }

    /// A deployment for a node that is booted for this transfer.
    fn recruit(
        &self,
        node: String,
        owner: Option<String>,
        side: Side,
    ) -> Result<Deployment, Error> {
        let lifecycle = Lifecycle::new(&PolicyChange {
            policy: (side == Side::Destination).then_some(Policy::Resident),
            creator: self.creator.clone(),
            boot_profile: Some(false),
            ..PolicyChange::default()
        });
        let no_image = "transfer".parse().expect("a sound name");
        let mut recruit = Deployment::draw(no_image, node, lifecycle)?;
        recruit.owner = owner;
        recruit.join(self, side);
        Ok(recruit)
    }

    /// A destination for the instance that was last at `from`.
    fn heir(
        &mut self,
        node: String,
        owner: Option<String>,
        from: Lineage,
        fence: Option<Edition>,
    ) -> Result<Deployment, Error> {
        let mut heir = self.recruit(node, owner, Side::Destination)?;
        let epoch = from.epoch + 1;
        (self.destination, self.epoch) = (Some(heir.id), epoch);
        heir.inherited = Some(Lineage { epoch, ..from });
        heir.lifecycle.fence = fence;
        Ok(heir)
    }
}

impl Store {
    /// The transfer's record comes first, so that every tie can be settled. A destination's comes
    /// last, so that nobody can take an instance whose source is not tied.
    pub fn create_transfer(&self, new: NewTransfer) -> Result<Transfer, Error> {
        let mut transfer = Transfer::draw(&new)?;
        let recruit = self.prepare(&mut transfer, new.wish)?;
        self.create_document(&key(transfer.id), &transfer)?;
        if let Err(error) = self.tie_ends(&transfer, recruit.as_ref()) {
            self.withdraw(&transfer, recruit.as_ref(), &error)?;
            return Err(error);
        }
        if let Some(stored) = self.sound_transfer(transfer.id)? {
            return Ok(stored);
        }
        // It was cancelled and deleted before its ends were there to be told.
        for end in transfer.ends() {
            self.mend(end, |record| record.abandon(transfer.id))?;
        }
        Err(Error::NoTransfer(transfer.id))
    }

    /// Refuses what it can without a write, and returns the deployment that is to be made.
    fn prepare(&self, transfer: &mut Transfer, wish: Wish) -> Result<Option<Deployment>, Error> {
        let mut take_from = |id| {
            let source = self.settled_deployment(id)?;
            let source = source.ok_or(Error::NoDeployment(id))?;
            check_source(&source)?;
            (transfer.source, transfer.epoch) = (Some(id), source.lineage().epoch);
            Ok::<_, Error>(source)
        };
        Ok(match wish {
            Wish::Migration { source, node, .. } => {
                let source = take_from(source)?;
                let lineage = source.lineage();
                Some(transfer.heir(node, source.owner, lineage, source.lifecycle.fence)?)
            }
            Wish::Checkpoint { source, name } => {
                take_from(source)?;
                if self.checkpoint(&name)?.is_some() {
                    return Err(TransferError::CheckpointExists(name).into());
                }
                None
            }
            Wish::Snapshot {
                source,
                name,
                owner,
            } => {
                Access::private_to(owner.clone()).check()?;
                let source = take_from(source)?;
                transfer.owner = owner.or(source.owner);
                self.ensure_no_image(name)?;
                None
            }
            Wish::Export { node, name, owner } => {
                Access::private_to(owner.clone()).check()?;
                self.ensure_no_image(name)?;
                let carrier = transfer.recruit(node, owner.clone(), Side::Carrier)?;
                (transfer.source, transfer.owner) = (Some(carrier.id), owner);
                Some(carrier)
            }
            Wish::Restore { checkpoint, node } => {
                let found = self.checkpoint(&checkpoint)?;
                let found = found.ok_or(Error::NoCheckpoint(checkpoint))?;
                transfer.taken = Some(found.created);
                let epoch = self.ensure_vacant(&found.lineage, None)?;
                let lineage = Lineage {
                    epoch,
                    ..found.lineage
                };
                Some(transfer.heir(node, found.owner, lineage, found.fence)?)
            }
        })
    }

    fn tie_ends(&self, transfer: &Transfer, recruit: Option<&Deployment>) -> Result<(), Error> {
        let mut recruit = recruit.cloned();
        if let Some(source) = transfer.source.filter(|_| !transfer.has_carrier) {
            let source = self.update_deployment(source, |record| {
                check_source(record)?;
                record.join(transfer, Side::Source);
                Ok::<_, Error>(())
            })?;
            // Its rules may have changed since they were read. From now on a change finds the tie.
            if let Some(heir) = &mut recruit {
                heir.lifecycle.fence = source.lifecycle.fence;
            }
        }
        let Some(recruit) = &recruit else {
            return Ok(());
        };
        self.create_record(recruit)?;
        // Of two restores at once, at least one sees the other.
        if transfer.kind == TransferKind::Restore {
            self.ensure_vacant(&recruit.lineage(), Some(recruit.id))?;
        }
        Ok(())
    }

    /// Takes back what there is of a transfer that could not be made.
    fn withdraw(
        &self,
        transfer: &Transfer,
        recruit: Option<&Deployment>,
        cause: &Error,
    ) -> Result<(), Error> {
        self.update_transfer(transfer.id, |it| it.fail(&cause.to_string()))?;
        match recruit.map(|it| self.delete_deployment(it.id)) {
            None | Some(Ok(()) | Err(Error::NoDeployment(_))) => self.delete_transfer(transfer.id),
            Some(Err(error)) => Err(error),
        }
    }

    fn ensure_no_image(&self, name: ImageName) -> Result<(), Error> {
        match self.image(&name)? {
            Some(_) => Err(TransferError::ImageExists(name).into()),
            None => Ok(()),
        }
    }
}
