//! `restore`: deployments and checkpoints from a backup.

use std::fs::File;
use std::io::BufReader;
use std::path::PathBuf;

use lostwax_store::{BackupError, RestoreOptions};
use serde_json::json;

use super::words::{count, texts};
use super::{Bar, Error, Output, StoreOptions};

#[derive(clap::Args)]
#[command(
    after_help = "A deployment that the store has is never taken a step backwards.

Example:
  lostwax-images --store /var/lib/lostwax restore deployments.backup"
)]
pub struct Options {
    /// A file that `backup` wrote, of this store or another
    file: PathBuf,
    /// Also restore the deployments that had not started. Give this only if none of their nodes
    /// has booted since the backup: its next boot would start again, over the tenant's data
    #[arg(long)]
    include_new: bool,
}

pub fn run(store: &StoreOptions, options: &Options, output: Output) -> Result<(), Error> {
    let file = File::open(&options.file).map_err(BackupError::Read)?;
    let include_new = options.include_new;
    let mut bar = Bar::default();
    let mut show = |done, total| bar.count("Restoring", done, Some(total));
    let store = store.create()?;
    let done = store.restore(
        BufReader::new(file),
        RestoreOptions { include_new },
        &mut show,
    )?;
    drop(bar);

    let [restored, kept, left_out] = [done.restored, done.kept, done.left_out].map(texts);
    let deployments = |ids: &[String]| count(ids.len() as u64, "deployment");
    let mut lines = vec![format!(
        "Restored {}, and kept {} that the store already had.",
        deployments(&restored),
        kept.len()
    )];
    if !left_out.is_empty() {
        lines.push(format!(
            "Left out {} that had not started: {}. If none of their nodes has booted since the \
             backup, restore again with --include-new.",
            deployments(&left_out),
            left_out.join(", ")
        ));
    }
    let missing = texts(done.missing_images);
    if !missing.is_empty() {
        lines.push(format!(
            "Missing images: {}. Import the same content again before their nodes boot.",
            missing.join(", ")
        ));
    }
    let checkpoints = texts(done.checkpoints);
    if !checkpoints.is_empty() {
        lines.push(format!("Restored checkpoints: {}.", checkpoints.join(", ")));
    }
    let result = json!({
        "restored": restored,
        "kept": kept,
        "left_out": left_out,
        "missing_images": missing,
        "checkpoints": checkpoints,
    });
    output.print(&result, &lines.join("\n"))
}
