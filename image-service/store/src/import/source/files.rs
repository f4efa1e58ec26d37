//! Which local files may be read, and reading the small ones.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::{SourceError, unreadable};
use crate::{ImportError, Size};

/// The limit for checksum files, CA bundles, auth files and a registry's documents.
const MAX_TEXT_BYTES: u64 = 4 << 20;

/// The local files that an import may read.
#[derive(Clone, Default)]
pub enum LocalFiles {
    /// All that the process can, for one who has its rights anyway.
    #[default]
    Any,
    /// The regular files under these folders, whose paths are canonical.
    Within(Vec<PathBuf>),
}

impl LocalFiles {
    pub fn within(folders: &[PathBuf]) -> Result<Self, SourceError> {
        let canonical = folders.iter().map(|folder| {
            let real = folder.canonicalize().and_then(|real| match real.is_dir() {
                true => Ok(real),
                false => Err(ErrorKind::NotADirectory.into()),
            });
            real.map_err(|cause| SourceError::Folder(folder.clone(), cause))
        });
        canonical.collect::<Result<_, _>>().map(Self::Within)
    }

    /// `what` is the file's role, for messages.
    pub(super) fn open(&self, path: &Path, what: &'static str) -> Result<File, SourceError> {
        let failed = |cause| {
            let path = path.into();
            SourceError::File { what, path, cause }
        };
        let Self::Within(folders) = self else {
            return File::open(path).map_err(failed);
        };
        // One answer for all that is not inside, so that it does not tell what exists.
        let outside = || SourceError::Outside(what);
        if path.is_relative() || path.components().any(|part| part == Component::ParentDir) {
            return Err(outside());
        }
        let real = path.canonicalize().map_err(|_| outside())?;
        if !folders.iter().any(|folder| real.starts_with(folder)) || !real.is_file() {
            return Err(outside());
        }
        // Whoever can write to the folder may have put a link or a pipe there since.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let resolve = ResolveFlags::NO_SYMLINKS;
        let opened = rustix::fs::openat2(rustix::fs::CWD, &real, flags, Mode::empty(), resolve);
        let file = File::from(opened.map_err(|errno| failed(errno.into()))?);
        let is_regular = file.metadata().map_err(failed)?.is_file();
        is_regular.then_some(file).ok_or_else(outside)
    }

    pub(super) fn read_text(&self, path: &Path, what: &'static str) -> Result<String, ImportError> {
        let label = path.display().to_string();
        Ok(text(&read_small(self.open(path, what)?, what, &label)?))
    }
}

pub(super) fn read_small(
    from: impl Read,
    what: &'static str,
    label: &str,
) -> Result<Vec<u8>, ImportError> {
    let mut bytes = Vec::new();
    let read = from.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|error| unreadable(label, error))? as u64 > MAX_TEXT_BYTES {
        let (label, limit) = (label.into(), Size(MAX_TEXT_BYTES));
        return Err(SourceError::TooLarge { what, label, limit }.into());
    }
    Ok(bytes)
}

/// UTF-8, or what a byte order mark says.
pub(super) fn text(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into()
}
