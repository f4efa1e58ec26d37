//! Checks: deployments with no image, whose key lets a node say what it is made of.

use lostwax_wire::{Finding, MAX_FINDINGS};
use serde::{Deserialize, Serialize};

use crate::{Deployment, Error, Lifecycle, OutOfOrder, Store};

/// What a node in check mode has said so far.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CheckReport {
    findings: Vec<Finding>,
    is_whole: bool,
}

impl CheckReport {
    /// A node that has restarted begins again at 0, and replaces what it said before.
    pub fn add(&mut self, index: usize, finding: &Finding) -> Result<(), OutOfOrder> {
        if index > self.findings.len() || index >= MAX_FINDINGS {
            return Err(OutOfOrder::Report);
        }
        if self.findings.get(index) != Some(finding) {
            self.findings.truncate(index);
            self.findings.push(finding.clone());
        }
        Ok(())
    }

    pub fn end(&mut self) -> Result<(), OutOfOrder> {
        self.is_whole = !self.findings.is_empty();
        self.is_whole.then_some(()).ok_or(OutOfOrder::Report)
    }

    pub fn whole(&self) -> Option<&[Finding]> {
        self.is_whole.then_some(&self.findings)
    }
}

impl Store {
    /// Records a check of this node, with a fresh key.
    pub fn create_check(&self, node: String, creator: Option<String>) -> Result<Deployment, Error> {
        let no_image = "check".parse().expect("a sound name");
        let check = Deployment::draw(no_image, node, Lifecycle::of_check(creator))?;
        self.create_record(&check).map(|()| check)
    }
}
