//! A response's body that outlives its connection.

use std::io::{self, Read};

use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};

use super::http::{self, Answer};
use super::retry::{Backoff, Failure, Retry};
use super::{Patience, SourceError};
use crate::ImportError;

/// Sends the request for one resource, with these headers added.
pub(super) trait Ask: FnMut(&HeaderMap) -> Result<Answer, Failure> {}

impl<F: FnMut(&HeaderMap) -> Result<Answer, Failure>> Ask for F {}

/// Whether the reader will notice bytes that belong to another version of the file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Checked {
    ByDigest,
    No,
}

/// Yields the bytes of one version of a file, or fails with an [`ImportError`] inside.
pub(super) struct Download<A> {
    ask: A,
    answer: Answer,
    patience: Patience,
    backoff: Backoff,
    checked: Checked,
    validator: Option<(HeaderName, HeaderValue)>,
    pub length: Option<u64>,
    offset: u64,
    /// Of the bytes before `offset`.
    yielded: blake3::Hasher,
}

impl<A: Ask> Download<A> {
    pub fn start(mut ask: A, patience: Patience, checked: Checked) -> Result<Self, ImportError> {
        let mut backoff = Backoff::new(patience);
        let answer = loop {
            match ask(&HeaderMap::new()).and_then(Answer::accept) {
                Ok(answer) => break answer,
                Err(failure) => backoff.wait(failure)?,
            }
        };
        backoff.progress();
        Ok(Self {
            validator: validator(&answer),
            length: answer.response.content_length(),
            ask,
            answer,
            patience,
            backoff,
            checked,
            offset: 0,
            yielded: blake3::Hasher::new(),
        })
    }

    fn resume(&mut self, mut failure: Failure) -> Result<(), ImportError> {
        loop {
            self.backoff.wait(failure)?;
            match self.reconnect() {
                Ok(()) => return Ok(()),
                Err(next) => failure = next,
            }
        }
    }

    /// Gets an answer whose body goes on at `offset`.
    fn reconnect(&mut self) -> Result<(), Failure> {
        if self.offset > 0 && (self.validator.is_some() || self.checked == Checked::ByDigest) {
            let range = format!("bytes={}-", self.offset);
            let range = range.try_into().expect("a range is plain ASCII");
            let mut headers = HeaderMap::from_iter([(header::RANGE, range)]);
            if let Some((_, value)) = &self.validator {
                headers.insert(header::IF_RANGE, value.clone());
            }
            let answer = (self.ask)(&headers)?;
            match answer.response.status() {
                StatusCode::PARTIAL_CONTENT => {
                    if let Some(length) = self.length_if_continued(&answer) {
                        (self.answer, self.length) = (answer, Some(length));
                        return Ok(());
                    }
                }
                StatusCode::BAD_REQUEST
                | StatusCode::PRECONDITION_FAILED
                | StatusCode::RANGE_NOT_SATISFIABLE
                | StatusCode::NOT_IMPLEMENTED => {}
                _ => return self.catch_up(answer.accept()?),
            }
        }
        let whole = (self.ask)(&HeaderMap::new())?;
        self.catch_up(whole.accept()?)
    }

    /// Checks that a partial answer is the rest of this file: some servers ignore `If-Range`.
    fn length_if_continued(&self, answer: &Answer) -> Option<u64> {
        let range = answer.header(header::CONTENT_RANGE)?;
        let (start, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
        let length = rest.split_once('/')?.1.parse().ok()?;
        let is_same = self.validator.as_ref().is_none_or(|(name, known)| {
            let stated = answer.response.headers().get(name);
            stated.is_none_or(|stated| stated == known)
        });
        let fits = start.parse() == Ok(self.offset) && self.length.is_none_or(|it| it == length);
        (is_same && fits).then_some(length)
    }

    /// Reads a whole file up to `offset`. If those bytes are the ones that were yielded, the rest
    /// completes that file, whatever its validator says.
    fn catch_up(&mut self, mut whole: Answer) -> Result<(), Failure> {
        let changed = SourceError::Changed(whole.label.clone());
        let length = whole.response.content_length();
        if length.zip(self.length).is_some_and(|(new, old)| new != old) {
            return Err(changed.into());
        }
        let mut again = blake3::Hasher::new();
        let skipped = again.update_reader((&mut whole.response).take(self.offset));
        if skipped.map_err(|error| self.broken(Some(&error)))?.count() < self.offset {
            return Err(self.broken(None));
        }
        if again.finalize() != self.yielded.finalize() {
            return Err(changed.into());
        }
        self.validator = validator(&whole);
        (self.answer, self.length) = (whole, length.or(self.length));
        Ok(())
    }

    fn broken(&self, error: Option<&io::Error>) -> Failure {
        let (label, offset) = (&self.answer.label, self.offset);
        let error = match error.filter(|&error| http::is_timeout(error)) {
            Some(stall) => http::failed(label, http::describe(stall, self.patience)),
            None => {
                let due = self.length.map_or(String::new(), |it| format!(" of {it}"));
                ImportError::CutOff(format!("{label} ends after {offset}{due} bytes"))
            }
        };
        let retry = Retry::SOON;
        Failure { error, retry }
    }
}

impl<A: Ask> Read for Download<A> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !buffer.is_empty() && self.length.is_none_or(|length| self.offset < length) {
            let failure = match self.answer.response.read(buffer) {
                Ok(0) if self.length.is_none() => break,
                Ok(0) => self.broken(None),
                Ok(count) => {
                    self.yielded.update(&buffer[..count]);
                    self.offset += count as u64;
                    self.backoff.progress();
                    return Ok(count);
                }
                Err(error) => self.broken(Some(&error)),
            };
            self.resume(failure).map_err(io::Error::other)?;
        }
        Ok(0)
    }
}

/// What `If-Range` may carry: only a strong validator (RFC 9110, 13.1.5).
fn validator(answer: &Answer) -> Option<(HeaderName, HeaderValue)> {
    let name = match answer.header(header::ETAG) {
        Some(tag) if tag.starts_with("W/") => return None,
        Some(_) => header::ETAG,
        // The file could change again within that second.
        None if answer.header(header::LAST_MODIFIED) == answer.header(header::DATE) => return None,
        None => header::LAST_MODIFIED,
    };
    let value = answer.response.headers().get(&name)?.clone();
    Some((name, value))
}
