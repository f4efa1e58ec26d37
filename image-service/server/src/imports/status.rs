//! What a name stands for: an image, or an import.

use std::collections::{BTreeMap, BTreeSet};

use lostwax_store::{Checksum, Error, Exports, Image, ImageName, ImportRecord, Listing};
use serde::{Deserialize, Serialize};

use super::Imports;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ImageState {
    Importing,
    Ready,
    Failed,
}

/// An image as the API and `--json` show it.
#[derive(Debug, Clone, Serialize)]
pub struct ImageStatus {
    pub name: ImageName,
    pub state: ImageState,
    pub error: Option<String>,
    pub owner: Option<String>,
    pub private: bool,
    pub exports: Exports,
    pub format: Option<String>,
    pub size: Option<u64>,
    pub data_bytes: Option<u64>,
    /// The room that the first import added to the store, and that it found there already.
    pub new_bytes: Option<u64>,
    pub shared_bytes: Option<u64>,
    pub profile_bytes: Option<u64>,
    pub received_bytes: u64,
    /// Of the whole file, if that is known.
    pub source_bytes: Option<u64>,
    pub checksums: Vec<Checksum>,
}

impl From<Image> for ImageStatus {
    fn from(image: Image) -> Self {
        Self {
            profile_bytes: image.profile_bytes(),
            name: image.name,
            state: ImageState::Ready,
            error: None,
            owner: image.access.owner,
            private: image.access.private,
            exports: image.exports,
            format: image.format,
            size: Some(image.size),
            data_bytes: Some(image.data_bytes),
            new_bytes: image.cost.map(|cost| cost.new_bytes),
            shared_bytes: image.cost.map(|cost| cost.shared_bytes),
            received_bytes: image.received_bytes,
            source_bytes: Some(image.received_bytes),
            checksums: image.checksums,
        }
    }
}

impl ImageStatus {
    pub(super) fn of_import(name: ImageName, record: ImportRecord) -> Self {
        Self {
            name,
            state: match record.error {
                Some(_) => ImageState::Failed,
                None => ImageState::Importing,
            },
            error: record.error,
            owner: record.origin.access.owner,
            private: record.origin.access.private,
            exports: Exports::default(),
            format: None,
            size: record.size,
            data_bytes: None,
            new_bytes: None,
            shared_bytes: None,
            profile_bytes: None,
            received_bytes: record.received_bytes,
            source_bytes: record.source_bytes,
            checksums: Vec::new(),
        }
    }

    /// The image can be deployed meanwhile, and also after a failure, as far as it is sound.
    pub(super) fn of_repair(image: Image, record: ImportRecord) -> Self {
        let image = Self::from(image);
        match record.error {
            Some(error) => Self {
                error: Some(format!("the last repair failed: {error}")),
                ..image
            },
            None => Self {
                state: ImageState::Importing,
                received_bytes: record.received_bytes,
                source_bytes: record.source_bytes,
                ..image
            },
        }
    }

    /// A download shows until it has let go of the name, so that whoever sees its image can also
    /// remove it.
    fn of_name(
        name: ImageName,
        record: Option<ImportRecord>,
        image: Option<Image>,
    ) -> Option<Self> {
        let is_downloading = |it: &ImportRecord| it.error.is_none() && it.origin.source.is_some();
        match (record, image) {
            (Some(record), Some(image)) if record.is_repair => Some(Self::of_repair(image, record)),
            (Some(record), image) if image.is_none() || is_downloading(&record) => {
                Some(Self::of_import(name, record))
            }
            (_, image) => image.map(Self::from),
        }
    }
}

impl Imports {
    pub fn status(&self, name: &ImageName) -> Result<Option<ImageStatus>, Error> {
        // In this order, since a record goes only after its image has come.
        let record = self.record(name)?;
        let image = match self.store.image(name) {
            // The import is to replace it.
            Err(Error::DamagedRecord { .. }) if record.is_some() => None,
            other => other?,
        };
        Ok(ImageStatus::of_name(name.clone(), record, image))
    }

    /// By name.
    pub fn all(&self) -> Result<Listing<ImageStatus>, Error> {
        let jobs: Vec<_> = self.jobs.lock().values().cloned().collect();
        let own: Vec<_> = jobs
            .iter()
            .map(|it| (it.name.clone(), it.record()))
            .collect();
        let stored = self.store.import_records()?.into_iter();
        let stored = stored.filter(|(name, record)| self.counts(name, record));
        let mut records: BTreeMap<_, _> = stored.chain(own).collect();
        let Listing { sound, damaged } = self.store.list_images()?;
        let mut images: BTreeMap<_, _> =
            sound.into_iter().map(|it| (it.name.clone(), it)).collect();
        let names: BTreeSet<_> = records.keys().chain(images.keys()).cloned().collect();
        let status = |name| {
            let (record, image) = (records.remove(&name), images.remove(&name));
            ImageStatus::of_name(name, record, image)
        };
        let sound = names.into_iter().filter_map(status).collect();
        Ok(Listing { sound, damaged })
    }

    pub(super) fn record(&self, name: &ImageName) -> Result<Option<ImportRecord>, Error> {
        match self.job(name) {
            Some(job) => Ok(Some(job.record())),
            None => Ok(self
                .store
                .import_record(name)?
                .filter(|it| self.counts(name, it))),
        }
    }

    /// An import whose replica has gone is forgotten, unless this one will take it over.
    fn counts(&self, name: &ImageName, record: &ImportRecord) -> bool {
        !record.is_expired() || self.standby.lock().contains_key(name)
    }
}
