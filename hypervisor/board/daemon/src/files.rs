//! Small files that a crash leaves whole.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result};

const VERSION: u32 = 1;
/// Of a volume's record that has modules. A release that knows of none must refuse it, or it would
/// move the volume without them and leave their data unerased.
pub const VERSION_WITH_MODULES: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    value: T,
}

/// Options for a file that only we may read.
pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).mode(0o600);
    options
}

pub fn make_folder(path: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
    made.to(format_args!("make the folder {}", path.display()))
}

pub fn sync_folder(path: &Path) -> Result<()> {
    let synced = File::open(path).and_then(|folder| folder.sync_all());
    synced.to(format_args!("sync {}", path.display()))
}

/// With all that is in it, durably. It follows no link.
pub fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other.to(format_args!("delete {}", path.display()))?,
    }
    sync_folder(&path.with_file_name("."))
}

/// Makes the folder, and keeps others of that program out while the result is open.
pub fn monopolize(folder: &Path, program: &str) -> Result<File> {
    make_folder(folder)?;
    let lock = private().open(folder.join("lock"));
    let lock = lock.to(format_args!("write to {}", folder.display()))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(_) => Err(Error::Conflict(format!(
            "another {program} is using {}; stop it first",
            folder.display()
        ))),
    }
}

pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_extension("new");
    let write = || {
        let mut file = private().truncate(true).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        rename(&draft, path)
    };
    let written = write().inspect_err(|_| drop(fs::remove_file(&draft)));
    written.to(format_args!("write {}", path.display()))
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    File::open(to.with_file_name("."))?.sync_all()
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    save_as(VERSION, path, value)
}

pub fn save_as(version: u32, path: &Path, value: &impl Serialize) -> Result<()> {
    let text = serde_json::to_vec_pretty(&Versioned { version, value });
    replace(path, &text.expect("it is plain data"))
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let doing = format_args!("read {}", path.display());
    let text = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        text => text.to(doing)?,
    };
    match serde_json::from_slice::<Versioned<serde_json::Value>>(&text).to(doing)? {
        Versioned {
            version: VERSION | VERSION_WITH_MODULES,
            value,
        } => serde_json::from_value(value).to(doing).map(Some),
        Versioned { version, .. } => Err(Error::Conflict(format!(
            "{} is of version {version}, and this release reads up to {VERSION_WITH_MODULES}; upgrade it",
            path.display()
        ))),
    }
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        other => other.to(format_args!("delete {}", path.display())),
    }
}

/// A file that a person wrote, without the mark that some editors put first.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).to(format_args!("read {}", path.display()))?;
    let text = String::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    let wrong = || {
        Error::Invalid(format!(
            "{} is not UTF-8 text; save it as UTF-8",
            path.display()
        ))
    };
    Ok(text
        .ok_or_else(wrong)?
        .trim_start_matches('\u{FEFF}')
        .into())
}

/// 128 random bits, in hexadecimal.
pub fn random_id() -> String {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).expect("the kernel has randomness");
    hex::encode(bytes)
}
