//! Disk images that an OCI registry keeps as artifacts.

mod logins;
mod manifest;
mod reference;
mod session;

use std::io::{self, Read};

use reqwest::header::{self, HeaderMap, HeaderValue};

pub use logins::Logins;
pub use manifest::ArtifactError;
pub use reference::Reference;

use super::download::{Checked, Download};
use super::files::read_small;
use super::http::Http;
use super::{Fetcher, Source, SourceError};
use crate::import::checksum::Check;
use crate::{Checksum, ImportError};
use manifest::{Descriptor, Manifest, Step};
use session::Session;

/// How many indexes may stand before the manifest.
const MAX_INDEXES: usize = 3;

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// One artifact in a registry.
pub(super) struct Registry {
    session: Session,
    reference: Reference,
}

impl Registry {
    pub fn new(http: Http, reference: &Reference, settings: &Fetcher) -> Self {
        Self {
            session: Session::new(http, reference, settings),
            reference: reference.clone(),
        }
    }

    /// The name under which the disk was pushed.
    pub fn file_name(mut self) -> Result<Option<String>, ImportError> {
        Ok(self.layer()?.title().map(String::from))
    }

    pub fn open(mut self) -> Result<Source, ImportError> {
        let Descriptor { digest, size, .. } = self.layer()?;
        let (mut session, path) = (self.session, format!("blobs/{digest}"));
        let (label, patience) = (self.reference.to_string(), session.patience());
        let ask = move |headers: &HeaderMap| session.get(&path, headers);
        let blob = Blob {
            body: Download::start(ask, patience, Checked::ByDigest)?.take(size),
            check: Some(Check::new(digest)),
            label: label.clone(),
        };
        Ok(Source::stream(blob, label, Some(size)))
    }

    /// Goes from the reference, through any indexes, to the layer that is the disk.
    fn layer(&mut self) -> Result<Descriptor, ImportError> {
        let mut digest = self.reference.digest.clone();
        for _ in 0..=MAX_INDEXES {
            let step = self.manifest(digest)?.step();
            match step.map_err(|error| self.refusal(error))? {
                Step::Manifest(next) => digest = Some(next),
                Step::Layer(layer) => return Ok(layer),
            }
        }
        Err(self.refusal(ArtifactError::Nested))
    }

    /// With no digest, the one that the reference's tag names.
    fn manifest(&mut self, digest: Option<Checksum>) -> Result<Manifest, ImportError> {
        let path = match &digest {
            Some(digest) => format!("manifests/{digest}"),
            None => format!("manifests/{}", self.reference.tag),
        };
        let patience = self.session.patience();
        let ask = |headers: &HeaderMap| {
            let mut headers = headers.clone();
            headers.insert(header::ACCEPT, HeaderValue::from_static(MANIFEST_TYPES));
            self.session.get(&path, &headers)
        };
        let body = Download::start(ask, patience, Checked::No)?;
        let bytes = read_small(body, "manifest of", &self.reference.to_string())?;
        if let Some(mut check) = digest.map(Check::new) {
            check.update(&bytes);
            if !check.holds() {
                return Err(self.refusal(ArtifactError::Digest("manifest")));
            }
        }
        serde_json::from_slice(&bytes).map_err(|_| self.refusal(ArtifactError::Malformed))
    }

    fn refusal(&self, error: ArtifactError) -> ImportError {
        SourceError::Artifact(self.reference.to_string(), error).into()
    }
}

/// A layer's bytes. The last of them come only if all match the layer's digest.
struct Blob<R> {
    body: io::Take<R>,
    check: Option<Check>,
    label: String,
}

impl<R: Read> Read for Blob<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.body.read(buffer)?;
        if let Some(check) = &mut self.check {
            check.update(&buffer[..count]);
        }
        let last = self.check.take_if(|_| self.body.limit() == 0);
        if last.is_some_and(|check| !check.holds()) {
            let error = SourceError::Artifact(self.label.clone(), ArtifactError::Digest("layer"));
            return Err(io::Error::other(ImportError::from(error)));
        }
        Ok(count)
    }
}
