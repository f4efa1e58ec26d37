//! The commits since the last checkpoint, as the guest sent them.
//!
//! A record is one group of commits, and starts on a block. The file is written with zeros as it
//! grows and is then used over and over, so a sync seldom has metadata to write.

use lostwax_module::File;
use lostwax_module::folder::is_lack_of_room;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::schema::State;
use crate::body::Body;
use crate::error::{Error, Result};
use crate::protocol::{Fields, Invalid};

const BLOCK_BYTES: usize = 4096;
const GROWTH_BYTES: u64 = 256 << 10;
const MOST_BYTES: u64 = 32 << 20;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Header {
    /// The CRC-32 of the rest of the record.
    checksum: U32,
    /// Of the commits, each of which is `bytes`.
    length: U32,
    epoch: U64,
    sequence: U64,
}

pub struct Journal {
    file: File,
    end: u64,
    /// Its bytes, and a block for each change: a change may keep an old page from being reused until
    /// the next checkpoint, and takes time to replay.
    weight: u64,
}

impl Journal {
    pub fn new(file: File) -> Self {
        let (end, weight) = (0, 0);
        Self { file, end, weight }
    }

    pub fn length(&self) -> u64 {
        self.file.length()
    }

    /// After a checkpoint, whose new epoch has made every record void.
    pub fn rewind(&mut self) {
        (self.end, self.weight) = (0, 0);
    }

    /// Makes the group durable, or says that it is time for a checkpoint. After an error, nobody
    /// knows whether it is durable.
    pub fn append(
        &mut self,
        group: &[Body],
        changes: u64,
        state: &State,
        quota: u64,
    ) -> Result<bool> {
        let Some(commits) = group.iter().map(Body::bytes).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        let length: usize = commits.iter().map(|it| size_of::<u32>() + it.len()).sum();
        let padded = (size_of::<Header>() + length).next_multiple_of(BLOCK_BYTES) as u64;
        let weight = self.weight + padded + changes * BLOCK_BYTES as u64;
        if weight > (quota / 8).min(MOST_BYTES) {
            return Ok(false);
        }
        let mut written = padded;
        if self.end + padded > self.file.length() {
            let file_length = (self.end + padded).next_multiple_of(GROWTH_BYTES);
            match self.file.resize(file_length, u64::MAX) {
                Err(error) if is_lack_of_room(&error) => return Ok(false),
                resized => resized?,
            }
            written = file_length - self.end;
        }

        let header = Header {
            checksum: U32::ZERO,
            length: (length as u32).into(),
            epoch: state.epoch.into(),
            sequence: state.sequence.into(),
        };
        let mut record = Vec::with_capacity(written as usize);
        record.extend_from_slice(header.as_bytes());
        for commit in commits {
            record.extend((commit.len() as u32).to_le_bytes());
            record.extend_from_slice(commit);
        }
        let (checksum, rest) = record.split_at_mut(size_of::<U32>());
        checksum.copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
        record.resize(written as usize, 0);
        self.file.write_at(self.end, &record)?;
        self.file.sync()?;
        (self.end, self.weight) = (self.end + padded, weight);
        Ok(true)
    }

    /// The groups of this epoch, with their sequence numbers. The last may have been torn, but then it
    /// was never answered.
    pub fn read(&self, epoch: u64) -> Result<Vec<(u64, Vec<Body>)>> {
        let damaged = || Error::damaged("a record of the journal is unreadable");
        let mut bytes = vec![0; self.length().min(MOST_BYTES) as usize];
        self.file.read_at(0, &mut bytes)?;
        let (mut groups, mut rest) = (Vec::new(), &bytes[..]);
        while let Some((header, commits)) = record(rest, epoch) {
            groups.push((
                header.sequence.get(),
                bodies(commits).map_err(|_| damaged())?,
            ));
            let padded = (size_of::<Header>() + commits.len()).next_multiple_of(BLOCK_BYTES);
            rest = rest.get(padded..).unwrap_or_default();
        }
        // A record is begun only once the one before it is durable.
        let mut later = (0..rest.len()).step_by(BLOCK_BYTES);
        match later.any(|at| record(&rest[at..], epoch).is_some()) {
            true => Err(damaged()),
            false => Ok(groups),
        }
    }
}

fn record(bytes: &[u8], epoch: u64) -> Option<(&Header, &[u8])> {
    let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
    let commits = rest.get(..header.length.get() as usize)?;
    let covered = &bytes[size_of::<U32>()..size_of::<Header>() + commits.len()];
    let is_sound = header.epoch == epoch && header.checksum == crc32fast::hash(covered);
    is_sound.then_some((header, commits))
}

fn bodies(commits: &[u8]) -> Result<Vec<Body>, Invalid> {
    let (mut fields, mut bodies) = (Fields(commits), Vec::new());
    while !fields.0.is_empty() {
        let commit = fields.bytes(commits.len(), Invalid::Short)?;
        bodies.push(Body::in_memory(commit.to_vec())?);
    }
    Ok(bodies)
}
