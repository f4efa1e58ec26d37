//! Makes commits idempotent.

use redb::{ReadTransaction, ReadableTable};

use super::Outcome;
use super::schema::LANES;
use crate::error::{Error, Result};
use crate::protocol::{self, Commit, Refusal};

#[derive(Clone, Copy)]
struct Lane {
    applied: u64,
    /// The highest serial, and its outcome. A copy of a refused commit may still be on its way through
    /// a connection that the guest has given up, and must not be applied then. Such a connection does
    /// not outlive the process, so this need not either.
    seen: (u64, Outcome),
}

pub struct Lanes(Vec<Lane>);

impl Default for Lanes {
    fn default() -> Self {
        let (applied, seen) = (0, (0, Ok(())));
        Self(vec![Lane { applied, seen }; protocol::LANES.into()])
    }
}

impl Lanes {
    pub fn load(transaction: &ReadTransaction) -> Result<Self> {
        let mut lanes = Self::default();
        for row in transaction.open_table(LANES)?.iter()? {
            let (lane, serial) = row.map(|(lane, serial)| (lane.value(), serial.value()))?;
            let lane = lanes.0.get_mut(usize::from(lane));
            let lane = lane.ok_or_else(|| Error::damaged("a lane is out of range"))?;
            (lane.applied, lane.seen) = (serial, (serial, Ok(())));
        }
        Ok(lanes)
    }

    /// The outcome of a commit that must not be applied.
    pub fn recall(&self, commit: Commit) -> Option<Outcome> {
        let Lane { applied, seen } = self.0[usize::from(commit.lane)];
        match commit.serial {
            serial if serial == applied => Some(Ok(())),
            serial if serial == seen.0 => Some(seen.1),
            serial => (serial < seen.0).then_some(Err(Refusal::Stale)),
        }
    }

    pub fn note(&mut self, commit: Commit, outcome: Outcome) {
        let lane = &mut self.0[usize::from(commit.lane)];
        lane.seen = (commit.serial, outcome);
        if outcome.is_ok() {
            lane.applied = commit.serial;
        }
    }
}
