//! A GUID partition table.

use std::ops::Range;

use lostwax_wire::map_partition_bytes;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use super::bits::{Entry, Guid, Header, Mbr, MbrRecord};
use super::{Added, BootError, Partition, Patch, SECTOR_SIZES, Trimmed};
use crate::MAX_CONFIG_DRIVE_BYTES;
use crate::size::MIB;

const MAX_ENTRIES: u32 = 1024;

const CONFIG_DRIVE_NAME: &str = "config-2";
const MAP_NAME: &str = "lostwax-map";

/// The header is in the second sector, so its place tells the sector size.
pub(super) fn primary_header(head: &[u8]) -> Result<(Header, u64), BootError> {
    let sector = SECTOR_SIZES
        .into_iter()
        .filter_map(|size| head.get(size..2 * size))
        .find(|sector| sector.starts_with(Header::SIGNATURE))
        .ok_or(BootError::Damaged("the header is missing"))?;
    let header = Header::parse(sector).ok_or(BootError::Damaged("the header's CRC is wrong"))?;
    Ok((header, sector.len() as u64))
}

/// A sound GPT.
pub(crate) struct GuidTable {
    mbr: Mbr,
    header: Header,
    entries: Vec<Entry>,
    sector: u64,
}

impl GuidTable {
    pub(super) fn parse(mbr: Mbr, head: &[u8], image_bytes: u64) -> Result<Self, BootError> {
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
        if !self.used().all(fits) {
            return Err(BootError::Damaged("a partition lies outside the disk"));
        }
        Ok(())
    }

    pub fn sector_bytes(&self) -> u64 {
        self.sector
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.used().map(|entry| Partition {
            offset: entry.first_lba.get() * self.sector,
            is_esp: entry.kind == Guid::EFI_SYSTEM,
        })
    }

    pub fn check_room(&self, for_config_drive: bool) -> Result<(), BootError> {
        let needed = 1 + usize::from(for_config_drive);
        if self.entries.len() - self.used().count() < needed {
            return Err(BootError::TableFull(needed));
        }
        if for_config_drive && self.used().any(|it| it.is_named(CONFIG_DRIVE_NAME)) {
            return Err(BootError::HasConfigDrive);
        }
        Ok(())
    }

    /// What the backup table takes at a disk's end.
    pub fn backup_bytes(&self) -> u64 {
        (self.entry_sectors() + 1) * self.sector
    }

    pub fn content_bytes(&self, image_bytes: u64) -> u64 {
        let Range { start, end } = self.bytes(self.backup_lbas());
        let is_alone = end == image_bytes && start.is_multiple_of(MIB);
        if is_alone { start } else { image_bytes }
    }

    pub fn fit(
        mut self,
        content_bytes: u64,
        disk_bytes: u64,
        added: Added,
        seed: &[u8],
    ) -> Vec<Patch> {
        let entry = |kind, name, lbas| Entry::new(kind, Guid::derive(seed, name), name, lbas);
        let config_drive = added.config_drive.into_iter();
        let added = config_drive
            .map(|lbas| entry(Guid::LINUX_DATA, CONFIG_DRIVE_NAME, lbas))
            .chain([entry(Guid::LOSTWAX_MAP, MAP_NAME, added.map)]);

        let free = self.entries.iter_mut().filter(|entry| !entry.is_used());
        free.zip(added).for_each(|(free, new)| *free = new);

        let stale = self.bytes(self.backup_lbas());
        let stale = (stale.start < content_bytes).then(|| Patch {
            offset: stale.start,
            bytes: vec![0; (stale.end - stale.start) as usize],
        });
        stale.into_iter().chain(self.lay_out(disk_bytes)).collect()
    }

    /// Undoes [`fit`](Self::fit), for a disk that ends with the last MiB of what is left.
    pub(super) fn trim(mut self) -> Trimmed {
        let is_added = |it: &Entry| it.kind == Guid::LOSTWAX_MAP || self.is_config_drive(it);
        let added: Vec<_> = self.used().map(is_added).collect();
        let (mut blanks, mut end) = (Vec::new(), self.header.first_usable_lba.get() + 1);
        let used = self.entries.iter_mut().filter(|entry| entry.is_used());
        for (entry, is_added) in used.zip(added) {
            let lbas = entry.first_lba.get()..entry.last_lba.get() + 1;
            if is_added {
                blanks.push(lbas.start * self.sector..lbas.end * self.sector);
                entry.zero();
            } else {
                end = end.max(lbas.end);
            }
        }
        let size = (end * self.sector).next_multiple_of(MIB) + self.backup_bytes();
        blanks.push(end * self.sector..size);
        Trimmed {
            blanks,
            patches: self.lay_out(size).into(),
            size,
        }
    }

    /// Whether a view has added it. A tenant's own may have the name, but ours is of whole MiB and
    /// ends at the map, or where that may have begun if the tenant has deleted it.
    fn is_config_drive(&self, entry: &Entry) -> bool {
        let Range { start, end } = self.bytes(entry.first_lba.get()..entry.last_lba.get() + 1);
        let is_like_ours = entry.kind == Guid::LINUX_DATA
            && entry.is_named(CONFIG_DRIVE_NAME)
            && (start | end).is_multiple_of(MIB)
            && end - start <= MAX_CONFIG_DRIVE_BYTES;
        let maps = || self.used().filter(|it| it.kind == Guid::LOSTWAX_MAP);
        if maps().next().is_some() {
            return is_like_ours && maps().any(|map| map.first_lba.get() * self.sector == end);
        }
        let disk_bytes = (self.header.alternate_lba.get() + 1) * self.sector;
        let map_end = (self.header.last_usable_lba.get() + 1) * self.sector / MIB * MIB;
        is_like_ours && (MIB..=map_partition_bytes(disk_bytes)).contains(&(map_end - end))
    }

    /// Both tables, and the MBR that protects them, for a disk of this size.
    fn lay_out(mut self, disk_bytes: u64) -> [Patch; 5] {
        let sector = self.sector;
        let last_lba = disk_bytes / sector - 1;
        let backup_entries_lba = last_lba - self.entry_sectors();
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
        [
            patch(0, self.mbr.as_bytes().to_vec()),
            patch(primary.entries_lba.get(), entries.to_vec()),
            patch(1, primary.into_sector(sector)),
            patch(backup_entries_lba, entries.to_vec()),
            patch(last_lba, backup.into_sector(sector)),
        ]
    }

    fn bytes(&self, lbas: Range<u64>) -> Range<u64> {
        lbas.start * self.sector..lbas.end * self.sector
    }

    fn used(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_used())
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
