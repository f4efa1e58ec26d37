//! `fence`: showing or replacing a fence's rules with no OpenStack.

use std::fs;
use std::path::{Path, PathBuf};

use lostwax_store::{FenceRules, OutOfOrder, PolicyChange};
use lostwax_wire::DeploymentId;
use serde_json::json;

use super::deployments::fleet;
use super::{Error, Output, StoreOptions};
use crate::api::FenceJson;

#[derive(clap::Args)]
pub struct Options {
    /// The deployment's id
    id: DeploymentId,
    /// A JSON file with the rules that replace the current ones, as for `deploy --fence`
    rules: Option<PathBuf>,
}

pub fn read_rules(path: &Path) -> Result<FenceRules, Error> {
    let bytes = fs::read(path).map_err(|cause| Error::Rules(path.into(), cause.to_string()))?;
    let json = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(json).map_err(|cause| Error::Rules(path.into(), cause.to_string()))
}

pub fn run(store: &StoreOptions, options: &Options, output: Output) -> Result<(), Error> {
    let fence = options.rules.as_deref().map(read_rules).transpose()?;
    let fleet = fleet(store)?;
    let member = fleet.find(options.id)?;
    if fence.is_some() {
        let change = PolicyChange {
            fence,
            ..PolicyChange::default()
        };
        fleet.adjust(&member, &change)?;
    }
    let shown = member.read(FenceJson::of);
    let shown = json!(shown.ok_or(crate::fleet::Error::from(OutOfOrder::NoFence))?);
    output.print(&shown, &format!("{shown:#}"))
}
