//! The body of a call that creates a transfer.

use lostwax_store::{ImageName, NewTransfer, Wish};
use lostwax_wire::{DeploymentId, MAX_SELECTORS, Selector};
use serde::Deserialize;
use serde_json::Number;

use super::ApiError;
use super::deployments::check_label;

const DEFAULT_DOWNTIME_MS: u32 = 300;
const MAX_DOWNTIME_MS: u32 = 60_000;

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Create {
    Migration {
        source: String,
        node: String,
        dry_run: Option<bool>,
        downtime_ms: Option<Number>,
        ignore_devices: Option<Vec<String>>,
        creator: Option<String>,
    },
    Checkpoint {
        source: String,
        name: ImageName,
        downtime_ms: Option<Number>,
        ignore_devices: Option<Vec<String>>,
        creator: Option<String>,
    },
    Snapshot {
        source: Option<String>,
        node: Option<String>,
        name: ImageName,
        owner: Option<String>,
        creator: Option<String>,
    },
    Restore {
        checkpoint: ImageName,
        node: String,
        creator: Option<String>,
    },
}

pub fn deployment_id(field: &str, text: &str) -> Result<DeploymentId, ApiError> {
    let rule = || format!("{field} must be a deployment's id, which is 32 hexadecimal digits");
    text.parse().map_err(|_| ApiError::bad_request(rule()))
}

fn label(node: String) -> Result<String, ApiError> {
    check_label("node", Some(&node)).map(|()| node)
}

fn downtime(given: Option<Number>) -> Result<u32, ApiError> {
    let whole = |number: Number| number.as_u64()?.try_into().ok();
    let ms = given.map_or(Some(DEFAULT_DOWNTIME_MS), whole);
    ms.filter(|ms| (1..=MAX_DOWNTIME_MS).contains(ms))
        .ok_or_else(|| {
            let rule = format!("downtime_ms must be a whole number from 1 to {MAX_DOWNTIME_MS}");
            ApiError::bad_request(rule)
        })
}

fn selectors(given: &[String]) -> Result<Vec<Selector>, ApiError> {
    if given.len() > MAX_SELECTORS {
        let rule = format!("ignore_devices may have at most {MAX_SELECTORS} entries");
        return Err(ApiError::bad_request(rule));
    }
    let all: Result<_, _> = given.iter().map(|text| text.parse()).collect();
    all.map_err(|rule| ApiError::bad_request(format!("ignore_devices is not valid: {rule}")))
}

impl TryFrom<Create> for NewTransfer {
    type Error = ApiError;

    fn try_from(request: Create) -> Result<Self, ApiError> {
        let id = |source: String| deployment_id("source", &source);
        let (wish, downtime_ms, ignore, creator) = match request {
            Create::Migration {
                source,
                node,
                dry_run,
                downtime_ms,
                ignore_devices,
                creator,
            } => {
                let wish = Wish::Migration {
                    source: id(source)?,
                    node: label(node)?,
                    dry_run: dry_run.unwrap_or(false),
                };
                (wish, downtime_ms, ignore_devices, creator)
            }
            Create::Checkpoint {
                source,
                name,
                downtime_ms,
                ignore_devices,
                creator,
            } => {
                let source = id(source)?;
                let wish = Wish::Checkpoint { source, name };
                (wish, downtime_ms, ignore_devices, creator)
            }
            Create::Snapshot {
                source,
                node,
                name,
                owner,
                creator,
            } => {
                let wish = match (source.map(id).transpose()?, node.map(label).transpose()?) {
                    (Some(source), None) => Wish::Snapshot {
                        source,
                        name,
                        owner,
                    },
                    (None, Some(node)) => Wish::Export { node, name, owner },
                    _ => return Err(ApiError::bad_request("give either source or node")),
                };
                (wish, None, None, creator)
            }
            Create::Restore {
                checkpoint,
                node,
                creator,
            } => {
                let node = label(node)?;
                (Wish::Restore { checkpoint, node }, None, None, creator)
            }
        };
        check_label("creator", creator.as_deref())?;
        Ok(Self {
            wish,
            downtime_ms: downtime(downtime_ms)?,
            ignore: selectors(&ignore.unwrap_or_default())?,
            creator,
        })
    }
}
