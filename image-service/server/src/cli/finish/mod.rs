//! `finish`: completes a half-filled disk with the hypervisor's own engine, and no hypervisor.

mod disk;
mod error;
mod rescue;
mod source;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, value_parser};
use indicatif::HumanBytes;
use lostwax_wire::DeploymentId;
use serde_json::json;
use tracing::Level;

use super::{Error, Output, StoreOptions};
use disk::FileDisk;
pub use error::FinishError;
use rescue::Rescue;
use source::Source;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct Options {
    /// The node's whole root disk, or a raw file of it
    device: PathBuf,
    /// The LOSTWAX.CFG of the node's boot media, to fetch from the image service that it names
    #[arg(long, group = "source", value_name = "FILE")]
    config: Option<PathBuf>,
    /// The deployment's id, to fetch from --store
    #[arg(long, group = "source", value_name = "ID")]
    deployment: Option<DeploymentId>,
    /// Give up when the image service has sent nothing for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u64).range(1..=86_400))]
    timeout: u64,
}

pub fn run(store: &StoreOptions, options: &Options, output: Output) -> Result<(), Error> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(Level::WARN)
        .with_target(false)
        .without_time()
        .init();
    let path = &options.device;
    let disk = FileDisk::open(path).map_err(|cause| match cause.kind() {
        ErrorKind::ResourceBusy => FinishError::Busy(path.clone()),
        _ => FinishError::Open(path.clone(), cause),
    })?;
    let source = match (&options.config, options.deployment) {
        (Some(config), _) => Source::from_config(config)?,
        (None, Some(id)) => Source::from_store(store.open()?, id)?,
        (None, None) => unreachable!("the group requires one"),
    };
    let timeout = Duration::from_secs(options.timeout);
    let filled = Rescue::new(&source, path, disk, timeout).and_then(Rescue::run);
    let id = source.credentials.deployment.to_string();
    let closed = source.close();
    let filled = filled?;
    closed?;

    let path = path.display().to_string();
    let text = match filled {
        Some(bytes) => format!(
            "Finished {path}: filled {}. It can boot alone now.",
            HumanBytes(bytes)
        ),
        None => format!("Deployment {id} was already complete. Nothing was written to {path}."),
    };
    let result = json!({"deployment": id, "device": path, "state": "complete", "filled_bytes": filled.unwrap_or(0)});
    output.print(&result, &text)
}
