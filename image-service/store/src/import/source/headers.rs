use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::{LocalFiles, SourceError};
use crate::ImportError;

/// These decide which bytes come, and from where.
const RESERVED: [HeaderName; 7] = [
    header::ACCEPT_ENCODING,
    header::CONNECTION,
    header::CONTENT_LENGTH,
    header::HOST,
    header::IF_RANGE,
    header::RANGE,
    header::TRANSFER_ENCODING,
];

/// Request headers that a user gave. All are taken for secrets, and go to one origin only.
#[derive(Clone, Default)]
pub struct Headers(pub(super) HeaderMap);

impl Headers {
    pub fn add(&mut self, name: &str, value: &str) -> Result<(), SourceError> {
        let name: HeaderName = name.trim().parse().map_err(|_| SourceError::Header)?;
        if RESERVED.contains(&name) {
            return Err(SourceError::ReservedHeader(name.to_string()));
        }
        let value = secret(value.trim()).ok_or(SourceError::Header)?;
        let appended = self.0.try_append(name, value);
        appended.map(drop).map_err(|_| SourceError::Header)
    }

    /// Takes `Name: value`.
    pub fn add_line(&mut self, line: &str) -> Result<(), SourceError> {
        let (name, value) = line.split_once(':').ok_or(SourceError::Header)?;
        self.add(name, value)
    }

    /// Takes a header from each line that is not blank or a comment.
    pub fn add_file(&mut self, path: &Path) -> Result<(), ImportError> {
        let text = LocalFiles::Any.read_text(path, "header file")?;
        let lines = text.lines().map(str::trim);
        let mut lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
        Ok(lines.try_for_each(|line| self.add_line(line))?)
    }
}

/// A header's value that no debug output shows.
pub(super) fn secret(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

/// The `Authorization` for `user:password`.
pub(super) fn basic(pair: &[u8]) -> HeaderValue {
    secret(&format!("Basic {}", BASE64_STANDARD.encode(pair))).expect("base64 is plain ASCII")
}
