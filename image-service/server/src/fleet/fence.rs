//! Bringing a fence's rules to its hypervisor, and hearing what is in force.

use lostwax_store::{Deployment, OutOfOrder, PolicyChange, Side};
use lostwax_wire::{Blob, Edition, FenceStatus, Reply};

use super::{Error, Fleet, Member};

fn current(record: &Deployment) -> Option<&Edition> {
    let lifecycle = &record.lifecycle;
    lifecycle.ensure_alive().ok().and(lifecycle.fence())
}

impl Member {
    /// Answers a `Patrol`, from the copy.
    pub fn patrol(&self, status: FenceStatus) -> Reply {
        if self.read(|record| record.lifecycle.fence().is_none()) {
            return Reply::Refused(OutOfOrder::NoFence.to_string());
        }
        self.observe(|known| {
            known.record.activity.take_patrol(status);
            true
        });
        Reply::Epoch(self.read(|record| current(record).map(|it| it.epoch)))
    }

    /// The rules of this epoch, while they are the current ones.
    pub fn rules(&self, epoch: u64) -> Option<Blob> {
        let object = self.read(|record| current(record).filter(|it| it.epoch == epoch)?.encode());
        object.map(|object| Blob::encode(&object))
    }

    /// Whether its hypervisor has yet to say that the current rules are in force.
    pub(super) fn has_new_rules(&self) -> bool {
        self.read(|record| {
            let in_force = record.activity.patrol.map(|(status, _)| status.epoch);
            current(record).is_some_and(|it| Some(it.epoch) != in_force)
        })
    }
}

impl Fleet {
    /// Takes an operator's change. New rules also go to where the instance is moving, or it would
    /// arrive to the old ones.
    pub fn adjust(&self, member: &Member, change: &PolicyChange) -> Result<(), Error> {
        member.steer(|it| it.adjust(change))?;
        let leaving = member.read(|record| {
            let tie = record.lifecycle.open_tie();
            let tie = tie.filter(|it| it.side == Side::Source && it.moves_instance());
            tie.map(|it| it.transfer)
        });
        let (Some(rules), Some(transfer)) = (&change.fence, leaving) else {
            return Ok(());
        };
        let transfer = self.replica.store.transfer(transfer)?;
        let Some(heir) = transfer.and_then(|it| it.destination) else {
            return Ok(());
        };
        let change = PolicyChange {
            fence: Some(rules.clone()),
            ..PolicyChange::default()
        };
        match self.find(heir)?.steer(|it| it.adjust(&change)) {
            // The migration has failed meanwhile.
            Err(Error::OutOfOrder(OutOfOrder::Revoked)) => Ok(()),
            other => other,
        }
    }
}
