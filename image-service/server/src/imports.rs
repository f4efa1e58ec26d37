//! Imports that the API has begun. The store knows only those that succeeded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use lostwax_store::{
    Checksum, Image, ImageName, ImportError, Imported, Phase, Progress, Source, Store, Url,
};
use parking_lot::Mutex;
use serde::Serialize;

/// How many failures are kept for their callers to see.
const MAX_FAILURES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageState {
    Importing,
    Ready,
    Failed,
}

/// An image as the API and `--json` show it.
#[derive(Debug, Clone, Serialize)]
pub struct ImageStatus {
    name: ImageName,
    state: ImageState,
    error: Option<String>,
    size: Option<u64>,
    data_bytes: Option<u64>,
    profile_bytes: Option<u64>,
    received_bytes: u64,
    checksums: Vec<Checksum>,
}

impl From<Image> for ImageStatus {
    fn from(image: Image) -> Self {
        Self {
            profile_bytes: image.profile_bytes(),
            name: image.name,
            state: ImageState::Ready,
            error: None,
            size: Some(image.size),
            data_bytes: Some(image.data_bytes),
            received_bytes: image.received_bytes,
            checksums: image.checksums,
        }
    }
}

/// What is known of a source before it is read.
#[derive(Clone)]
pub struct Origin {
    /// `None` for an upload.
    pub url: Option<Url>,
    pub checksum: Option<Checksum>,
}

impl Origin {
    /// Whether the running import of `self` will also do for one who asks for `asked`.
    fn serves(&self, asked: &Self) -> bool {
        match asked.checksum {
            Some(_) => self.checksum == asked.checksum,
            None => self.url.is_some() && self.url == asked.url,
        }
    }
}

struct Job {
    origin: Origin,
    status: ImageStatus,
    began: Instant,
}

pub enum Begun {
    New(Ticket),
    /// The same source is being imported under this name.
    Shared(ImageStatus),
    /// Another source is.
    Busy,
}

pub struct Imports {
    store: Store,
    jobs: Mutex<BTreeMap<ImageName, Job>>,
}

impl Imports {
    pub fn new(store: Store) -> Self {
        let jobs = Mutex::default();
        Self { store, jobs }
    }

    /// An import that failed is forgotten, and tried again.
    pub fn begin(self: &Arc<Self>, name: ImageName, origin: Origin) -> Begun {
        let mut jobs = self.jobs.lock();
        match jobs.get(&name) {
            Some(job) if job.status.state == ImageState::Failed => {}
            Some(job) if job.origin.serves(&origin) => return Begun::Shared(job.status.clone()),
            Some(_) => return Begun::Busy,
            None => {}
        }
        let status = ImageStatus {
            name: name.clone(),
            state: ImageState::Importing,
            error: None,
            size: None,
            data_bytes: None,
            profile_bytes: None,
            received_bytes: 0,
            checksums: Vec::new(),
        };
        let ticket = Ticket {
            imports: self.clone(),
            checksum: origin.checksum.clone(),
            status: status.clone(),
            outcome: Err("the import was interrupted; try again".into()),
        };
        let job = Job {
            origin,
            status,
            began: Instant::now(),
        };
        jobs.insert(name, job);
        Begun::New(ticket)
    }

    pub fn status(&self, name: &ImageName) -> Result<Option<ImageStatus>, lostwax_store::Error> {
        // In this order, since a job goes only after its image has come.
        let job = self.jobs.lock().get(name).map(|job| job.status.clone());
        Ok(self.store.image(name)?.map(Into::into).or(job))
    }

    /// By name.
    pub fn all(&self) -> Result<Vec<ImageStatus>, lostwax_store::Error> {
        let jobs: Vec<_> = self
            .jobs
            .lock()
            .values()
            .map(|j| j.status.clone())
            .collect();
        let ready = self.store.images()?.into_iter().map(ImageStatus::from);
        let all = jobs.into_iter().chain(ready);
        let by_name: BTreeMap<_, _> = all.map(|status| (status.name.clone(), status)).collect();
        Ok(by_name.into_values().collect())
    }

    /// Forgets an import that failed, and tells in what state the name's import was.
    pub fn forget(&self, name: &ImageName) -> Option<ImageState> {
        let mut jobs = self.jobs.lock();
        let state = jobs.get(name)?.status.state;
        if state == ImageState::Failed {
            jobs.remove(name);
        }
        Some(state)
    }
}

/// The right to import under a name. However it ends, dropping it settles the job.
pub struct Ticket {
    imports: Arc<Imports>,
    checksum: Option<Checksum>,
    pub status: ImageStatus,
    outcome: Result<(), String>,
}

impl Ticket {
    pub fn import(mut self, source: Result<Source, ImportError>) -> Result<Imported, ImportError> {
        let Imports { store, jobs } = &*self.imports;
        let name = &self.status.name;
        let mut progress = |progress: Progress| {
            if let Some(job) = jobs.lock().get_mut(name) {
                match progress.phase {
                    Phase::Reading => job.status.received_bytes = progress.done,
                    Phase::Decoding => job.status.size = progress.total,
                }
            }
        };
        let checksum = self.checksum.as_ref();
        let result = source.and_then(|source| store.import(name, source, checksum, &mut progress));
        self.outcome = result.as_ref().map(drop).map_err(ToString::to_string);
        result
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let name = &self.status.name;
        let mut jobs = self.imports.jobs.lock();
        let Err(error) = &self.outcome else {
            tracing::info!(image = %name, "imported");
            jobs.remove(name);
            return;
        };
        tracing::warn!(image = %name, "not imported: {error}");
        let failed = || {
            jobs.values()
                .filter(|job| job.status.state == ImageState::Failed)
        };
        if failed().count() >= MAX_FAILURES
            && let Some(oldest) = failed().min_by_key(|job| job.began)
        {
            let oldest = oldest.status.name.clone();
            jobs.remove(&oldest);
        }
        if let Some(job) = jobs.get_mut(name) {
            job.status.state = ImageState::Failed;
            job.status.error = Some(error.clone());
        }
    }
}
