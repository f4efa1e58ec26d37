//! `gc`: frees what nothing needs.

use std::time::Duration;

use indicatif::HumanBytes;
use lostwax_store::{GcOptions, Store};
use serde_json::json;

use super::words::{count, texts};
use super::{Bar, Error, Output};

#[derive(clap::Args)]
#[command(after_help = "Safe while the service, imports and other commands run.

Example:
  lostwax-images --store /var/lib/lostwax gc --dry-run
  lostwax-images --store /var/lib/lostwax gc --revoked-older-than 30d")]
pub struct Options {
    /// Say what would be deleted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Also delete the deployments that were revoked this long ago, with their config drives
    #[arg(long, value_name = "AGE", value_parser = age)]
    revoked_older_than: Option<Duration>,
}

fn age(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" if number == "0" => Some(0),
        "s" => Some(1),
        "m" | "min" => Some(60),
        "h" => Some(3600),
        "d" | "day" | "days" => Some(24 * 3600),
        "w" => Some(7 * 24 * 3600),
        _ => None,
    };
    let seconds = unit.and_then(|unit| number.trim().parse::<u64>().ok()?.checked_mul(unit));
    let seconds = seconds.ok_or("an age is a whole number with s, m, h, d or w, such as 30d")?;
    Ok(Duration::from_secs(seconds))
}

pub fn run(store: &Store, options: &Options, output: Output) -> Result<(), Error> {
    let (dry_run, revoked_for) = (options.dry_run, options.revoked_older_than);
    let mut bar = Bar::default();
    let mut show = |objects| bar.count("Sweeping", objects, None);
    let freed = store.gc(
        GcOptions {
            dry_run,
            revoked_for,
        },
        &mut show,
    )?;
    drop(bar);

    let things = [
        (freed.chunks, "chunk"),
        (freed.manifests, "manifest"),
        (freed.orphans, "orphan"),
        (freed.abandoned_imports, "abandoned import"),
        (freed.deployments.len() as u64, "revoked deployment"),
    ];
    let things = things.into_iter().filter(|&(number, _)| number > 0);
    let things = texts(things.map(|(number, thing)| count(number, thing))).join(", ");
    let text = match (things.is_empty(), dry_run) {
        (true, _) => "There is nothing to delete.".into(),
        (_, true) => format!("Would free {}: {things}.", HumanBytes(freed.bytes)),
        (_, false) => format!("Freed {}: {things}.", HumanBytes(freed.bytes)),
    };
    let result = json!({
        "dry_run": dry_run,
        "freed_bytes": freed.bytes,
        "chunks": freed.chunks,
        "manifests": freed.manifests,
        "orphans": freed.orphans,
        "abandoned_imports": freed.abandoned_imports,
        "deployments": texts(&freed.deployments),
    });
    output.print(&result, &text)
}
