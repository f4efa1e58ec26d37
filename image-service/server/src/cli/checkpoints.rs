//! `checkpoints`: a table of them, or the removal of one.

use indicatif::HumanBytes;
use lostwax_store::{ImageName, Listing, Store};
use serde_json::json;

use super::{Error, Output};
use crate::api::CheckpointJson;

#[derive(clap::Args)]
#[command(after_help = "Example:
  lostwax-images --store /var/lib/lostwax checkpoints
  lostwax-images --store /var/lib/lostwax checkpoints --remove before-upgrade")]
pub struct Options {
    /// Remove this one. Its content stays in the store until `gc`
    #[arg(long, value_name = "NAME")]
    remove: Option<ImageName>,
}

pub fn run(store: &Store, options: &Options, output: Output) -> Result<(), Error> {
    if let Some(name) = &options.remove {
        store.remove_checkpoint(name)?;
        return output.print(&json!({"removed": name}), &format!("Removed {name}."));
    }
    let Listing { sound, damaged } = store.list_checkpoints()?;
    let all: Vec<_> = sound.into_iter().map(CheckpointJson::from).collect();
    let mut rows = vec![["NAME", "CREATED", "MEMORY", "DISK", "NODE"].map(String::from)];
    rows.extend(all.iter().map(|it| {
        let [memory, disk] = [it.memory_bytes, it.disk_bytes].map(|it| HumanBytes(it).to_string());
        let node = it.node.replace(char::is_control, " ");
        [it.name.to_string(), it.created.clone(), memory, disk, node]
    }));
    let width = rows.iter().map(|[name, ..]| name.len()).max().unwrap_or(0);
    let line = |[name, created, memory, disk, node]: [String; 5]| {
        format!("{name:width$}  {created:20}  {memory:>11}  {disk:>11}  {node}")
    };
    let lines: Vec<_> = rows.into_iter().map(line).collect();
    output.print_list(json!({"checkpoints": all}), &lines, &damaged)
}
