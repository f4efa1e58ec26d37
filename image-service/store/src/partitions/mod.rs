//! Reading an image's partition table, and fitting it to a larger disk.
//!
//! The image's boot code, identifiers and entries are kept bit for bit, since its boot loader and
//! `fstab` may refer to any of them. For the same reason an MBR stays an MBR.

mod bits;
mod fat;
mod guid_table;
mod loader;
mod mbr_table;
mod trim;

use std::ops::Range;

use serde::{Deserialize, Serialize};

use bits::{Mbr, MbrRecord};
use guid_table::GuidTable;
use mbr_table::MbrTable;
use trim::Trimmed;
pub(crate) use trim::trim;

use crate::document::as_base64;
use crate::{Error, ImageReader};

const SECTOR_SIZES: [usize; 2] = [512, 4096];

/// How much of an image's start holds its table.
const HEAD_BYTES: usize = 4 << 20;

/// Why an image cannot boot by UEFI from a disk view.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BootError {
    #[error(
        "it has no GPT or other partition table, as with a bare file system; \
         use a whole-disk image for UEFI"
    )]
    NoTable,
    #[error(
        "its MBR has no EFI system partition (ESP) among the primary ones, so it is for BIOS \
         only; use a UEFI image"
    )]
    MbrOnly,
    #[error("its GPT is damaged ({0}); repair it with `sgdisk`, or import a good copy")]
    Damaged(&'static str),
    #[error("its GPT has no EFI system partition (ESP), so it is for BIOS only; use a UEFI image")]
    NoEsp,
    #[error("its EFI system partition (ESP) holds no FAT file system; use a UEFI image")]
    EspNotFat,
    #[error(
        "its EFI system partition (ESP) has no \\EFI\\BOOT\\BOOTX64.EFI, which is what a new \
         machine boots; add it, as `grub-install --removable` and `bootctl install` do"
    )]
    NoLoader,
    #[error("its boot loader is for {0}; use an image for x86-64")]
    Architecture(&'static str),
    #[error(
        "its GPT needs {0} free entries for the config drive and the fill map; \
         enlarge it with `sgdisk --resize-table`"
    )]
    TableFull(usize),
    #[error(
        "its MBR has four primary partitions, and a deployment needs to add one; \
         convert it with `sgdisk --mbrtogpt`"
    )]
    MbrFull,
    #[error(
        "it already has a config-2 partition, which the guest might take for its config drive; \
         delete that partition from the image"
    )]
    HasConfigDrive,
    #[error("a partition in its MBR ends after the image does; import a whole copy")]
    MbrPastEnd,
}

/// Bytes that take the place of what the image has there.
#[derive(Serialize, Deserialize)]
pub(crate) struct Patch {
    pub offset: u64,
    #[serde(with = "as_base64")]
    pub bytes: Vec<u8>,
}

/// The partitions that a view adds, in sectors.
pub(crate) struct Added {
    pub config_drive: Option<Range<u64>>,
    pub map: Range<u64>,
}

/// One of the image's own partitions.
struct Partition {
    offset: u64,
    is_esp: bool,
}

/// The size that the partition table in `head` gives its disk, at the least.
pub(crate) fn stated_size(head: &[u8]) -> Option<u64> {
    let mbr = Mbr::parse(head)?;
    if mbr.protects_gpt() {
        let (header, sector) = guid_table::primary_header(head).ok()?;
        let sectors = header.alternate_lba.get().saturating_add(1);
        return Some(sectors.saturating_mul(sector));
    }
    let end = |r: &MbrRecord| u64::from(r.first_lba.get()) + u64::from(r.sectors.get());
    mbr.used().map(|record| end(record) * 512).max()
}

/// The table of an image that can boot.
pub(crate) enum Table {
    Gpt(GuidTable),
    Mbr(MbrTable),
}

impl Table {
    /// The outer error is the store's, and the inner one the image's.
    pub fn read(image: &ImageReader) -> Result<Result<Self, BootError>, Error> {
        let mut head = vec![0; HEAD_BYTES];
        image.read_at(0, &mut head)?;
        let Some(mbr) = Mbr::parse(&head) else {
            return Ok(Err(BootError::NoTable));
        };
        if mbr.protects_gpt() {
            return Ok(match GuidTable::parse(mbr, &head, image.size()) {
                Ok(table) => loader::find(image, table.partitions(), BootError::NoEsp)?
                    .map(|()| Self::Gpt(table)),
                Err(damage) => Err(damage),
            });
        }
        // An MBR does not say how long its sectors are. The right length leads to the loader.
        let mut cause = BootError::EspNotFat;
        for sector in SECTOR_SIZES {
            let table = MbrTable::new(mbr.clone(), sector as u64);
            match loader::find(image, table.partitions(), BootError::MbrOnly)? {
                Ok(()) => return Ok(table.check_bounds(image.size()).map(|()| Self::Mbr(table))),
                Err(BootError::EspNotFat) => {}
                Err(other) => cause = other,
            }
        }
        Ok(Err(cause))
    }

    pub fn check_room(&self, for_config_drive: bool) -> Result<(), BootError> {
        match self {
            Self::Gpt(table) => table.check_room(for_config_drive),
            Self::Mbr(table) => table.check_room(),
        }
    }

    pub fn sector_bytes(&self) -> u64 {
        match self {
            Self::Gpt(table) => table.sector_bytes(),
            Self::Mbr(table) => table.sector_bytes(),
        }
    }

    /// What is kept at a disk's end for the backup GPT.
    pub fn backup_bytes(&self) -> u64 {
        match self {
            Self::Gpt(table) => table.backup_bytes(),
            Self::Mbr(_) => MbrTable::STALE_GPT_BYTES,
        }
    }

    /// How much of an image a view takes. A snapshot ends in a backup GPT that starts a MiB of its
    /// own. That MiB is left out, or the image would not fit the disk that it came from.
    pub fn content_bytes(&self, image_bytes: u64) -> u64 {
        match self {
            Self::Gpt(table) => table.content_bytes(image_bytes),
            Self::Mbr(_) => image_bytes,
        }
    }

    /// Where the last partition must end on a disk of this size.
    pub fn usable_bytes(&self, disk_bytes: u64) -> u64 {
        let before_backup = disk_bytes - self.backup_bytes();
        match self {
            Self::Gpt(_) => before_backup,
            Self::Mbr(table) => before_backup.min(table.reach()),
        }
    }

    /// Turns the image's tables into those of a disk that also has the `added` partitions, whose
    /// identifiers are as unique as `seed`. There must be room for them.
    pub fn fit(self, content_bytes: u64, disk_bytes: u64, added: Added, seed: &[u8]) -> Vec<Patch> {
        match self {
            Self::Gpt(table) => table.fit(content_bytes, disk_bytes, added, seed),
            Self::Mbr(table) => vec![table.fit(added)],
        }
    }
}
