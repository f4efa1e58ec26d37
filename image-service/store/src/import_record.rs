//! What the replicas of a store know of each other's imports, which have no image yet.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Access, Checksum, Error, ImageName, SourceId, Store};

const PREFIX: &str = "imports";

/// How long an expired record stays, for a replica that would take the import over.
const GRACE: Duration = Duration::from_secs(600);

/// What is known of an import before its source is read. None of it is secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImportOrigin {
    /// `None` for an upload.
    pub source: Option<SourceId>,
    pub checksum: Option<Checksum>,
    /// As declared.
    pub format: Option<String>,
    pub access: Access,
}

impl ImportOrigin {
    /// Whether a running import of `self` will also do for one who asks for `asked`.
    pub fn serves(&self, asked: &Self) -> bool {
        let is_same_file = match asked.checksum {
            Some(_) => self.checksum == asked.checksum,
            None => self.source.is_some() && self.source == asked.source,
        };
        is_same_file
            && (asked.format.is_none() || self.format == asked.format)
            && !self.access.contradicts(&asked.access)
    }
}

/// An import that runs or has failed. One that runs must keep renewing its record.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ImportRecord {
    /// Tells this attempt from others under the name.
    pub attempt: u32,
    pub origin: ImportOrigin,
    pub received_bytes: u64,
    /// The size of the file, if its source has told.
    #[serde(default)]
    pub source_bytes: Option<u64>,
    pub size: Option<u64>,
    pub error: Option<String>,
    /// It is to repair the image that has the name.
    #[serde(default)]
    pub is_repair: bool,
    /// In seconds of Unix time.
    expires: u64,
}

fn now() -> u64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed();
    elapsed.unwrap_or_default().as_secs()
}

fn key(name: &ImageName) -> String {
    format!("{PREFIX}/{name}")
}

impl ImportRecord {
    pub fn new(origin: ImportOrigin, life: Duration) -> Result<Self, Error> {
        Ok(Self {
            attempt: getrandom::u32()?,
            origin,
            received_bytes: 0,
            source_bytes: None,
            size: None,
            error: None,
            is_repair: false,
            expires: now() + life.as_secs(),
        })
    }

    pub fn expire_in(&mut self, life: Duration) {
        self.expires = now() + life.as_secs();
    }

    pub fn is_expired(&self) -> bool {
        self.expires <= now()
    }

    pub fn is_running(&self) -> bool {
        self.error.is_none() && !self.is_expired()
    }
}

impl Store {
    /// Also one that has expired. One that is damaged is deleted: a running import writes it again.
    pub fn import_record(&self, name: &ImageName) -> Result<Option<ImportRecord>, Error> {
        self.passing_document(&key(name))
    }

    /// Also those that have expired.
    pub fn import_records(&self) -> Result<Vec<(ImageName, ImportRecord)>, Error> {
        let mut records = Vec::new();
        for name in self.list::<ImageName>(PREFIX)? {
            records.extend(self.import_record(&name)?.map(|record| (name, record)));
        }
        Ok(records)
    }

    /// Writes `new` unless another attempt is running that it does not `displace`, and returns the
    /// record that then stands.
    pub fn put_import_record(
        &self,
        name: &ImageName,
        new: &ImportRecord,
        displaces: impl Fn(&ImportRecord) -> bool,
    ) -> Result<ImportRecord, Error> {
        loop {
            let standing = self.update_document(&key(name), |old: &mut ImportRecord| {
                if old.attempt == new.attempt || !old.is_running() || displaces(old) {
                    *old = new.clone();
                }
                Ok::<_, Error>(())
            });
            match standing {
                Ok(Some(standing)) => return Ok(standing),
                Ok(None) if self.create_document(&key(name), new)? => return Ok(new.clone()),
                Ok(None) => {}
                Err(Error::DamagedRecord { .. }) => self.delete_import_record(name)?,
                Err(error) => return Err(error),
            }
        }
    }

    /// A record that a running import loses to this comes back when it is next renewed.
    pub fn delete_import_record(&self, name: &ImageName) -> Result<(), Error> {
        self.delete_document(&key(name)).map(drop)
    }

    /// Deletes the records that expired some time ago.
    pub fn sweep_import_records(&self) -> Result<(), Error> {
        for (name, record) in self.import_records()? {
            if record.expires.saturating_add(GRACE.as_secs()) <= now() {
                self.delete_import_record(&name)?;
            }
        }
        Ok(())
    }
}
