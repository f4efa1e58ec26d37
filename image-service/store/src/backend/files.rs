//! Files and directories that only their owner can read.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::Path;

use rustix::process::geteuid;

use crate::Error;

/// Opens a file for writing, and makes it if need be.
pub(crate) fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).create(true).mode(0o600);
    options
}

pub(crate) fn private_file(path: &Path) -> Result<File, Error> {
    private().truncate(true).open(path).at(path)
}

pub(super) fn parent(path: &Path) -> &Path {
    path.parent().expect("a key lies below the root")
}

/// Tells whether the directory is new.
pub(crate) fn make_directory(path: &Path) -> Result<bool, Error> {
    if path.is_dir() {
        return Ok(false);
    }
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.at(path).map(|()| true)
}

/// To whom root gives what it makes in another user's store, whose service could not read it else.
#[derive(Clone, Copy)]
pub(super) struct Owner(Option<(u32, u32)>);

impl Owner {
    pub fn of(path: &Path) -> Self {
        let metadata = path.symlink_metadata().ok();
        let foreign = metadata.filter(|it| it.uid() != 0 && geteuid().is_root());
        Self(foreign.map(|it| (it.uid(), it.gid())))
    }

    pub fn give(self, path: &Path) {
        if let Some((user, group)) = self.0 {
            // Some file systems choose the owner themselves.
            let _ = lchown(path, Some(user), Some(group));
        }
    }

    /// Tells whether the directory is new.
    pub fn make_directory(self, path: &Path) -> Result<bool, Error> {
        let missing: Vec<_> = path.ancestors().take_while(|it| !it.exists()).collect();
        let is_new = make_directory(path)?;
        for directory in missing {
            self.give(directory);
        }
        Ok(is_new)
    }
}

pub(super) fn sync_directory(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

pub(super) fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T, Error>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            path: path.into(),
            cause,
        })
    }
}
