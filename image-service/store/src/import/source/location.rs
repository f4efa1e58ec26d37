use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Reference, SourceError, Url};
use crate::chunk::Digest;
use crate::{Checksum, Image, ImportError};

/// Where a source is. It is shown without secrets.
#[derive(Clone)]
pub enum Location {
    /// Also a pipe or a device.
    File(PathBuf),
    StandardInput,
    Http(Url),
    Registry(Reference),
}

impl FromStr for Location {
    type Err = ImportError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "-" {
            return Ok(Self::StandardInput);
        }
        let Some((scheme, _)) = text.split_once("://") else {
            // As a path, it would be quoted with its login and query.
            let is_mistyped = |start| text.to_ascii_lowercase().starts_with(start);
            return match ["http:/", "https:/", "oci:/"].into_iter().any(is_mistyped) {
                true => Err(SourceError::Slashes.into()),
                false => Ok(Self::File(text.into())),
            };
        };
        match scheme.trim().to_ascii_lowercase().as_str() {
            "file" => {
                let url = url::Url::parse(text).ok();
                let path = url.and_then(|url| url.to_file_path().ok());
                Ok(Self::File(path.ok_or(SourceError::FileUrl)?))
            }
            "oci" => Ok(Self::Registry(text.parse()?)),
            _ => text.parse().map(Self::Http),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::StandardInput => f.write_str("standard input"),
            Self::Http(url) => url.fmt(f),
            Self::Registry(reference) => reference.fmt(f),
        }
    }
}

/// Tells a location from others, and gives none of its secrets away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceId(pub(super) Digest);

impl Image {
    /// Whether this is known to be what `source` holds. A checksum, if given, decides alone.
    pub fn is_from(&self, source: Option<SourceId>, checksum: Option<&Checksum>) -> bool {
        match checksum {
            Some(checksum) => self.checksums.contains(checksum),
            None => source.is_some_and(|source| self.sources.contains(&source.0)),
        }
    }
}
