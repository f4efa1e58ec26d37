//! Bytes that come in any order, and may replace each other, on their way into the store.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::fs::{FallocateFlags, fallocate};

use super::Ingest;
use super::chunk_set::ChunkSet;
use crate::chunk::{CHUNK, ZEROS};
use crate::{Error, Store};

/// No offset reaches this, which is the limit for a file on ext4.
pub const MAX_SCRATCH_BYTES: u64 = 16 << 40;

/// A sparse local file, which starts as zeros. It has no name, so nothing of it is left behind.
pub struct Scratch {
    ingest: Ingest,
    file: File,
    /// The chunks that may take room. All others are holes.
    written: ChunkSet,
}

impl Store {
    pub fn scratch(&self) -> Result<Scratch, Error> {
        let ingest = self.ingest()?;
        Ok(Scratch {
            file: ingest.scratch()?,
            ingest,
            written: ChunkSet::default(),
        })
    }
}

fn chunks(range: &Range<u64>) -> Range<u64> {
    range.start / CHUNK..range.end.div_ceil(CHUNK)
}

impl Scratch {
    /// What is not holes, in whole chunks.
    pub fn data_bytes(&self) -> u64 {
        self.written.count() * CHUNK
    }

    pub fn write(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let range = offset..offset + bytes.len() as u64;
        chunks(&range).for_each(|index| self.written.insert(index));
        let written = self.file.write_all_at(bytes, offset);
        written.map_err(|cause| self.ingest.scratch_error(cause))
    }

    /// Costs nothing where nothing was written.
    pub fn zero(&mut self, range: Range<u64>) -> Result<(), Error> {
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let mut left = chunks(&range);
        while let Some(index) = self.written.next_in(&mut left) {
            let start = range.start.max(index * CHUNK);
            let end = range.end.min((index + 1) * CHUNK);
            // Where the file system cannot punch holes, the zeros take room and stay counted.
            if end - start == CHUNK && fallocate(&self.file, hole, start, CHUNK).is_ok() {
                self.written.remove(index);
            } else {
                self.write(start, &ZEROS[..(end - start) as usize])?;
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
        let (mut chunk, mut left) = (ZEROS, chunks(&(0..size)));
        while let Some(index) = self.written.next_in(&mut left) {
            let offset = index * CHUNK;
            let bytes = &mut chunk[..CHUNK.min(size - offset) as usize];
            self.read(offset, bytes)?;
            self.ingest.write(offset, bytes)?;
        }
        Ok(self.ingest)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn the_file_takes_no_more_room_than_is_counted() {
        let folder = tempfile::tempdir().unwrap();
        let mut scratch = Store::create(folder.path()).unwrap().scratch().unwrap();
        let mut bytes = vec![1; 64 * CHUNK as usize];
        let zeroed = 512..bytes.len() - 512;
        scratch.write(0, &bytes).unwrap();
        scratch.zero(512..zeroed.end as u64).unwrap();
        let allocated = scratch.file.metadata().unwrap().blocks() * 512;
        // The file system has its own records of the file.
        assert!(allocated <= scratch.data_bytes() + CHUNK);

        scratch.read(0, &mut bytes).unwrap();
        let is_right = |(at, &byte)| (byte == 0) == zeroed.contains(&at);
        assert!(bytes.iter().enumerate().all(is_right));
    }
}
