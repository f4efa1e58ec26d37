//! An import that this replica runs, and its record in the store.

use std::sync::Arc;
use std::time::Duration;

use lostwax_store::{
    Error, ImageName, Import, ImportError, ImportRecord, Imported, Phase, Progress, Source, Store,
};
use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;

use super::Imports;
use super::request::Plan;

/// How long the import of a replica that was killed still counts as running.
pub const LEASE: Duration = Duration::from_secs(15);

/// How long a failure is kept for its caller to see.
const FAILURE_LIFE: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// Over, but the store has not heard of it.
    Ended,
    /// The record is no longer this job's to write.
    Settled,
}

pub struct Job {
    pub name: ImageName,
    record: Mutex<ImportRecord>,
    /// Locked while the record is written, so that no renewal lands after the end.
    stage: Mutex<Stage>,
}

impl Job {
    pub fn new(name: ImageName, record: ImportRecord) -> Self {
        let (record, stage) = (Mutex::new(record), Mutex::new(Stage::Running));
        Self {
            name,
            record,
            stage,
        }
    }

    pub fn record(&self) -> ImportRecord {
        self.record.lock().clone()
    }

    /// Brings the store up to date, and tells whether that was for the last time.
    pub fn save(&self, store: &Store) -> Result<bool, Error> {
        let mut stage = self.stage.lock();
        match *stage {
            Stage::Running => return self.put(store, LEASE).map(|()| false),
            Stage::Ended if self.record().error.is_some() => self.put(store, FAILURE_LIFE)?,
            Stage::Ended => {
                let standing = store.import_record(&self.name)?;
                if standing.is_some_and(|it| it.attempt == self.record().attempt) {
                    store.delete_import_record(&self.name)?;
                }
            }
            Stage::Settled => {}
        }
        *stage = Stage::Settled;
        Ok(true)
    }

    /// Gives the name up without waiting for the lease to run out.
    pub fn abandon(&self, store: &Store) -> Result<(), Error> {
        match std::mem::replace(&mut *self.stage.lock(), Stage::Settled) {
            Stage::Running | Stage::Ended => self.put(store, Duration::ZERO),
            Stage::Settled => Ok(()),
        }
    }

    fn end(&self, error: Option<String>) {
        let mut stage = self.stage.lock();
        self.record.lock().error = error;
        if *stage == Stage::Running {
            *stage = Stage::Ended;
        }
    }

    fn put(&self, store: &Store, life: Duration) -> Result<(), Error> {
        let mut record = self.record();
        record.expire_in(life);
        store
            .put_import_record(&self.name, &record, |_| false)
            .map(drop)
    }

    fn advance(&self, progress: Progress) {
        let mut record = self.record.lock();
        match progress.phase {
            Phase::Reading => {
                (record.received_bytes, record.source_bytes) = (progress.done, progress.total)
            }
            Phase::Decoding => record.size = progress.total,
            Phase::Uploading => {}
        }
    }
}

pub struct Metrics {
    running: Gauge,
    ready: Counter,
    failed: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        const RUNNING: &str = "lostwax_imports_running";
        const ENDED: &str = "lostwax_imports_total";
        describe_gauge!(RUNNING, "Imports that run or wait on this replica");
        describe_counter!(ENDED, "Imports that ended on this replica");
        Self {
            running: gauge!(RUNNING),
            ready: counter!(ENDED, "outcome" => "ready"),
            failed: counter!(ENDED, "outcome" => "failed"),
        }
    }
}

/// The right to import under a name. However it ends, dropping it ends the job.
pub struct Ticket {
    imports: Arc<Imports>,
    job: Arc<Job>,
    plan: Plan,
    error: Option<String>,
}

impl Ticket {
    pub(super) fn new(imports: Arc<Imports>, job: Arc<Job>, plan: Plan) -> Self {
        imports.metrics.running.increment(1);
        let error = Some("the import was interrupted; try again".into());
        Self {
            imports,
            job,
            plan,
            error,
        }
    }

    pub fn import(self, source: Source) -> Result<Imported, ImportError> {
        self.run(Ok(source))
    }

    pub(super) fn run(
        mut self,
        source: Result<Source, ImportError>,
    ) -> Result<Imported, ImportError> {
        let plan = self.plan.clone();
        let result = source.and_then(|source| {
            let import = Import {
                name: plan.name,
                source,
                checksum: plan.checksum,
                format: plan.format,
                access: plan.access,
            };
            let mut progress = |progress| self.job.advance(progress);
            self.imports.store.import_with(import, &mut progress)
        });
        self.error = result.as_ref().err().map(ToString::to_string);
        result
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let (name, metrics) = (&self.job.name, &self.imports.metrics);
        metrics.running.decrement(1);
        match &self.error {
            None => {
                tracing::info!(image = %name, "imported");
                metrics.ready.increment(1);
            }
            Some(error) => {
                tracing::warn!(image = %name, "not imported: {error}");
                metrics.failed.increment(1);
            }
        }
        self.job.end(self.error.take());
        self.imports.save(&self.job);
    }
}
