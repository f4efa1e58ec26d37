use std::str::FromStr;

use super::{Checksum, list};
use crate::{ImportError, Location, SourceError};

/// A checksum as a person gives it. A [`Fetcher`](crate::Fetcher) makes a [`Checksum`] of it.
#[derive(Clone)]
pub enum GivenChecksum {
    Digest(Checksum),
    /// Where a checksum file is.
    Listed(Location),
}

impl FromStr for GivenChecksum {
    type Err = ImportError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{FEFF}').trim();
        let mistake = match text.parse() {
            Ok(digest) => return Ok(Self::Digest(digest)),
            Err(mistake) => mistake,
        };
        // A line that was pasted from a checksum file.
        if !text.contains("://")
            && let Ok(digest) = list::find(text, None)
        {
            return Ok(Self::Digest(digest));
        }
        if !text.contains('/') && resembles_a_digest(text) {
            return Err(SourceError::Checksum(mistake).into());
        }
        match text.parse() {
            Ok(file @ (Location::File(_) | Location::Http(_))) => Ok(Self::Listed(file)),
            _ => Err(SourceError::ChecksumLocation.into()),
        }
    }
}

/// Judged without the file system, about which an API's caller must learn nothing.
fn resembles_a_digest(text: &str) -> bool {
    const SHORTEST: usize = 32;
    let all = |test: fn(&u8) -> bool| text.as_bytes().iter().all(test);
    text.contains(':')
        || all(u8::is_ascii_hexdigit)
        || (text.len() >= SHORTEST && all(u8::is_ascii_alphanumeric))
}
