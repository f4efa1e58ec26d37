//! Reading an image's partition table, and fitting it to a larger disk.
//!
//! The image's boot code, GUIDs and entries are kept bit for bit, since its boot loader and
//! `fstab` may refer to any of them.

mod bits;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, IntoBytes};

pub(crate) use bits::{Entry, Guid};
use bits::{Header, Mbr, MbrRecord};

use crate::document::as_base64;

const SECTOR_SIZES: [usize; 2] = [512, 4096];
const MAX_ENTRIES: u32 = 1024;

/// How much of an image's start holds its table.
pub(crate) const HEAD_BYTES: usize = 4 << 20;

/// Why an image cannot boot by UEFI from a disk view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BootError {
    #[error(
        "it has no GPT or other partition table, as with a bare file system; \
         use a whole-disk image for UEFI"
    )]
    NoTable,
    #[error("it has an MBR partition table and no GPT; use a UEFI image with a GPT")]
    MbrOnly,
    #[error("its GPT is damaged ({0}); repair it with `sgdisk`, or import a good copy")]
    Damaged(&'static str),
    #[error("its GPT has no EFI system partition (ESP), so it is for BIOS only; use a UEFI image")]
    NoEsp,
    #[error(
        "its GPT needs {0} free entries for the config drive and the fill map; \
         enlarge it with `sgdisk --resize-table`"
    )]
    TableFull(usize),
    #[error(
        "it already has a config-2 partition, which the guest might take for its config drive; \
         delete that partition from the image"
    )]
    HasConfigDrive,
}

/// Bytes that take the place of what the image has there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Patch {
    pub offset: u64,
    #[serde(with = "as_base64")]
    pub bytes: Vec<u8>,
}

/// The size that the partition table in `head` gives its disk, at the least.
pub(crate) fn stated_size(head: &[u8]) -> Option<u64> {
    let mbr = Mbr::parse(head)?;
    if mbr.protects_gpt() {
        let (header, sector) = primary_header(head).ok()?;
        let sectors = header.alternate_lba.get().saturating_add(1);
        return Some(sectors.saturating_mul(sector));
    }
    let end = |r: &MbrRecord| u64::from(r.first_lba.get()) + u64::from(r.sectors.get());
    mbr.used().map(|record| end(record) * 512).max()
}

/// The header is in the second sector, so its place tells the sector size.
fn primary_header(head: &[u8]) -> Result<(Header, u64), BootError> {
    let sector = SECTOR_SIZES
        .into_iter()
        .filter_map(|size| head.get(size..2 * size))
        .find(|sector| sector.starts_with(Header::SIGNATURE))
        .ok_or(BootError::Damaged("the header is missing"))?;
    let header = Header::parse(sector).ok_or(BootError::Damaged("the header's CRC is wrong"))?;
    Ok((header, sector.len() as u64))
}

/// A sound GPT.
pub(crate) struct Table {
    mbr: Mbr,
    header: Header,
    entries: Vec<Entry>,
    sector: u64,
}

impl Table {
    pub fn parse(head: &[u8], image_bytes: u64) -> Result<Self, BootError> {
        let mbr = Mbr::parse(head).ok_or(BootError::NoTable)?;
        if !mbr.protects_gpt() {
            return Err(BootError::MbrOnly);
        }
        let (header, sector) = primary_header(head)?;
        let count = header.entry_count.get();
        if header.entry_bytes.get() as usize != size_of::<Entry>() || count > MAX_ENTRIES {
            return Err(BootError::Damaged("its entries are too many or too long"));
        }
        let start = header.entries_lba.get().saturating_mul(sector);
        let (entries, _) = head
            .get(start as usize..)
            .and_then(|rest| <[Entry]>::ref_from_prefix_with_elems(rest, count as usize).ok())
            .ok_or(BootError::Damaged("its entries are not near the start"))?;
        if header.entries_crc != crc32fast::hash(entries.as_bytes()) {
            return Err(BootError::Damaged("the entries' CRC is wrong"));
        }
        let table = Self {
            mbr,
            header,
            entries: entries.to_vec(),
            sector,
        };
        table.check_bounds(image_bytes / sector)?;
        Ok(table)
    }

