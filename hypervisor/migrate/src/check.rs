//! Whether an instance could go on running on another machine.
//!
//! Only what an OS relies on is compared, so another release of the firmware or of Lostwax is no
//! reason in itself.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::PAGE_BYTES;
use lostwax_wire::{DiskIdentity, Selector};

use crate::{Device, Instance, Machine};

/// What two firmwares may differ by in the memory that they keep.
const SLACK_BYTES: u64 = 64 << 20;
const PAGE: u64 = PAGE_BYTES as u64;
const REAL_MODE_END: u64 = 0xA_0000;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the {what} is different: the instance has {theirs}, and the destination has {ours}")]
pub struct Mismatch {
    pub what: &'static str,
    pub theirs: String,
    pub ours: String,
}

fn differ<T>(what: &'static str, theirs: String, ours: String) -> Result<T, Mismatch> {
    Err(Mismatch { what, theirs, ours })
}

fn same<T: PartialEq>(
    what: &'static str,
    [theirs, ours]: [T; 2],
    show: impl Fn(T) -> String,
) -> Result<(), Mismatch> {
    match theirs == ours {
        true => Ok(()),
        false => differ(what, show(theirs), show(ours)),
    }
}

/// Compares two lists entry by entry, for each key that either has.
fn same_entries<T: PartialEq, K: PartialEq>(
    what: &'static str,
    lists: [&[T]; 2],
    key: impl Fn(&T) -> K,
    show: impl Fn(&K, Option<&T>) -> String,
) -> Result<(), Mismatch> {
    lists.iter().copied().flatten().try_for_each(|entry| {
        let wanted = key(entry);
        let found = lists.map(|list| list.iter().find(|other| key(other) == wanted));
        same(what, found, |entry| show(&wanted, entry))
    })
}

impl Machine {
    fn check(&self, here: &Self) -> Result<(), Mismatch> {
        same("CPU", [&self.cpu_model, &here.cpu_model], String::clone)?;
        let ids = [&self.apic_ids, &here.apic_ids];
        same("CPU count", ids, |it| {
            format!("{}, with the APIC ids {it:?}", it.len())
        })?;
        // A later release may describe more, and what only one end names cannot be compared.
        for (what, theirs, ours) in [
            (
                "CPU",
                &widen(&self.cpu_features),
                &widen(&here.cpu_features),
            ),
            ("ACPI layout", &self.acpi, &here.acpi),
        ] {
            for (name, value) in theirs {
                let here = ours.iter().find(|(other, _)| other == name);
                let values = [value, here.map_or(value, |(_, value)| value)];
                same(what, values, |value| format!("{name} {value:#x}"))?;
            }
        }
        // Any other difference moves the management NIC's registers too, so it is named first.
        [false, true].into_iter().try_for_each(|is_hidden| {
            let [theirs, ours]: [Vec<_>; 2] = [self, here].map(|it| {
                let devices = it.devices.iter().cloned();
                devices
                    .filter(|it| it.hidden.is_some() == is_hidden)
                    .collect()
            });
            same_entries("PCI layout", [&theirs, &ours], |it| it.address, show_device)
        })
    }
}

fn widen(words: &[(String, u32)]) -> Vec<(String, u64)> {
    let widened = words
        .iter()
        .map(|(name, word)| (name.clone(), (*word).into()));
    widened.collect()
}

fn show_device(&address: &u16, device: Option<&Device>) -> String {
    let at = Selector::Address(address);
    let Some(Device {
        vendor,
        device,
        hidden,
        ..
    }) = device
    else {
        return format!("nothing in sight at {at}");
    };
    match hidden {
        None => format!("{vendor:04x}:{device:04x} at {at}"),
        Some(bars) => format!("the management NIC {vendor:04x}:{device:04x} at {at}, on {bars:x?}"),
    }
}

impl Instance {
    /// `here` is the destination, described as if it had booted the instance itself. Its lodging is
    /// what its hypervisor needs at least.
    pub fn check(&self, here: &Self) -> Result<(), Mismatch> {
        self.machine.check(&here.machine)?;
        self.check_memory(here)?;
        // The number of parts bounds the memory that their state may take.
        let count =
            |(name, _): &&(String, u16)| self.parts.iter().filter(|it| it.0 == *name).count();
        if let Some((name, _)) = here.parts.iter().find(|part| count(part) > 1) {
            return differ("set of devices", format!("several of {name}"), "one".into());
        }
        self.parts.iter().try_for_each(|(name, version)| {
            match here.parts.iter().find(|(other, _)| other == name) {
                Some((_, known)) if known >= version => Ok(()),
                Some((_, known)) => differ(
                    "release of Lostwax",
                    format!("version {version} of the state of {name}"),
                    format!("only version {known}; upgrade it"),
                ),
                None => differ("set of devices", name.clone(), "none".into()),
            }
        })
    }

    fn check_memory(&self, here: &Self) -> Result<(), Mismatch> {
        const WHAT: &str = "memory map";
        let sizes = [self, here].map(Self::memory_bytes);
        if sizes[0].abs_diff(sizes[1]) > SLACK_BYTES {
            return same(WHAT, sizes, |bytes| format!("{} MiB", bytes >> 20));
        }
        if !contains(&self.lodging, &here.lodging) || self.lodging.start != here.lodging.start {
            return differ(
                WHAT,
                format!("{:#x?} set aside for a hypervisor", self.lodging),
                format!(
                    "one that needs {:#x?}; reboot the instance first",
                    here.lodging
                ),
            );
        }
        let trampoline = self.trampoline..self.trampoline.saturating_add(PAGE);
        let rest = here.lodging.end..self.lodging.end;
        let mut needed: Vec<_> = self.ram.iter().cloned().chain([trampoline, rest]).collect();
        needed.retain(|range| range.start != range.end);
        needed.sort_by_key(|range| range.start);
        let is_sound =
            |it: &Range<u64>| it.start < it.end && (it.start | it.end).is_multiple_of(PAGE);
        if !needed.iter().all(is_sound)
            || !needed.is_sorted_by(|a, b| a.end <= b.start)
            || !self.ram.is_sorted_by(|a, b| a.end < b.start)
            || !(PAGE..REAL_MODE_END).contains(&self.trampoline)
        {
            return differ(WHAT, "one that makes no sense".into(), "a sound one".into());
        }
        match needed
            .iter()
            .find(|it| !here.ram.iter().any(|ram| contains(ram, it)))
        {
            None => Ok(()),
            Some(range) => differ(
                WHAT,
                format!("memory at {range:#x?}"),
                "a hole or its firmware's own memory in that".to_string(),
            ),
        }
    }

    fn memory_bytes(&self) -> u64 {
        let ranges = self.ram.iter().chain([&self.lodging]);
        let sizes = ranges.map(|it| it.end.saturating_sub(it.start));
        sizes.fold(0, u64::saturating_add)
    }
}

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// The destination must have one disk that the OS would take for its own, and no other: on that the
/// OS would find another tenant's data.
pub fn check_disks(theirs: &DiskIdentity, ours: &[DiskIdentity]) -> Result<(), Mismatch> {
    let show = |disk: &DiskIdentity| {
        let DiskIdentity {
            bytes,
            sector_bytes,
            path,
            ..
        } = disk;
        format!("{bytes} bytes in sectors of {sector_bytes} at {path}")
    };
    match ours {
        [only] if show(only) == show(theirs) => Ok(()),
        _ => {
            let all: Vec<_> = ours.iter().map(show).collect();
            differ("disk", show(theirs), all.join(", and "))
        }
    }
}
