//! A backup as lines of JSON: a header, one line for each deployment, one for each checkpoint and
//! each of its chunks, and a hash of all before.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::BackupError;
use crate::document::as_base64;
use crate::{Digest, MAX_CONFIG_DRIVE_BYTES};

const VERSION: u32 = 1;
const MAX_HEADER_BYTES: u64 = 1024;
const MAX_LINE_BYTES: u64 = 2 * MAX_CONFIG_DRIVE_BYTES;

#[derive(Serialize, Deserialize)]
struct Header {
    lostwax_backup: u32,
}

/// A deployment's objects as the store held them, so that fields of later releases survive.
#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub record: String,
    pub view: Option<String>,
    pub config_drive: Option<Base64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Base64(#[serde(with = "as_base64")] pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Line {
    Deployment(Saved),
    /// With the size of each of its contents. Their chunks follow.
    Checkpoint {
        record: String,
        sizes: [u64; 3],
    },
    Chunk {
        content: usize,
        index: u64,
        digest: Digest,
        stored: Base64,
    },
    End {
        blake3: String,
    },
}

pub(super) struct Writer<W> {
    to: W,
    hash: blake3::Hasher,
}

impl<W: Write> Writer<W> {
    pub fn begin(to: W) -> io::Result<Self> {
        let hash = blake3::Hasher::new();
        let mut writer = Self { to, hash };
        let lostwax_backup = VERSION;
        writer.line(&Header { lostwax_backup }).map(|()| writer)
    }

    pub fn add(&mut self, line: &Line) -> io::Result<()> {
        self.line(line)
    }

    pub fn end(mut self) -> io::Result<()> {
        let blake3 = self.hash.finalize().to_string();
        self.line(&Line::End { blake3 })?;
        self.to.flush()
    }

    fn line(&mut self, content: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(content)?;
        self.hash.update(&line);
        line.push(b'\n');
        self.to.write_all(&line)
    }
}

pub(super) struct Reader<R> {
    from: R,
    hash: blake3::Hasher,
    lines: u64,
}

impl<R: BufRead> Reader<R> {
    pub fn begin(from: R) -> Result<Self, BackupError> {
        let (hash, lines) = (blake3::Hasher::new(), 0);
        let mut reader = Self { from, hash, lines };
        match reader.line::<Header>(MAX_HEADER_BYTES)? {
            Some(header) if header.lostwax_backup == VERSION => Ok(reader),
            Some(header) => Err(BackupError::Version(header.lostwax_backup)),
            None => Err(BackupError::NotABackup),
        }
    }

    /// Nothing that it returned can be trusted until it has returned `None`.
    pub fn next(&mut self) -> Result<Option<Line>, BackupError> {
        let so_far = self.hash.finalize().to_string();
        match self.line(MAX_LINE_BYTES)? {
            Some(Line::End { blake3 }) if blake3 == so_far => {
                let rest = self.from.fill_buf().map_err(BackupError::Read)?;
                let is_all = rest.trim_ascii().is_empty();
                is_all
                    .then_some(None)
                    .ok_or(BackupError::Damaged(self.lines + 1))
            }
            Some(Line::End { .. }) | None => Err(self.damaged()),
            line => Ok(line),
        }
    }

    pub fn damaged(&self) -> BackupError {
        BackupError::Damaged(self.lines)
    }

    /// A copy that went through Windows may have gained a byte order mark and carriage returns.
    fn line<T: DeserializeOwned>(&mut self, limit: u64) -> Result<Option<T>, BackupError> {
        let mut line = Vec::new();
        let read = self.from.by_ref().take(limit).read_until(b'\n', &mut line);
        read.map_err(BackupError::Read)?;
        let line = line.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&line);
        self.hash.update(line.trim_ascii());
        self.lines += 1;
        Ok(serde_json::from_slice(line).ok())
    }
}
