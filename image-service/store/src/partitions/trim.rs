//! Taking from a deployed disk the partitions that its view added, and the room after the rest.

use std::ops::Range;

use lostwax_wire::DiskIdentity;

use super::bits::Mbr;
use super::{BootError, GuidTable, HEAD_BYTES, MbrTable, Patch};
use crate::{Error, Scratch};

/// Where ISO 9660, FAT12 or FAT16, and FAT32 keep a volume's label.
const LABEL_OFFSETS: [u64; 3] = [0x8028, 0x2B, 0x47];
/// The labels that cloud-init looks for, with a blank of their padding.
const CONFIG_DRIVE_LABELS: [&[u8]; 2] = [b"config-2 ", b"cidata "];

/// How to turn the disk into an image, in this order.
pub(crate) struct Trimmed {
    /// What becomes zeros. A config drive has secrets, and may lie before a tenant's partition.
    pub blanks: Vec<Range<u64>>,
    pub patches: Vec<Patch>,
    pub size: u64,
}

/// The outer error is the store's, and the inner one the disk's.
pub(crate) fn trim(
    disk: &Scratch,
    identity: &DiskIdentity,
) -> Result<Result<Trimmed, BootError>, Error> {
    let mut head = vec![0; HEAD_BYTES];
    disk.read(0, &mut head)?;
    let Some(mbr) = Mbr::parse(&head) else {
        return Ok(Err(BootError::NoTable));
    };
    if mbr.protects_gpt() {
        return Ok(GuidTable::parse(mbr, &head, identity.bytes).map(GuidTable::trim));
    }
    let table = MbrTable::new(mbr, identity.sector_bytes.into());
    match table.check_bounds(identity.bytes) {
        Ok(()) => table
            .trim(identity.bytes, |at| is_config_drive(disk, at))
            .map(Ok),
        Err(cause) => Ok(Err(cause)),
    }
}

/// An MBR has no names, so the file system must tell.
fn is_config_drive(disk: &Scratch, start: u64) -> Result<bool, Error> {
    for offset in LABEL_OFFSETS {
        let mut label = [0; 11];
        disk.read(start + offset, &mut label)?;
        label.make_ascii_lowercase();
        if CONFIG_DRIVE_LABELS.iter().any(|it| label.starts_with(it)) {
            return Ok(true);
        }
    }
    Ok(false)
}
