//! Imports that the API has begun.
//!
//! Each has a record in the store, so that every replica sees it and a name has one import at a
//! time. All calls block.

mod job;
mod options;
mod request;
mod status;
mod upkeep;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use lostwax_store::{
    Error, Fetcher, ImageName, ImportError, ImportOrigin, ImportRecord, LocalFiles, Store,
};
use parking_lot::Mutex;

pub use job::Ticket;
pub use options::{DownloadOptions, Options};
pub use request::{Request, UploadOptions};
pub use status::{ImageState, ImageStatus};

use job::{Job, LEASE, Metrics};
use request::{Download, Plan};

/// Why an import was not begun, or a name not removed.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("an import as {0} is running; wait for its end")]
    Busy(ImageName),
    #[error(
        "the name {name} is taken by an image from another file ({known}); \
         remove that, or choose another name"
    )]
    Taken { name: ImageName, known: String },
    #[error(transparent)]
    Import(#[from] ImportError),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Import(error.into())
    }
}

pub enum Accepted {
    /// The name already stands for this file.
    Ready(ImageStatus),
    Running(ImageStatus),
}

pub enum Upload {
    New(Box<Ticket>),
    /// A file with this checksum is being imported under the name.
    Shared(Box<ImageStatus>),
}

enum Claim {
    Won(Ticket, ImportRecord),
    /// By an import that will do.
    Held(ImportRecord),
}

impl Claim {
    fn behind(
        running: ImportRecord,
        name: &ImageName,
        asked: &ImportOrigin,
    ) -> Result<Self, Refusal> {
        match running.origin.serves(asked) {
            true => Ok(Self::Held(running)),
            false => Err(Refusal::Busy(name.clone())),
        }
    }
}

pub struct Imports {
    store: Store,
    files: LocalFiles,
    options: DownloadOptions,
    /// Until the store has their end.
    jobs: Mutex<BTreeMap<ImageName, Arc<Job>>>,
    /// Requests that were accepted because another replica is at work on the same.
    standby: Mutex<BTreeMap<ImageName, Download>>,
    /// Keeps a name's job and its record in step while either is replaced.
    claiming: Mutex<()>,
    queue: Sender<(Ticket, Download)>,
    metrics: Metrics,
}

impl Imports {
    pub fn start(store: Store, options: &Options) -> Result<Arc<Self>, crate::cli::Error> {
        // So that a mistake in them stops the server, and not its first import.
        options.download.complete(Fetcher::default())?;
        let (queue, queued) = mpsc::channel();
        let imports = Arc::new(Self {
            store,
            files: options.files()?,
            options: options.download.clone(),
            jobs: Mutex::default(),
            standby: Mutex::default(),
            claiming: Mutex::default(),
            queue,
            metrics: Metrics::new(),
        });
        upkeep::start(&imports, queued).map_err(crate::cli::Error::Runtime)?;
        Ok(imports)
    }

    /// Gives up the running imports, for a server that is about to exit.
    pub fn stop(&self) {
        self.standby.lock().clear();
        let jobs = std::mem::take(&mut *self.jobs.lock());
        if let Err(error) = jobs.values().try_for_each(|job| job.abandon(&self.store)) {
            tracing::warn!("{error}");
        }
    }

    /// An import that failed is forgotten, and tried again.
    pub fn download(self: &Arc<Self>, request: Request) -> Result<Accepted, Refusal> {
        self.submit(request.check(&self.files, &self.options)?)
    }

