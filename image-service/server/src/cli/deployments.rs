//! `deployments`, `release` and `revoke`: steering deployments with no OpenStack.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use lostwax_store::Deployment;
use lostwax_wire::{DeploymentId, State};
use serde_json::{Value, json};

use super::progress::Bar;
use super::{Error, Output, StoreOptions};
use crate::api::DeploymentJson;
use crate::fleet::{Filter, Fleet, Role};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Release {
    /// The deployment's id
    id: DeploymentId,
    /// Wait for the copy to complete, and show its progress
    #[arg(long)]
    wait: bool,
}

/// Running replicas hear of a change that is made through this.
pub fn fleet(store: &StoreOptions) -> Result<Arc<Fleet>, Error> {
    Ok(Fleet::start(store.open()?, Role::Rescue)?)
}

fn shown(record: &Deployment) -> Value {
    json!(DeploymentJson::new(record))
}

pub fn list(store: &StoreOptions, output: Output) -> Result<(), Error> {
    let records = fleet(store)?.page(&Filter::default(), None, None)?;
    let all: Vec<_> = records.deployments.iter().map(shown).collect();
    let mut rows = vec![["ID", "STATE", "COPIED", "IMAGE", "NODE", "TROUBLE"].map(String::from)];
    rows.extend(all.iter().map(|it| {
        let text = |value: &Value| {
            value
                .as_str()
                .unwrap_or_default()
                .replace(char::is_control, " ")
        };
        let report = &it["hypervisor"];
        // Rounded down, so that 100 means all.
        let copied = report["percent"]
            .as_f64()
            .map_or("-".into(), |it| format!("{}%", it.floor()));
        let stall = report["stall"]
            .as_str()
            .map(|it| format!("waits for the {it}"));
        let [id, mut state, image, node] =
            ["id", "state", "image", "node"].map(|key| text(&it[key]));
        let is_resident = state == "complete" && it["policy"] == "resident";
        if is_resident {
            state = "resident".into();
        }
        let silence = (is_resident && report["alive"] != true).then(|| "does not answer".into());
        let trouble = it["error"].as_str().map(String::from).or(stall).or(silence);
        [id, state, copied, image, node, trouble.unwrap_or_default()]
    }));
    let widths: [_; 6] = std::array::from_fn(|n| rows.iter().map(|row| row[n].len()).max());
    let line = |row: &[String; 6]| {
        let cells = row.iter().zip(widths.into_iter().flatten());
        let line: String = cells
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        line.trim_end().to_owned()
    };
    let lines: Vec<_> = rows.iter().map(line).collect();
    output.print_list(json!({"deployments": all}), &lines, &records.damaged)
}

pub fn release(store: &StoreOptions, options: &Release, output: Output) -> Result<(), Error> {
    let fleet = fleet(store)?;
    if options.wait {
        await_copy(&fleet, options.id)?;
    }
    let member = fleet.find(options.id)?;
    member.release()?;
    output.print(&member.read(shown), "Released. The hypervisor may leave.")
}

pub fn revoke(store: &StoreOptions, id: DeploymentId, output: Output) -> Result<(), Error> {
    let member = fleet(store)?.find(id)?;
    member.revoke()?;
    output.print(&member.read(shown), "Revoked. Its key reads nothing more.")
}

/// Also returns once the deployment is revoked.
fn await_copy(fleet: &Fleet, id: DeploymentId) -> Result<(), Error> {
    let mut bar = Bar::default();
    loop {
        match fleet.find(id).map(|member| member.read(Clone::clone)) {
            Ok(record) if !matches!(record.lifecycle.state(), State::New | State::Streaming) => {
                return Ok(());
            }
            Ok(record) => {
                if let Some(cause) = record.lifecycle.error() {
                    return Err(Error::Stopped(cause.into()));
                }
                match record.activity.report {
                    Some((it, _)) => bar.show("Copying", it.filled_bytes, Some(it.total_bytes)),
                    None => bar.show("Waiting", 0, None),
                }
            }
            Err(error) if error.is_passing() => {}
            Err(error) => return Err(error.into()),
        }
        thread::sleep(POLL_INTERVAL);
    }
}
