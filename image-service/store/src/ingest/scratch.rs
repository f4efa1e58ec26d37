//! Bytes that come in any order, and may replace each other, on their way into the store.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::Ingest;
use crate::chunk::{CHUNK, ZEROS};
use crate::{Error, Store};

/// No offset reaches this, which is the limit for a file on ext4.
pub const MAX_SCRATCH_BYTES: u64 = 16 << 40;

/// A sparse local file, which starts as zeros. It has no name, so nothing of it is left behind.
pub struct Scratch {
    ingest: Ingest,
    file: File,
    /// The chunks that may not be zeros.
    written: BTreeSet<u64>,
}

impl Store {
    pub fn scratch(&self) -> Result<Scratch, Error> {
        let ingest = self.ingest()?;
        Ok(Scratch {
            file: ingest.scratch()?,
            ingest,
            written: BTreeSet::new(),
        })
    }
}

fn chunks(range: &Range<u64>) -> Range<u64> {
    range.start / CHUNK..range.end.div_ceil(CHUNK)
}

impl Scratch {
    /// What is not holes, in whole chunks.
    pub fn data_bytes(&self) -> u64 {
        self.written.len() as u64 * CHUNK
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let range = offset..offset + bytes.len() as u64;
        self.written.extend(chunks(&range));
        let written = self.file.write_all_at(bytes, offset);
        written.map_err(|cause| self.ingest.scratch_error(cause))
    }

    /// Costs nothing where nothing was written.
    pub fn zero(&mut self, range: Range<u64>) -> Result<(), Error> {
        for index in Vec::from_iter(self.written.range(chunks(&range)).copied()) {
            let start = range.start.max(index * CHUNK);
            let end = range.end.min((index + 1) * CHUNK);
            self.write(start, &ZEROS[..(end - start) as usize])?;
            if end - start == CHUNK {
                self.written.remove(&index);
            }
        }
        Ok(())
    }

    pub(crate) fn read(&self, mut offset: u64, mut into: &mut [u8]) -> Result<(), Error> {
        loop {
            match self.file.read_at(into, offset) {
                Ok(0) => {
                    into.fill(0);
                    return Ok(());
                }
                Ok(count) => (offset, into) = (offset + count as u64, &mut into[count..]),
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(self.ingest.scratch_error(cause)),
            }
        }
    }

    /// Stages the first `size` bytes, and gives the file up.
    pub(crate) fn stage(mut self, size: u64) -> Result<Ingest, Error> {
        let mut chunk = ZEROS;
        for index in std::mem::take(&mut self.written).range(chunks(&(0..size))) {
            let offset = index * CHUNK;
            let bytes = &mut chunk[..CHUNK.min(size - offset) as usize];
            self.read(offset, bytes)?;
            self.ingest.write(offset, bytes)?;
        }
        Ok(self.ingest)
    }
}
