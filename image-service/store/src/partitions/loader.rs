//! Looking for the boot loader where firmware does, on a disk for which it has no boot entry
//! (UEFI 2.10, 3.5.1.1).

use super::fat::Volume;
use super::{BootError, Partition};
use crate::{Error, ImageReader};

const LOADER: &str = "BOOTX64.EFI";

const FOREIGN_LOADERS: [(&str, &str); 5] = [
    ("BOOTAA64.EFI", "64-bit Arm"),
    ("BOOTARM.EFI", "32-bit Arm"),
    ("BOOTIA32.EFI", "32-bit x86"),
    ("BOOTRISCV64.EFI", "RISC-V"),
    ("BOOTLOONGARCH64.EFI", "LoongArch"),
];

/// Bounds the reads that a crafted table can cause.
const MAX_PARTITIONS_SEARCHED: usize = 16;

/// Firmware tries any partition with a FAT. But only an ESP can say why an image does not boot.
pub(super) fn find(
    image: &ImageReader,
    partitions: impl Iterator<Item = Partition>,
    without_esp: BootError,
) -> Result<Result<(), BootError>, Error> {
    let mut partitions: Vec<_> = partitions.collect();
    partitions.sort_by_key(|partition| !partition.is_esp);
    let mut cause = None;
    for partition in partitions.iter().take(MAX_PARTITIONS_SEARCHED) {
        match search(image, partition.offset)? {
            None => return Ok(Ok(())),
            lack if partition.is_esp => cause = cause.or(lack),
            _ => {}
        }
    }
    Ok(Err(cause.unwrap_or(without_esp)))
}

/// Says what the partition lacks.
fn search(image: &ImageReader, offset: u64) -> Result<Option<BootError>, Error> {
    let Some(volume) = Volume::open(image, offset)? else {
        return Ok(Some(BootError::EspNotFat));
    };
    let folder = volume.directory(&["EFI", "BOOT"])?;
    if folder.has_file(LOADER) {
        return Ok(None);
    }
    let foreign = FOREIGN_LOADERS.iter().find(|it| folder.has_file(it.0));
    let foreign = foreign.map(|(_, architecture)| BootError::Architecture(architecture));
    Ok(foreign.or(Some(BootError::NoLoader)))
}
