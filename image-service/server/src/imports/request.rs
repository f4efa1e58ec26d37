//! What the API's callers ask for. Nothing here implements `Debug`: it holds their secrets.

use std::path::PathBuf;

use lostwax_store::{
    Access, Checksum, DiskFormat, Error, Fetcher, Headers, Image, ImageName, ImportError,
    ImportOrigin, LocalFiles, Location, SourceError, SourceId,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::Value;

use super::{DownloadOptions, Refusal};

/// The body of `POST /v1/images`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    name: ImageName,
    source: String,
    checksum: Option<String>,
    format: Option<DiskFormat>,
    owner: Option<String>,
    private: Option<bool>,
    #[serde(default, deserialize_with = "headers")]
    headers: Headers,
    /// PEM text, and never a path.
    ca_bundle: Option<String>,
    auth_file: Option<PathBuf>,
    plain_http: Option<bool>,
    repair: Option<bool>,
}

/// The query of `PUT /v1/images/NAME`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UploadOptions {
    checksum: Option<Checksum>,
    format: Option<DiskFormat>,
    owner: Option<String>,
    private: Option<bool>,
}

/// An import, but for its source.
#[derive(Clone)]
pub(super) struct Plan {
    pub name: ImageName,
    pub checksum: Option<Checksum>,
    pub format: Option<DiskFormat>,
    pub access: Access,
    pub is_repair: bool,
}

/// A request that has been checked.
pub(super) struct Download {
    pub plan: Plan,
    pub location: Location,
    pub id: Option<SourceId>,
    pub fetcher: Fetcher,
}

impl Plan {
    pub fn origin(&self, source: Option<SourceId>) -> ImportOrigin {
        ImportOrigin {
            source,
            checksum: self.checksum.clone(),
            format: self.format.map(|format| format.to_string()),
            access: self.access.clone(),
        }
    }
}

impl Download {
    /// Whether the image that has the name is the one that is asked for. A repair may come from any
    /// file, since its import compares the content.
    pub fn recognize(&self, image: &Image) -> Result<(), Refusal> {
        if image.access.contradicts(&self.plan.access) {
            return Err(Error::OtherAccess(image.name.clone()).into());
        }
        if self.plan.is_repair {
            return Ok(());
        }
        let formats = self.plan.format.zip(image.format.as_ref());
        let is_other_format = formats.is_some_and(|(asked, known)| asked.to_string() != *known);
        if is_other_format || !image.is_from(self.id, self.plan.checksum.as_ref()) {
            let checksums = image.checksums.iter().map(ToString::to_string);
            let known: Vec<_> = image.format.iter().cloned().chain(checksums).collect();
            let (name, known) = (image.name.clone(), known.join(", "));
            return Err(Refusal::Taken { name, known });
        }
        Ok(())
    }
}

impl Request {
    /// Fetches the checksum file, if there is one, since its digest says which image is meant.
    pub(super) fn check(
        self,
        files: &LocalFiles,
        options: &DownloadOptions,
    ) -> Result<Download, ImportError> {
        let access = access(self.owner, self.private)?;
        let mut fetcher = Fetcher {
            files: files.clone(),
            headers: self.headers,
            plain_http: self.plain_http.unwrap_or_default(),
            ..Fetcher::default()
        };
        if let Some(text) = &self.ca_bundle {
            fetcher.authorities.add_pem(text)?;
        }
        if let Some(path) = &self.auth_file {
            fetcher.logins.add_file(files, path)?;
        }
        let fetcher = options.complete(fetcher)?;
        let location = self.source.parse()?;
        let id = fetcher.identify(&location)?;
        let checksum = self
            .checksum
            .map(|it| fetcher.checksum(&it.parse()?, &location));
        let plan = Plan {
            name: self.name,
            checksum: checksum.transpose()?,
            format: self.format,
            access,
            is_repair: self.repair.unwrap_or_default(),
        };
        Ok(Download {
            plan,
            location,
            id,
            fetcher,
        })
    }
}

impl UploadOptions {
    pub(super) fn check(self, name: ImageName) -> Result<Plan, Error> {
        Ok(Plan {
            name,
            checksum: self.checksum,
            format: self.format,
            access: access(self.owner, self.private)?,
            is_repair: false,
        })
    }
}

fn access(owner: Option<String>, private: Option<bool>) -> Result<Access, Error> {
    let private = private.unwrap_or_default();
    let access = Access { owner, private };
    access.check()?;
    Ok(access)
}

/// By way of a `Value`, since serde's own errors quote what has the wrong type.
fn headers<'de, D: Deserializer<'de>>(from: D) -> Result<Headers, D::Error> {
    let mut headers = Headers::default();
    match Value::deserialize(from)? {
        Value::Null => {}
        Value::Object(pairs) => {
            for (name, value) in &pairs {
                let value = value.as_str().ok_or(SourceError::Header);
                let added = value.and_then(|value| headers.add(name, value));
                added.map_err(de::Error::custom)?;
            }
        }
        _ => {
            return Err(de::Error::custom(
                "headers is an object of names and values",
            ));
        }
    }
    Ok(headers)
}
