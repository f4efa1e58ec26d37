//! Where an image comes from: a file, a pipe, a web server or an OCI registry.

mod download;
mod error;
mod fetcher;
mod files;
mod headers;
mod http;
mod location;
mod oci;
mod retry;
mod tls;
mod url;

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

pub use self::url::Url;
pub use error::SourceError;
pub use fetcher::Fetcher;
pub use files::LocalFiles;
pub use headers::Headers;
pub use location::{Location, SourceId};
pub use oci::{ArtifactError, Logins, Reference};
pub use retry::Patience;
pub use tls::Authorities;

use super::ImportError;
use crate::chunk::Digest;

/// A file to import, opened and not yet read.
pub struct Source {
    pub(super) body: Body,
    /// For messages.
    pub(super) label: String,
    pub(super) length: Option<u64>,
    pub(super) url: Option<Digest>,
}

pub(super) enum Body {
    /// Can be read again, at any offset.
    File(File),
    Stream(Box<dyn Read + Send>),
}

impl Source {
    pub fn file(path: &Path) -> Result<Self, ImportError> {
        Self::opened(File::open(path), path.display().to_string())
    }

    fn standard_input() -> Result<Self, ImportError> {
        let input = io::stdin();
        if input.is_terminal() {
            return Err(SourceError::Terminal.into());
        }
        let file = input.as_fd().try_clone_to_owned().map(File::from);
        Self::opened(file, "standard input".into())
    }

    fn opened(file: io::Result<File>, label: String) -> Result<Self, ImportError> {
        let source = file.and_then(|mut file| {
            let kind = file.metadata()?.file_type();
            if kind.is_dir() {
                return Err(ErrorKind::IsADirectory.into());
            }
            if !kind.is_file() && !kind.is_block_device() {
                return Ok(Self::stream(file, label.clone(), None));
            }
            // Standard input may be partly read, and a device's metadata has no length.
            let start = file.stream_position()?;
            let length = Some(file.seek(SeekFrom::End(0))?.saturating_sub(start));
            file.seek(SeekFrom::Start(start))?;
            let body = match kind.is_file() && start == 0 && can_reopen(&file) {
                true => Body::File(file),
                false => Body::Stream(Box::new(file)),
            };
            Ok(Self {
                body,
                label: label.clone(),
                length,
                url: None,
            })
        });
        source.map_err(|cause| ImportError::Unreadable { label, cause })
    }

    /// `length`, if known, is what the stream must come to.
    pub fn stream(body: impl Read + Send + 'static, label: String, length: Option<u64>) -> Self {
        Self {
            body: Body::Stream(Box::new(body)),
            label,
            length,
            url: None,
        }
    }

    /// Sends the request as a [`Fetcher`] with no settings would.
    pub fn download(url: &Url) -> Result<Self, ImportError> {
        Fetcher::default().open(&Location::Http(url.clone()), None)
    }

    /// Fills `buffer`, unless the source ends first. `offset` is how much was read before.
    pub(super) fn fill(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, ImportError> {
        let reader: &mut dyn Read = match &mut self.body {
            Body::File(file) => file,
            Body::Stream(stream) => stream,
        };
        let mut filled = 0;
        while filled < buffer.len() {
            let received = offset + filled as u64;
            let cut_off = || ImportError::CutOff(format!("it ends after {received} bytes"));
            match reader.read(&mut buffer[filled..]) {
                Ok(0) if self.length.is_some_and(|due| received < due) => return Err(cut_off()),
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(cut_off()),
                Err(error) => return Err(unreadable(&self.label, error)),
            }
        }
        Ok(filled)
    }
}

/// qemu-nbd has to, and standard input may have been opened by another user, as with `sudo -u`.
fn can_reopen(file: &File) -> bool {
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).is_ok()
}

/// A download carries its own errors through `Read`.
fn unreadable(label: &str, error: io::Error) -> ImportError {
    let label = label.into();
    (error.downcast()).unwrap_or_else(|cause| ImportError::Unreadable { label, cause })
}
