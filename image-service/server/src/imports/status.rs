use lostwax_store::{Checksum, Image, ImageName, ImportRecord};
use serde::Serialize;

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
    pub name: ImageName,
    pub state: ImageState,
    pub error: Option<String>,
    pub owner: Option<String>,
    pub private: bool,
    pub format: Option<String>,
    pub size: Option<u64>,
    pub data_bytes: Option<u64>,
    pub profile_bytes: Option<u64>,
    pub received_bytes: u64,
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
            format: image.format,
            size: Some(image.size),
            data_bytes: Some(image.data_bytes),
            received_bytes: image.received_bytes,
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
            format: None,
            size: record.size,
            data_bytes: None,
            profile_bytes: None,
            received_bytes: record.received_bytes,
            checksums: Vec::new(),
        }
    }

    /// What a name stands for. A download shows until it has let go of the name, so that whoever
    /// sees its image can also remove it.
    pub(super) fn of_name(
        name: ImageName,
        record: Option<ImportRecord>,
        image: Option<Image>,
    ) -> Option<Self> {
        let is_downloading = |it: &ImportRecord| it.error.is_none() && it.origin.source.is_some();
        match record.filter(|record| image.is_none() || is_downloading(record)) {
            Some(record) => Some(Self::of_import(name, record)),
            None => image.map(Self::from),
        }
    }
}
