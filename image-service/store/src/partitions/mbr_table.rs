//! An MBR with no GPT behind it.

use lostwax_wire::map_partition_bytes;
use zerocopy::{FromZeros, IntoBytes};

use super::bits::{Mbr, MbrRecord};
use super::{Added, BootError, Partition, Patch, Trimmed};
use crate::size::MIB;
use crate::{Error, MAX_CONFIG_DRIVE_BYTES};

pub(crate) struct MbrTable {
    mbr: Mbr,
    sector: u64,
}

impl MbrTable {
    /// A view zeroes this much at the disk's end, where an earlier tenant's backup GPT would lie.
    pub const STALE_GPT_BYTES: u64 = 20 << 10;

    pub(super) fn new(mbr: Mbr, sector: u64) -> Self {
        Self { mbr, sector }
    }

    pub fn sector_bytes(&self) -> u64 {
        self.sector
    }

    /// How much of a disk its records can describe.
    pub fn reach(&self) -> u64 {
        u64::from(u32::MAX) * self.sector
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = Partition> {
        self.mbr.used().map(|record| Partition {
            offset: u64::from(record.first_lba.get()) * self.sector,
            is_esp: record.os_type == MbrRecord::EFI_SYSTEM,
        })
    }

    pub(super) fn check_bounds(&self, image_bytes: u64) -> Result<(), BootError> {
        let end = |it: &MbrRecord| u64::from(it.first_lba.get()) + u64::from(it.sectors.get());
        let fits = self
            .mbr
            .used()
            .all(|it| end(it) <= image_bytes / self.sector);
        fits.then_some(()).ok_or(BootError::MbrPastEnd)
    }

    pub fn check_room(&self) -> Result<(), BootError> {
        let has_room = self.mbr.records.iter().any(MbrRecord::is_free);
        has_room.then_some(()).ok_or(BootError::MbrFull)
    }

    /// Where the config drive takes the last record, the map needs none: no partition can grow past
    /// the drive, and none can be added.
    pub fn fit(mut self, Added { config_drive, map }: Added) -> Patch {
        let config_drive = config_drive.map(|lbas| MbrRecord::new(MbrRecord::LINUX_DATA, lbas));
        let map = MbrRecord::new(MbrRecord::NO_FILE_SYSTEM, map);
        let free = self.mbr.records.iter_mut().filter(|it| it.is_free());
        for (free, new) in free.zip(config_drive.into_iter().chain([map])) {
            *free = new;
        }
        Patch {
            offset: 0,
            bytes: self.mbr.as_bytes().to_vec(),
        }
    }

    /// Undoes [`fit`](Self::fit). `is_config_drive` is given a partition's first byte.
    pub(super) fn trim(
        mut self,
        disk_bytes: u64,
        is_config_drive: impl Fn(u64) -> Result<bool, Error>,
    ) -> Result<Trimmed, Error> {
        let before_backup = disk_bytes.saturating_sub(Self::STALE_GPT_BYTES);
        let map_end = before_backup.min(self.reach()) / MIB * MIB;
        let (mut blanks, mut size) = (Vec::new(), MIB);
        for record in self.mbr.records.iter_mut().filter(|it| !it.is_free()) {
            let start = u64::from(record.first_lba.get()) * self.sector;
            let bytes = u64::from(record.sectors.get()) * self.sector;
            let is_added = match record.os_type {
                _ if !record.has_no_chs() || !(start | bytes).is_multiple_of(MIB) => false,
                MbrRecord::NO_FILE_SYSTEM => {
                    start + bytes == map_end && bytes <= map_partition_bytes(disk_bytes)
                }
                MbrRecord::LINUX_DATA => bytes <= MAX_CONFIG_DRIVE_BYTES && is_config_drive(start)?,
                _ => false,
            };
            if is_added {
                blanks.push(start..start + bytes);
                record.zero();
            } else {
                size = size.max(start + bytes);
            }
        }
        let bytes = self.mbr.as_bytes().to_vec();
        Ok(Trimmed {
            blanks,
            patches: vec![Patch { offset: 0, bytes }],
            size,
        })
    }
}
