//! `backup`: all deployments and checkpoints in one private file.

use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;

use lostwax_store::Store;
use serde_json::json;

use super::draft::{Draft, stream_at};
use super::words::count;
use super::{Bar, Error, Output};

#[derive(clap::Args)]
#[command(
    after_help = "The file holds the deployments' keys, the tenants' config drives, and
the memory and disks of their checkpoints.

Example:
  lostwax-images --store /var/lib/lostwax backup deployments.backup"
)]
pub struct Options {
    /// The file to make or replace, or `-` for standard output
    file: PathBuf,
    /// Leave out the checkpoints, which are as large as their instances
    #[arg(long)]
    no_checkpoints: bool,
}

pub fn run(store: &Store, options: &Options, output: Output) -> Result<(), Error> {
    let path = &options.file;
    let unwritable = |cause| Error::Write(path.clone(), cause);
    let checkpoints = match options.no_checkpoints {
        true => Vec::new(),
        false => store.checkpoints()?,
    };
    let write = |to: &File| {
        let mut bar = Bar::default();
        let mut show = |done, total| bar.count("Saving", done, Some(total));
        store.backup_with(BufWriter::new(to), &checkpoints, &mut show)
    };
    if let Some(sink) = stream_at(path).map_err(unwritable)? {
        // It may be standard output: print nothing after it.
        return Ok(write(&sink).map(drop)?);
    }
    let draft = Draft::private(path).map_err(unwritable)?;
    let saved = write(&draft.file)?;
    draft.publish().map_err(unwritable)?;

    let path = path.display().to_string();
    let mut what = count(saved, "deployment");
    if !checkpoints.is_empty() {
        what = format!(
            "{what} and {}",
            count(checkpoints.len() as u64, "checkpoint")
        );
    }
    let result = json!({"file": path, "deployments": saved, "checkpoints": checkpoints.len()});
    output.print(&result, &format!("Saved {what} to {path}."))
}
