//! Describing the machine, for the day when its instance moves.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::ops::Range;

use lostwax_hal::{Board, Chipset, Registers};
use lostwax_migrate::{Device, Machine};
use lostwax_x86::acpi::Iommu;

use super::devices::FoundDisk;
use super::error::BootError;
use super::pci::Function;
use super::requirements::Description;
use super::site::Site;
use crate::exit::cpuid::{OSPKE, OSXSAVE};
use crate::machine::board::GuestBoard;
use crate::machine::clock::InstanceClock;
use crate::machine::config::PciAddress;
use crate::transfer::Home;

const BRAND_LEAVES: Range<u32> = 0x8000_0002..0x8000_0005;
const STEPPING: u32 = 0xF;

/// The leaf, the subleaf, the register, and the bits that say nothing of what the CPU can do.
const FEATURES: [(u32, u32, char, u32); 12] = [
    (1, 0, 'A', STEPPING),
    (1, 0, 'C', OSXSAVE),
    (1, 0, 'D', 0),
    (7, 0, 'B', 0),
    (7, 0, 'C', OSPKE),
    (7, 0, 'D', 0),
    (0xD, 0, 'A', 0),
    (0xD, 0, 'C', 0),
    (0xD, 1, 'A', 0),
    (0x8000_0001, 0, 'C', 0),
    (0x8000_0001, 0, 'D', 0),
    (0x8000_0008, 0, 'A', 0),
];

/// It has no memory yet. This also calibrates the instance's clock.
pub fn describe(machine: &Description, site: Site, disk: &FoundDisk) -> Result<Home, BootError> {
    let unreadable = |_| BootError::Unsupported("the firmware's ACPI tables cannot be read");
    let chipset = machine.acpi.chipset().map_err(unreadable)?;
    let timer = chipset
        .pm_timer
        .map(|port| GuestBoard.ports(port..port.saturating_add(4)));
    InstanceClock::calibrate(timer.map(|timer| move || timer.read(0)));
    let is_iommu = |it: &Function| {
        let is_it = |iommu: &Iommu| matches!(*iommu, Iommu::Amd { function, .. } if PciAddress(function) == it.address);
        machine.iommus.iter().any(is_it)
    };
    let is_unwanted = |it: &Function| {
        site.unwanted(disk.function)
            .any(|other| other.address == it.address)
    };
    let mut present: Vec<_> = site
        .functions
        .iter()
        .filter(|it| !is_iommu(it) && !is_unwanted(it))
        .collect();
    present.sort_by_key(|it| (!it.is_bridge(), it.address.0));
    let is_ours = |it: &Function| it.address == site.nic.address;
    let device = |it: &&Function| Device {
        address: it.address.0,
        vendor: it.id.vendor,
        device: it.id.device,
        hidden: is_ours(it).then(|| it.bars.iter().map(|(_, bar)| bar.range().start).collect()),
    };
    let left_behind = disk
        .neighbours
        .iter()
        .find(|(at, _)| present.iter().any(|it| it.address == *at));
    Ok(Home {
        machine: Machine {
            cpu_model: cpu_model(),
            cpu_features: FEATURES.map(feature_word).into(),
            apic_ids: machine.cpus.iter().map(|id| id.0).collect(),
            acpi: layout(machine, &chipset),
            devices: present.iter().map(device).collect(),
        },
        ram: Vec::new(),
        lodging: 0..0,
        trampoline: 0,
        chipset,
        functions: present
            .iter()
            .filter(|it| !is_ours(it))
            .map(|it| (it.address, it.id))
            .collect(),
        controller: disk.function.address,
        disk: disk.identity.clone(),
        anchor: left_behind.map(|(_, name)| format!("the data disk {name} would be left behind")),
    })
}

fn cpu_model() -> String {
    let words = BRAND_LEAVES
        .map(__cpuid)
        .flat_map(|it| [it.eax, it.ebx, it.ecx, it.edx]);
    let bytes: Vec<_> = words.flat_map(u32::to_le_bytes).collect();
    String::from_utf8_lossy(&bytes)
        .trim_matches([' ', '\0'])
        .into()
}

fn feature_word((leaf, subleaf, register, ignored): (u32, u32, char, u32)) -> (String, u32) {
    let answer = __cpuid_count(leaf, subleaf);
    let word = match register {
        'A' => answer.eax,
        'B' => answer.ebx,
        'C' => answer.ecx,
        _ => answer.edx,
    };
    (
        format!("CPUID {leaf:#x}.{subleaf} E{register}X"),
        word & !ignored,
    )
}

fn layout(machine: &Description, chipset: &Chipset) -> Vec<(String, u64)> {
    let port = |port: Option<u16>| port.map_or(0, u64::from);
    let fixed = [
        ("the HPET at", chipset.hpet.unwrap_or(0)),
        ("the PM1 event block at", chipset.pm1_event.start.into()),
        ("the PM1 control block at", port(chipset.pm1_control)),
        ("the PM timer at", port(chipset.pm_timer)),
        ("the GPE block at", chipset.gpe.start.into()),
        (
            "PCI configuration at",
            machine.ecam.first().map_or(0, |it| it.base),
        ),
        ("a number of IO-APICs of", chipset.io_apics.len() as u64),
    ];
    let io_apics = chipset.io_apics.iter().enumerate();
    let io_apics = io_apics.map(|(n, &at)| (format!("IO-APIC {n} at"), at));
    fixed
        .map(|(name, at)| (name.into(), at))
        .into_iter()
        .chain(io_apics)
        .collect()
}
