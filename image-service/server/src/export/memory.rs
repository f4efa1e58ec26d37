//! A disk for the protocols' tests.

use std::ops::Range;

use lostwax_wire::ChunkIndex;
use parking_lot::Mutex;

use super::disk::{Bytes, CHUNK, Disk, Fault};

/// Its last chunk is short, and so is its last sector.
pub const SIZE: u64 = 20 * CHUNK + 1000;

pub struct Memory {
    pub name: &'static str,
    pub size: u64,
    /// Each fails one read of its chunk, in order.
    pub faults: Mutex<Vec<(u64, Fault)>>,
    pub expected: Mutex<Vec<Range<u64>>>,
}

impl Memory {
    pub fn new(name: &'static str, size: u64) -> Self {
        Self {
            name,
            size,
            faults: Mutex::default(),
            expected: Mutex::default(),
        }
    }

    /// The true content, with zeros past the end.
    pub fn bytes(&self, range: Range<u64>) -> Vec<u8> {
        let mut bytes = Vec::new();
        for part in super::disk::by_chunk(range) {
            let start = bytes.len();
            bytes.resize(start + (part.end - part.start) as usize, 0);
            if !self.is_hole(ChunkIndex::containing(part.start)) {
                let mut noise = blake3::Hasher::new().finalize_xof();
                noise.set_position(part.start);
                let filled = part.end.min(self.size).saturating_sub(part.start);
                noise.fill(&mut bytes[start..][..filled as usize]);
            }
        }
        bytes
    }
}

impl Disk for Memory {
    fn name(&self) -> &str {
        self.name
    }

    fn size(&self) -> u64 {
        self.size
    }

    fn is_hole(&self, at: ChunkIndex) -> bool {
        matches!(at.0, 2 | 3 | 7..=9)
    }

    fn chunk(&self, at: ChunkIndex) -> Result<Option<Bytes>, Fault> {
        let mut faults = self.faults.lock();
        if let Some(n) = faults.iter().position(|(chunk, _)| *chunk == at.0) {
            return Err(faults.remove(n).1);
        }
        let bytes = || Box::new(self.bytes(at.offset()..at.offset() + CHUNK)) as Bytes;
        Ok((!self.is_hole(at)).then(bytes))
    }

    fn expect(&self, range: Range<u64>) {
        self.expected.lock().push(range);
    }
}