    fn check_bounds(&self, sectors: u64) -> Result<(), BootError> {
        let header = &self.header;
        let (first, last) = (header.first_usable_lba.get(), header.last_usable_lba.get());
        let (entries, alternate) = (header.entries_lba.get(), header.alternate_lba.get());
        let entries_end = entries + self.entry_sectors();
        if ![2, entries, entries_end, first, last].is_sorted()
            || last >= alternate
            || alternate >= sectors
        {
            return Err(BootError::Damaged("it does not fit the image"));
        }
        let fits = |e: &Entry| [first, e.first_lba.get(), e.last_lba.get(), last].is_sorted();
        if !self.partitions().all(fits) {
            return Err(BootError::Damaged("a partition lies outside the disk"));
        }
        Ok(())
    }

    pub fn sector_bytes(&self) -> u64 {
        self.sector
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_used())
    }

    pub fn free_entries(&self) -> usize {
        self.entries.len() - self.partitions().count()
    }

    /// What the backup table takes at a disk's end.
    pub fn backup_bytes(&self) -> u64 {
        (self.entry_sectors() + 1) * self.sector
    }

    /// Turns the image's tables into those of a disk that also has the partitions in `added`.
    /// The disk must have room for them after the image, and the table free entries.
    pub fn fit(mut self, disk_bytes: u64, added: Vec<Entry>) -> Vec<Patch> {
        let sector = self.sector;
        let last_lba = disk_bytes / sector - 1;
        let backup_entries_lba = last_lba - self.entry_sectors();
        let stale = self.backup_lbas();

        let free = self.entries.iter_mut().filter(|entry| !entry.is_used());
        free.zip(added).for_each(|(free, new)| *free = new);
        let entries = self.entries.as_bytes();

        // A hybrid MBR's protective record covers just the table, whatever the disk's size.
        if self.mbr.used().count() == 1 {
            let records = self.mbr.records.iter_mut();
            for record in records.filter(|record| record.os_type == MbrRecord::PROTECTIVE) {
                record.first_lba.set(1);
                record.sectors.set(last_lba.try_into().unwrap_or(u32::MAX));
                record.last_chs = [0xFF; 3];
            }
        }

        let mut primary = self.header;
        primary.my_lba.set(1);
        primary.alternate_lba.set(last_lba);
        primary.last_usable_lba.set(backup_entries_lba - 1);
        primary.entries_crc.set(crc32fast::hash(entries));
        let mut backup = primary.clone();
        backup.my_lba.set(last_lba);
        backup.alternate_lba.set(1);
        backup.entries_lba.set(backup_entries_lba);

        let patch = |lba: u64, bytes: Vec<u8>| Patch {
            offset: lba * sector,
            bytes,
        };
        let stale_bytes = (stale.end - stale.start) * sector;
        vec![
            patch(0, self.mbr.as_bytes().to_vec()),
            patch(primary.entries_lba.get(), entries.to_vec()),
            patch(1, primary.into_sector(sector)),
            patch(stale.start, vec![0; stale_bytes as usize]),
            patch(backup_entries_lba, entries.to_vec()),
            patch(last_lba, backup.into_sector(sector)),
        ]
    }

    fn entry_sectors(&self) -> u64 {
        (self.entries.as_bytes().len() as u64).div_ceil(self.sector)
    }

    /// Where the image has its backup table. No partition overlaps it.
    fn backup_lbas(&self) -> Range<u64> {
        let header = self.header.alternate_lba.get();
        let past_usable = self.header.last_usable_lba.get() + 1;
        (header - self.entry_sectors()).max(past_usable)..header + 1
    }
}
