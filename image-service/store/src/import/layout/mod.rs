//! Checking a disk file's headers and tables before a reader gets it.
//!
//! qemu and imago read zeros past the end of a file, which would turn what a cut-off image lacks
//! into holes, and qemu opens the files that an image names. So each format has a walk here that
//! refuses both. It also notes where the disk has data, so that no time goes into its holes.

mod file;
pub(super) mod qcow2;
pub(super) mod vhd;
mod vhdx;
mod vmdk;

use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;

use zerocopy::IntoBytes;

use super::fault::{Fault, Subject};
use super::limits::{check_expansion, check_size};
use super::{BLOCK, DiskFormat, ImportError};
use crate::chunk::CHUNK;
use file::DiskFile;

const SECTOR: u64 = 512;

const _: () = assert!(BLOCK / CHUNK == u32::BITS as u64);

/// A disk's size, and where it may have other bytes than zeros.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Layout {
    pub size: u64,
    /// A word for each block, with a bit for each chunk.
    filled: Vec<u32>,
}

impl Layout {
    pub fn of(file: &File, format: DiskFormat) -> Result<Self, Fault> {
        let file = &mut DiskFile::new(file)?;
        let layout = match format {
            DiskFormat::Raw => Self::full(file.length),
            DiskFormat::Qcow2 => qcow2::walk(file),
            DiskFormat::Vmdk => vmdk::walk(file),
            DiskFormat::Vhd => vhd::walk(file),
            DiskFormat::Vhdx => vhdx::walk(file),
        }?;
        let data_bytes = layout.runs().map(|run| run.end - run.start).sum();
        check_expansion(file.length, data_bytes)?;
        Ok(layout)
    }

    fn empty(size: u64) -> Result<Self, Fault> {
        check_size(size)?;
        let filled = vec![0; size.div_ceil(BLOCK) as usize];
        Ok(Self { size, filled })
    }

    fn full(size: u64) -> Result<Self, Fault> {
        let mut layout = Self::empty(size)?;
        layout.fill(0, size);
        Ok(layout)
    }

    /// Notes data at `offset`, and returns how many of its bytes lie within the disk.
    fn fill(&mut self, offset: u64, length: u64) -> u64 {
        let length = length.min(self.size.saturating_sub(offset));
        if length > 0 {
            for chunk in offset / CHUNK..(offset + length).div_ceil(CHUNK) {
                self.filled[(chunk * CHUNK / BLOCK) as usize] |= 1 << (chunk % (BLOCK / CHUNK));
            }
        }
        length
    }

    /// What has to be read: at most one range in each block, which starts on a chunk.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> {
        let blocks = (0..).step_by(BLOCK as usize).zip(&self.filled);
        let runs = blocks.map(|(block, chunks): (u64, _)| {
            let start = block + u64::from(chunks.trailing_zeros()) * CHUNK;
            let end = block + BLOCK - u64::from(chunks.leading_zeros()) * CHUNK;
            start..end.min(self.size)
        });
        runs.filter(|run| !run.is_empty())
    }

    pub fn send(&self, to: &mut impl Write) -> io::Result<()> {
        to.write_all(self.size.as_bytes())?;
        to.write_all(self.filled.as_bytes())
    }

    pub fn receive(from: &mut impl Read) -> io::Result<Self> {
        let mut size = 0u64;
        from.read_exact(size.as_mut_bytes())?;
        let mut layout = Self::empty(size).map_err(|_| io::ErrorKind::InvalidData)?;
        from.read_exact(layout.filled.as_mut_bytes())?;
        Ok(layout)
    }
}

/// Whether a file with the magic bytes of `format` goes on like one.
pub(super) fn is_genuine(format: DiskFormat, head: &[u8]) -> bool {
    match format {
        DiskFormat::Raw => true,
        DiskFormat::Qcow2 => qcow2::is_genuine(head),
        DiskFormat::Vmdk => vmdk::is_genuine(head),
        DiskFormat::Vhd => vhd::is_genuine(head),
        DiskFormat::Vhdx => vhdx::is_genuine(head),
    }
}

/// Refuses what a file's fixed header gives away, before the rest is downloaded.
pub(super) fn check_head(format: DiskFormat, head: &[u8]) -> Result<(), Fault> {
    match format {
        DiskFormat::Raw | DiskFormat::Vhdx => Ok(()),
        DiskFormat::Qcow2 => qcow2::Header::check(head).map(drop),
        DiskFormat::Vmdk => vmdk::Header::check(head).map(drop),
        DiskFormat::Vhd => vhd::Footer::check(head).map(drop),
    }
}

impl DiskFormat {
    /// Checks that `file` is whole and stands alone, and returns the size of its disk.
    ///
    /// An import does this in its sandbox. This does it in the calling process.
    pub fn inspect(self, file: &File) -> Result<u64, ImportError> {
        let size = Layout::of(file, self).map(|layout| layout.size);
        size.map_err(|fault| fault.about(Subject::Disk(self)))
    }
}
