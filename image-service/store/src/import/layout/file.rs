//! Bounded reads of a file whose every number is suspect.

use std::fs::File;
use std::os::unix::fs::FileExt;

use zerocopy::{FromBytes, IntoBytes};

use super::Fault;

/// qemu's limit for a qcow2 L1 table. The other formats need less.
const MAX_TABLE_BYTES: u64 = 32 << 20;

pub(super) struct DiskFile<'a> {
    file: &'a File,
    pub length: u64,
    /// Each byte of a sound file has one use. A small file whose tables all point at the same
    /// bytes could take hours to walk and read, so uses are counted, with room to spare.
    budget: u64,
}

impl<'a> DiskFile<'a> {
    pub fn new(file: &'a File) -> Result<Self, Fault> {
        let length = file.metadata()?.len();
        let budget = length.saturating_mul(4);
        Ok(Self {
            file,
            length,
            budget,
        })
    }

    pub fn spend(&mut self, bytes: u64) -> Result<(), Fault> {
        let left = self.budget.checked_sub(bytes);
        self.budget = left.ok_or(Fault::damaged("its tables use the same bytes many times"))?;
        Ok(())
    }

    /// Checks that the file holds all of a part.
    pub fn holds(&mut self, part: &'static str, offset: u64, bytes: u64) -> Result<(), Fault> {
        if offset.saturating_add(bytes) > self.length {
            return Err(Fault::cut_off(part));
        }
        self.spend(bytes)
    }

    pub fn table<T>(&mut self, part: &'static str, offset: u64, count: u64) -> Result<Vec<T>, Fault>
    where
        T: FromBytes + IntoBytes + Clone,
    {
        let bytes = count.saturating_mul(size_of::<T>() as u64);
        if bytes > MAX_TABLE_BYTES {
            return Err(Fault::damaged(format!("{part} is far too large")));
        }
        self.holds(part, offset, bytes)?;
        let mut table = vec![T::new_zeroed(); count as usize];
        self.file.read_exact_at(table.as_mut_bytes(), offset)?;
        Ok(table)
    }

    pub fn read<T>(&mut self, part: &'static str, offset: u64) -> Result<T, Fault>
    where
        T: FromBytes + IntoBytes + Clone,
    {
        Ok(self.table(part, offset, 1)?.remove(0))
    }

    /// Up to `limit` bytes from `offset` on.
    pub fn up_to(&mut self, part: &'static str, offset: u64, limit: u64) -> Result<Vec<u8>, Fault> {
        self.table(part, offset, limit.min(self.length.saturating_sub(offset)))
    }
}
