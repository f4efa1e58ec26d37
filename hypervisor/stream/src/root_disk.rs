//! Choosing the disk to deploy to, and finding it again.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{Attachment, DiskInfo};
use lostwax_wire::{Brief, Candidate, DiskIdentity, Transport};

use crate::StartError;

/// A disk, and its controller.
#[derive(Debug, Clone)]
pub struct Found {
    pub info: DiskInfo,
    /// The controller's bus, device and function, in 8, 5 and 3 bits.
    pub function: u16,
}

/// Which of the disks is the root disk, and the name under which to bind it.
///
/// It is the disk of an earlier boot. Or, of those that match the hints, the smallest that the view
/// fits on. If it fits on none, the largest: the service then refuses it, with both sizes.
pub(crate) fn choose(
    disks: &[Found],
    brief: &Brief,
    mut matches_hints: impl FnMut(Candidate) -> Result<bool, StartError>,
) -> Result<(usize, DiskIdentity), StartError> {
    let candidates = candidates(disks);
    let found = || describe(&candidates);
    if let Some(bound) = &brief.bound {
        let index = find_again(&candidates, bound).ok_or_else(|| StartError::DiskGone {
            disk: name(bound),
            found: found(),
        })?;
        return Ok((index, bound.clone()));
    }
    let mut matching = Vec::new();
    for (index, candidate) in candidates.iter().enumerate() {
        if matches_hints(candidate.clone())? {
            matching.push((index, &candidate.disk));
        }
    }
    let fitting = matching.iter().filter(|(_, disk)| {
        disk.bytes >= brief.required_bytes && disk.sector_bytes == brief.sector_bytes
    });
    fitting
        .min_by_key(|(_, disk)| disk.bytes)
        .or_else(|| matching.iter().max_by_key(|(_, disk)| disk.bytes))
        .map(|&(index, disk)| (index, disk.clone()))
        .ok_or_else(|| StartError::NoDiskMatches { found: found() })
}

/// Which of the disks this is.
pub fn find_disk(disks: &[Found], bound: &DiskIdentity) -> Option<usize> {
    find_again(&candidates(disks), bound)
}

/// The names under which these disks would be bound.
pub fn identities(disks: &[Found]) -> Vec<DiskIdentity> {
    candidates(disks).into_iter().map(|it| it.disk).collect()
}

/// A disk may have moved to another port, but only if it cannot be mistaken for another.
fn find_again(candidates: &[Candidate], bound: &DiskIdentity) -> Option<usize> {
    let disks = || candidates.iter().map(|candidate| &candidate.disk);
    let in_place = disks().position(|disk| disk.looks_like(bound) && disk.path == bound.path);
    let has_twin = disks().filter(|disk| disk.looks_like(bound)).count() > 1;
    let moved = disks().position(|disk| disk.looks_like(bound));
    in_place.or(moved.filter(|_| !bound.anonymous && !has_twin))
}

fn candidates(disks: &[Found]) -> Vec<Candidate> {
    let mut all: Vec<_> = disks.iter().map(Found::candidate).collect();
    for index in 0..all.len() {
        let disk = &all[index].disk;
        let has_twin = all.iter().filter(|it| it.disk.looks_like(disk)).count() > 1;
        all[index].disk.anonymous |= has_twin;
    }
    all
}

impl Found {
    fn candidate(&self) -> Candidate {
        let info = &self.info;
        // As udev's path_id builds them. Linux counts a controller's ATA ports from 1.
        let (transport, namespace, tail) = match info.attachment {
            Attachment::Sata { port } => {
                let tail = format!("ata-{}", u16::from(port) + 1);
                (Transport::Sata, None, tail)
            }
            Attachment::Ide { channel, device } => {
                let tail = format!("ata-{}.{device}", u16::from(channel) + 1);
                (Transport::Ide, None, tail)
            }
            Attachment::Nvme { namespace } => {
                let tail = format!("nvme-{namespace}");
                (Transport::Nvme, Some(namespace), tail)
            }
        };
        let [bus, slot] = self.function.to_be_bytes();
        let disk = DiskIdentity {
            serial: info.serial.clone(),
            model: info.model.clone(),
            wwn: info.wwn,
            namespace,
            bytes: info.bytes,
            sector_bytes: info.sector_bytes,
            path: format!("pci-0000:{bus:02x}:{:02x}.{}-{tail}", slot >> 3, slot & 7),
            anonymous: info.serial.is_empty() && info.wwn.is_none(),
        };
        Candidate {
            disk,
            rotational: info.rotational,
            transport,
        }
    }
}

fn name(disk: &DiskIdentity) -> String {
    let wwn = disk.wwn.map(|wwn| format!(", wwn {wwn:#018x}"));
    let (model, serial, wwn) = (&disk.model, &disk.serial, wwn.unwrap_or_default());
    let (gib, path) = (disk.bytes >> 30, &disk.path);
    format!("{model} (serial {serial}{wwn}, {gib} GiB) at {path}")
}

fn describe(candidates: &[Candidate]) -> String {
    let one = |candidate: &Candidate| {
        let rotational = candidate.rotational.then_some(", rotational");
        name(&candidate.disk) + rotational.unwrap_or_default()
    };
    candidates.iter().map(one).collect::<Vec<_>>().join("; ")
}
