//! `verify`: looks for damage.

use lostwax_store::{Damage, ImageName, Store};
use serde_json::json;

use super::words::{count, texts};
use super::{Bar, Error, Output};

/// `--json` lists them all.
const MAX_LINES: usize = 20;

#[derive(clap::Args)]
#[command(after_help = "Exits with status 1 if it finds any damage.

Example:
  lostwax-images --store /var/lib/lostwax verify
  lostwax-images --store /var/lib/lostwax verify debian --json")]
pub struct Options {
    /// Check only this image and its deployments
    name: Option<ImageName>,
}

pub fn run(store: &Store, options: &Options, output: Output) -> Result<(), Error> {
    let mut bar = Bar::default();
    let mut show = |done, total| bar.show("Checking", done, Some(total));
    let verified = store.verify(options.name.as_ref(), &mut show)?;
    drop(bar);

    let (damage, affected) = (&verified.damage, verified.affected());
    let (images, deployments) = (texts(affected.images), texts(affected.deployments));
    let checkpoints = texts(affected.checkpoints);
    let mut lines = texts(damage.iter().take(MAX_LINES).map(|it| &it.problem));
    if damage.len() > MAX_LINES {
        lines.push(format!("... and {} more.", damage.len() - MAX_LINES));
    }
    lines.push(format!(
        "Checked {}, {}{} and {}{}.",
        count(verified.images, "image"),
        match verified.checkpoints {
            0 => String::new(),
            some => count(some, "checkpoint") + ", ",
        },
        count(verified.deployments, "deployment"),
        count(verified.chunks, "chunk"),
        if damage.is_empty() {
            ": all is sound"
        } else {
            ""
        },
    ));
    for (kind, names) in [
        ("images", &images),
        ("deployments", &deployments),
        ("checkpoints", &checkpoints),
    ] {
        if !names.is_empty() {
            lines.push(format!("Affected {kind}: {}", names.join(", ")));
        }
    }
    let describe = |Damage {
                        key,
                        problem,
                        users,
                    }: &Damage| {
        json!({
            "key": key,
            "problem": problem,
            "images": users.images,
            "deployments": texts(&users.deployments),
            "checkpoints": users.checkpoints,
        })
    };
    let result = json!({
        "ok": damage.is_empty(),
        "checked": {
            "images": verified.images,
            "deployments": verified.deployments,
            "checkpoints": verified.checkpoints,
            "chunks": verified.chunks,
        },
        "damaged_images": images,
        "damaged_deployments": deployments,
        "damaged_checkpoints": checkpoints,
        "damage": damage.iter().map(describe).collect::<Vec<_>>(),
    });
    output.print(&result, &lines.join("\n"))?;
    match damage.len() {
        0 => Ok(()),
        objects => Err(Error::Damaged(count(objects as u64, "object"))),
    }
}
