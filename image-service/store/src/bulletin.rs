//! What a replica tells the others of the nodes that it is serving: one object for them all.

use std::time::SystemTime;

use lostwax_wire::DeploymentId;
use serde::{Deserialize, Serialize};

use crate::document::as_text;
use crate::{Account, Error, Patrol, Report, Store, Traffic};

const PREFIX: &str = "replicas";

/// Names a process that serves the store, from its start to its end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunId(u64);

impl RunId {
    /// It has 53 bits, which any reader of JSON can hold.
    pub fn draw() -> Result<Self, Error> {
        Ok(Self(
            getrandom::u64()? >> (u64::BITS - f64::MANTISSA_DIGITS),
        ))
    }

    fn key(self) -> String {
        format!("{PREFIX}/{}", self.0)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bulletin {
    /// Tells one edition from the next.
    pub written: SystemTime,
    /// Its writer serves only its own `finish`, which has no other replica to turn to.
    pub is_rescue: bool,
    /// In the order of their ids.
    pub sightings: Vec<Sighting>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sighting {
    #[serde(with = "as_text")]
    pub id: DeploymentId,
    /// All that this run has counted.
    pub traffic: Traffic,
    pub report: Option<Report>,
    #[serde(default)]
    pub account: Option<Account>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patrol: Option<Patrol>,
    /// How long before the writing this run had its last report.
    pub silence_ms: Option<u64>,
}

impl Bulletin {
    pub fn sighting(&self, id: DeploymentId) -> Option<&Sighting> {
        let at = self.sightings.binary_search_by_key(&id, |it| it.id).ok()?;
        self.sightings.get(at)
    }
}

impl Store {
    pub fn post_bulletin(&self, run: RunId, bulletin: &Bulletin) -> Result<(), Error> {
        self.renew_document(&run.key(), |_| bulletin.clone())
    }

    pub fn withdraw_bulletin(&self, run: RunId) -> Result<(), Error> {
        self.delete_document(&run.key()).map(drop)
    }

    /// Those of all runs but this one.
    pub fn bulletins(&self, reader: RunId) -> Result<Vec<(RunId, Bulletin)>, Error> {
        let runs = self.list(PREFIX)?.into_iter().map(RunId);
        let mut bulletins = Vec::new();
        for run in runs.filter(|&run| run != reader) {
            let bulletin = self.passing_document(&run.key())?;
            bulletins.extend(bulletin.map(|bulletin| (run, bulletin)));
        }
        Ok(bulletins)
    }
}
