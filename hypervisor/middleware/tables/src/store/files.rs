//! The files of the folder, and the version of their format.

use lostwax_module::{File, Folder};

use crate::error::{Error, Result};

pub const FORMAT_VERSION: u32 = 1;

const FORMAT: &str = "format";
/// What `format` is called until the store has been made.
const UNFINISHED: &str = "format.new";
const DATABASE: &str = "tables.redb";
const JOURNAL: &str = "journal";
const RESERVE: &str = "reserve";

const FORMAT_PREFIX: &str = "lostwax-tables ";
const MOST_FORMAT_BYTES: u64 = 256;

pub struct Files {
    pub database: File,
    pub journal: File,
    pub reserve: File,
    /// They are empty, and [`finish`] is due once the database has been made.
    pub are_new: bool,
}

pub fn open(folder: &Folder) -> Result<Files> {
    let missing = |name| Error::damaged(format!("the file `{name}` is missing or empty"));
    let Some(format) = folder.open(FORMAT)? else {
        let has_data = folder.open(DATABASE)?.is_some() || folder.open(JOURNAL)?.is_some();
        return match has_data && folder.open(UNFINISHED)?.is_none() {
            true => Err(missing(FORMAT)),
            false => create(folder),
        };
    };
    check(&format)?;
    let database = folder.open(DATABASE)?.filter(|it| it.length() > 0);
    Ok(Files {
        database: database.ok_or_else(|| missing(DATABASE))?,
        journal: folder.open(JOURNAL)?.ok_or_else(|| missing(JOURNAL))?,
        reserve: folder.open_or_create(RESERVE)?,
        are_new: false,
    })
}

fn check(format: &File) -> Result<()> {
    let mut text = vec![0; format.length().min(MOST_FORMAT_BYTES) as usize];
    format.read_at(0, &mut text)?;
    let text = String::from_utf8_lossy(&text);
    let version = text.trim().strip_prefix(FORMAT_PREFIX);
    match version.and_then(|it| it.parse().ok()) {
        Some(FORMAT_VERSION) => Ok(()),
        Some(version) if version > FORMAT_VERSION => Err(Error::Newer(version)),
        _ => Err(Error::damaged(format!(
            "the file `{FORMAT}` does not say `{FORMAT_PREFIX}{FORMAT_VERSION}`"
        ))),
    }
}

fn create(folder: &Folder) -> Result<Files> {
    let text = format!("{FORMAT_PREFIX}{FORMAT_VERSION}\n");
    let format = folder.open_or_create(UNFINISHED)?;
    format.resize(text.len() as u64, u64::MAX)?;
    format.write_at(0, text.as_bytes())?;
    format.sync()?;
    let database = folder.open_or_create(DATABASE)?;
    database.resize(0, 0)?;
    Ok(Files {
        database,
        journal: folder.open_or_create(JOURNAL)?,
        reserve: folder.open_or_create(RESERVE)?,
        are_new: true,
    })
}

pub fn finish(folder: &Folder) -> Result<()> {
    Ok(folder.rename(UNFINISHED, FORMAT)?)
}