    fn submit(self: &Arc<Self>, mut download: Download) -> Result<Accepted, Refusal> {
        let name = download.plan.name.clone();
        let origin = download.plan.origin(download.id);
        // Before the image is looked for, or an import that ends in between would go unseen.
        let running = self.record(&name)?.filter(|it| it.error.is_none());
        let image = match self.store.image(&name) {
            // Nothing says any more whose image it was, so it is replaced only on request.
            Err(Error::DamagedRecord { .. }) if download.plan.is_repair => None,
            other => other?,
        };
        if let Some(image) = &image {
            download.recognize(image)?;
            download.plan.is_repair =
                download.plan.is_repair || self.store.has_met_damage(image)?;
            if !download.plan.is_repair {
                return Ok(Accepted::Ready(image.clone().into()));
            }
        }
        let claim = match running {
            Some(running) => Claim::behind(running, &name, &origin)?,
            None => self.claim(&download.plan, origin)?,
        };
        let record = match claim {
            Claim::Won(ticket, record) => {
                // Should the workers have died, dropping the ticket records the failure.
                drop(self.queue.send((ticket, download)));
                record
            }
            Claim::Held(record) => {
                if self.job(&name).is_none() {
                    self.standby.lock().insert(name.clone(), download);
                }
                record
            }
        };
        Ok(Accepted::Running(match image {
            Some(image) => ImageStatus::of_repair(image, record),
            None => ImageStatus::of_import(name, record),
        }))
    }

    pub fn upload(
        self: &Arc<Self>,
        name: ImageName,
        options: UploadOptions,
    ) -> Result<Upload, Refusal> {
        let plan = options.check(name)?;
        Ok(match self.claim(&plan, plan.origin(None))? {
            Claim::Won(ticket, _) => Upload::New(ticket.into()),
            Claim::Held(record) => Upload::Shared(ImageStatus::of_import(plan.name, record).into()),
        })
    }

    fn claim(self: &Arc<Self>, plan: &Plan, origin: ImportOrigin) -> Result<Claim, Refusal> {
        let (name, _claiming) = (&plan.name, self.claiming.lock());
        let mut new = ImportRecord::new(origin, LEASE)?;
        new.is_repair = plan.is_repair;
        let origin = &new.origin;
        // The other replica may be dead, and an upload cannot wait for its lease to show that.
        let displaces = |other: &ImportRecord| {
            origin.source.is_none() && (other.origin == *origin || other.origin.serves(origin))
        };
        let standing = match self.running_here(name)? {
            Some(running) => running,
            None => self.store.put_import_record(name, &new, displaces)?,
        };
        if standing.attempt != new.attempt {
            return Claim::behind(standing, name, origin);
        }
        let job = Arc::new(Job::new(name.clone(), standing));
        self.jobs.lock().insert(name.clone(), job.clone());
        Ok(Claim::Won(
            Ticket::new(self.clone(), job, plan.clone()),
            new,
        ))
    }

    /// Leaves a job of this name that has failed to the store.
    fn running_here(&self, name: &ImageName) -> Result<Option<ImportRecord>, Error> {
        let Some(job) = self.job(name) else {
            return Ok(None);
        };
        let record = job.record();
        if record.error.is_none() {
            return Ok(Some(record));
        }
        job.save(&self.store)?;
        self.jobs.lock().remove(name);
        Ok(None)
    }

    /// Removes an image, or the record of a failure.
    pub fn remove(&self, name: &ImageName) -> Result<(), Refusal> {
        let claiming = self.claiming.lock();
        let record = match self.running_here(name)? {
            None => self.record(name)?,
            running => running,
        };
        if record.as_ref().is_some_and(|it| it.error.is_none()) {
            return Err(Refusal::Busy(name.clone()));
        }
        if record.is_some() {
            self.store.delete_import_record(name)?;
        }
        drop(claiming);
        match self.store.remove_image(name) {
            Err(Error::NoImage(_)) if record.is_some() => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    fn job(&self, name: &ImageName) -> Option<Arc<Job>> {
        self.jobs.lock().get(name).cloned()
    }

    /// Writes a job's record, and lets go of a job that is over. It is called again if it fails.
    fn save(&self, job: &Arc<Job>) {
        match job.save(&self.store) {
            Ok(true) => self.jobs.lock().retain(|_, it| !Arc::ptr_eq(it, job)),
            Ok(false) => {}
            Err(error) => tracing::warn!(image = %job.name, "cannot record the import: {error}"),
        }
    }
}
