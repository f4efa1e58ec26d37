//! The threads behind [`Imports`].

use std::sync::mpsc::Receiver;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use lostwax_store::Error;
use parking_lot::Mutex;

use super::request::Download;
use super::{Imports, Ticket};

/// Further downloads wait their turn, as `importing`.
const CONCURRENT_DOWNLOADS: usize = 4;

/// Several renewals fit in a lease.
const RENEWAL: Duration = Duration::from_secs(3);

const SWEEP: Duration = Duration::from_secs(3600);

pub fn start(imports: &Arc<Imports>, queue: Receiver<(Ticket, Download)>) -> io::Result<()> {
    let named = |name: &str| thread::Builder::new().name(name.into());
    let queue = Arc::new(Mutex::new(queue));
    for _ in 0..CONCURRENT_DOWNLOADS {
        let queue = queue.clone();
        named("download").spawn(move || download(&queue))?;
    }
    let imports = Arc::downgrade(imports);
    named("imports").spawn(move || keep_up(&imports)).map(drop)
}

fn download(queue: &Mutex<Receiver<(Ticket, Download)>>) {
    let next = || queue.lock().recv();
    while let Ok((ticket, download)) = next() {
        let checksum = download.plan.checksum.as_ref();
        // The ticket logs and records the outcome.
        drop(ticket.run(download.fetcher.open(&download.location, checksum)));
    }
}

fn keep_up(imports: &Weak<Imports>) {
    let mut swept: Option<Instant> = None;
    loop {
        thread::sleep(RENEWAL);
        let Some(imports) = imports.upgrade() else {
            return;
        };
        let jobs: Vec<_> = imports.jobs.lock().values().cloned().collect();
        jobs.iter().for_each(|job| imports.save(job));
        if let Err(error) = take_over(&imports) {
            tracing::warn!("cannot watch the imports of other replicas: {error}");
        }
        if swept.is_none_or(|swept| swept.elapsed() > SWEEP) {
            swept = Some(Instant::now());
            if let Err(error) = imports.store.sweep_import_records() {
                tracing::warn!("cannot delete the records of old imports: {error}");
            }
        }
    }
}

/// Runs what this replica accepted, if the replica that was running it has gone.
fn take_over(imports: &Arc<Imports>) -> Result<(), Error> {
    let names: Vec<_> = imports.standby.lock().keys().cloned().collect();
    for name in names {
        let record = imports.store.import_record(&name)?;
        if record.as_ref().is_some_and(|it| it.is_running()) {
            continue;
        }
        let download = imports.standby.lock().remove(&name);
        if let Some(download) = download.filter(|_| record.is_some_and(|it| it.error.is_none())) {
            tracing::info!(image = %name, "taking the import over from a replica that has gone");
            if let Err(refusal) = imports.submit(download) {
                tracing::warn!(image = %name, "not imported: {refusal}");
            }
        }
    }
    Ok(())
}
