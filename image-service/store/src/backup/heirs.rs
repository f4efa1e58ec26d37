//! Telling whether an instance has moved on since a backup, which would else give it two owners.

use std::collections::HashMap;

use lostwax_wire::{DeploymentId, State};

use crate::{Deployment, Error, Store};

/// The deployments that a transfer has given an instance, by its origin.
#[derive(Default)]
pub(super) struct Heirs(HashMap<DeploymentId, Vec<Deployment>>);

impl Store {
    /// Without those whose records are damaged, which must not stop a restore.
    pub(super) fn heirs(&self) -> Result<Heirs, Error> {
        let is_heir = |it: &Deployment| it.inherited.is_some() && it.lifecycle.completed();
        let read = |&id: &DeploymentId| match self.settled_deployment(id) {
            Err(Error::DamagedRecord { .. }) => Ok(None),
            other => Ok::<_, Error>(other?.filter(is_heir)),
        };
        let (found, mut heirs) = (self.each(&self.deployment_ids()?, read)?, Heirs::default());
        for heir in found.into_iter().flatten() {
            heirs.0.entry(heir.lineage().origin).or_default().push(heir);
        }
        Ok(heirs)
    }
}

impl Heirs {
    /// Whether one has got the instance after `record` had it.
    pub fn supersede(&self, record: &Deployment) -> bool {
        let lineage = record.lineage();
        self.0.get(&lineage.origin).into_iter().flatten().any(|it| {
            // An epoch is given again once every deployment that had reached it is deleted.
            let is_newer = it.lifecycle.state() != State::Revoked && it.created > record.created;
            it.lineage().epoch > lineage.epoch || is_newer
        })
    }
}
