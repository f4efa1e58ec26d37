use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use reqwest::header::{self, HeaderMap};

use super::download::{Ask, Checked, Download};
use super::files::{read_small, text};
use super::http::Http;
use super::oci::Registry;
use super::{
    Authorities, Headers, LocalFiles, Location, Logins, Patience, Reference, Source, SourceError,
    SourceId, Url,
};
use crate::chunk::Digest;
use crate::import::checksum;
use crate::{Checksum, GivenChecksum, ImportError};

const SOURCE: &str = "source";
const CHECKSUM_FILE: &str = "checksum file";

/// Opens sources and reads their checksum files, with what one import may use. Proxies come from
/// the environment.
#[derive(Clone, Default)]
pub struct Fetcher {
    pub files: LocalFiles,
    pub authorities: Authorities,
    /// For the source's origin. If the source is local, for the checksum file's.
    pub headers: Headers,
    pub logins: Logins,
    /// Whether a registry is asked without TLS.
    pub plain_http: bool,
    pub patience: Patience,
}

impl Fetcher {
    /// `checksum` is what the import will check. It lets any server resume a download.
    pub fn open(&self, at: &Location, checksum: Option<&Checksum>) -> Result<Source, ImportError> {
        let (source, id) = match at {
            Location::File(path) => {
                let file = self.open_file(path)?;
                let id = file_id(&file);
                (Source::opened(Ok(file), at.to_string())?, id)
            }
            Location::StandardInput => (Source::standard_input()?, self.identify(at)?),
            Location::Http(url) => {
                let checked = checksum.map_or(Checked::No, |_| Checked::ByDigest);
                let body = self.download(url, self.headers.0.clone(), checked)?;
                let length = body.length;
                (
                    Source::stream(body, at.to_string(), length),
                    self.identify(at)?,
                )
            }
            Location::Registry(reference) => {
                (self.registry(reference)?.open()?, self.identify(at)?)
            }
        };
        let url = id.map(|id| id.0);
        Ok(Source { url, ..source })
    }

    /// Refuses a local source that is out of bounds, and asks no server.
    pub fn identify(&self, source: &Location) -> Result<Option<SourceId>, ImportError> {
        Ok(match source {
            Location::File(path) => file_id(&self.open_file(path)?),
            Location::StandardInput => match self.files {
                LocalFiles::Any => None,
                LocalFiles::Within(_) => return Err(SourceError::Outside(SOURCE).into()),
            },
            Location::Http(url) => Some(SourceId(url.digest())),
            Location::Registry(it) => Some(SourceId(Digest::of(it.to_string().as_bytes()))),
        })
    }

    /// The digest that `given` has for `source`.
    pub fn checksum(
        &self,
        given: &GivenChecksum,
        source: &Location,
    ) -> Result<Checksum, ImportError> {
        let list = match given {
            GivenChecksum::Digest(digest) => return Ok(digest.clone()),
            GivenChecksum::Listed(list) => list,
        };
        let content = match list {
            Location::File(path) => self.files.read_text(path, CHECKSUM_FILE)?,
            Location::Http(url) => {
                let body = self.download(url, self.secrets_for(url, source), Checked::No)?;
                text(&read_small(body, CHECKSUM_FILE, &url.to_string())?)
            }
            _ => return Err(SourceError::ChecksumLocation.into()),
        };
        let name = match source {
            // A pipe's path, such as /dev/fd/63, says nothing of what comes through it.
            Location::File(path) if path.is_file() && !names_a_descriptor(path) => {
                path.file_name().map(|name| name.to_string_lossy().into())
            }
            Location::File(_) | Location::StandardInput => None,
            Location::Http(url) => url.file_name(),
            Location::Registry(reference) => self.registry(reference)?.file_name()?,
        };
        let found = checksum::find(&content, name.as_deref());
        found.map_err(|error| SourceError::List(list.to_string(), error).into())
    }

    /// What a checksum file at `list` gets of the source's credentials.
    fn secrets_for(&self, list: &Url, source: &Location) -> HeaderMap {
        let mut secrets = self.headers.0.clone();
        match source {
            Location::File(_) | Location::StandardInput => {}
            Location::Http(url) if url.shares_origin_with(list) => {
                if let (Some(login), None) = (&url.login, &list.login) {
                    secrets
                        .entry(header::AUTHORIZATION)
                        .or_insert(login.clone());
                }
            }
            Location::Http(_) | Location::Registry(_) => secrets.clear(),
        }
        secrets
    }

    fn open_file(&self, path: &Path) -> Result<File, ImportError> {
        self.files.open(path, SOURCE).map_err(|error| match error {
            SourceError::File { path, cause, .. } => {
                let label = path.display().to_string();
                ImportError::Unreadable { label, cause }
            }
            other => other.into(),
        })
    }

    fn download(
        &self,
        url: &Url,
        secret: HeaderMap,
        checked: Checked,
    ) -> Result<Download<impl Ask + use<>>, ImportError> {
        let (http, url, label) = (self.http()?, url.clone(), url.to_string());
        let ask = move |open: &HeaderMap| http.get(&url, &label, open, &secret);
        Download::start(ask, self.patience, checked)
    }

    fn registry(&self, reference: &Reference) -> Result<Registry, ImportError> {
        Ok(Registry::new(self.http()?, reference, self))
    }

    fn http(&self) -> Result<Http, ImportError> {
        Http::new(&self.authorities, self.patience)
    }
}

fn names_a_descriptor(path: &Path) -> bool {
    let places = ["/dev/stdin", "/dev/fd", "/proc/self/fd"];
    places.into_iter().any(|place| path.starts_with(place))
}

/// Changes when the file is written or replaced.
fn file_id(file: &File) -> Option<SourceId> {
    let it = file.metadata().ok().filter(|it| it.is_file())?;
    let version = (it.dev(), it.ino(), it.len(), it.ctime(), it.ctime_nsec());
    Some(SourceId(Digest::of(format!("file {version:?}").as_bytes())))
}
