//! Choosing the disk to deploy to.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::DiskInfo;
use lostwax_wire::{Brief, DiskHints, DiskIdentity};

use crate::StartError;

/// The disk of an earlier boot. Or, of those that match the hints, the smallest that the view fits
/// on. If it fits on none, the largest: the service then refuses it, with both sizes.
pub(crate) fn choose(disks: &[DiskInfo], brief: &Brief) -> Result<usize, StartError> {
    let found = || describe(disks);
    if let Some(bound) = &brief.bound {
        let same = disks.iter().position(|disk| identity(disk) == *bound);
        return same.ok_or_else(|| StartError::DiskGone {
            serial: bound.serial.clone(),
            found: found(),
        });
    }
    let matching = || {
        let disks = disks.iter().enumerate();
        disks.filter(|(_, disk)| matches(disk, &brief.hints))
    };
    matching()
        .filter(|(_, d)| d.bytes >= brief.required_bytes && d.sector_bytes == brief.sector_bytes)
        .min_by_key(|(_, disk)| disk.bytes)
        .or_else(|| matching().max_by_key(|(_, disk)| disk.bytes))
        .map(|(index, _)| index)
        .ok_or_else(|| StartError::NoDiskMatches { found: found() })
}

pub(crate) fn identity(disk: &DiskInfo) -> DiskIdentity {
    DiskIdentity {
        serial: disk.serial.clone(),
        model: disk.model.clone(),
        wwn: disk.wwn.map(|wwn| wwn as u64),
        bytes: disk.bytes,
        sector_bytes: disk.sector_bytes,
    }
}

fn matches(disk: &DiskInfo, hints: &DiskHints) -> bool {
    let text = |hint: &Option<String>, value: &str| {
        hint.as_ref()
            .is_none_or(|hint| hint.trim().eq_ignore_ascii_case(value))
    };
    let wwn = hints.wwn.as_ref().is_none_or(|hint| {
        let digits = hint.trim().to_ascii_lowercase();
        u128::from_str_radix(digits.trim_start_matches("0x"), 16).is_ok_and(|n| Some(n) == disk.wwn)
    });
    text(&hints.serial, &disk.serial)
        && text(&hints.model, &disk.model)
        && wwn
        && hints.size_gib.is_none_or(|gib| gib == disk.bytes >> 30)
}

fn describe(disks: &[DiskInfo]) -> String {
    let one = |disk: &DiskInfo| {
        let wwn = disk.wwn.map(|wwn| format!(", wwn {wwn:#018x}"));
        let (model, serial, gib) = (&disk.model, &disk.serial, disk.bytes >> 30);
        format!(
            "{model} (serial {serial}{}, {gib} GiB)",
            wwn.unwrap_or_default()
        )
    };
    disks.iter().map(one).collect::<Vec<_>>().join(", ")
}
