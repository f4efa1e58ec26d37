//! Working out what a resident hypervisor [guards](crate::guard), and taking the IOMMUs.

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{PAGE_BYTES, Pool, Registers, Width};
use lostwax_x86::flash;
use lostwax_x86::iommu::{self, Kind, Plan};
use lostwax_x86::lock::{Lock, buses_below};
use lostwax_x86::pci::{self, COMMAND, Command};

use super::error::BootError;
use super::hiding::config_page;
use super::pci::Function;
use super::requirements::{Description, iommu_unit};
use super::site::Site;
use crate::guard::{Guard, Locked, dma};
use crate::machine::memory::{Ram, pages};

/// How many 2 MiB pages of the nested tables the flash and the locked functions may split.
pub const SPLIT_PAGES: usize = 40;

const SEGMENTS: &str =
    "this machine has several PCI segments, and a fence would hold in only the first";
const UNSEEN_SLEEP: &str = "this machine's ACPI tables name no port for its sleep control, so a \
                            fenced instance could sleep, and wake with no hypervisor";
const ALIASED: &str = "a NIC or the disk controller is a conventional PCI device behind a bridge, \
                       and cannot be told from its neighbours";

pub fn heap_bytes(machine: &Description) -> usize {
    let iommu = machine.iommus.first();
    let iommu = iommu.map_or(0, |&it| Kind::of(it).heap_bytes(u8::MAX));
    // An allocator may lose a page in aligning one.
    iommu + 2 * SPLIT_PAGES * PAGE_BYTES
}

/// Refuses a machine on which a fence would be weaker than its hardware suggests.
pub fn check(machine: &Description, site: Site, disk: &Function) -> Result<(), BootError> {
    if !site.is_fenced {
        return Ok(());
    }
    if machine.ecam.iter().any(|it| it.segment != 0) {
        return Err(BootError::Unsupported(SEGMENTS));
    }
    if !matches!(machine.acpi.sleep(), Ok(Some(_))) {
        return Err(BootError::Unsupported(UNSEEN_SLEEP));
    }
    let levels = levels(machine, site, disk);
    levels.map(drop).map_err(BootError::Iommu)
}

/// `ram` is the instance's memory. It calls nothing of the firmware's.
pub fn raise(
    machine: &Description,
    site: Site,
    disk: &Function,
    ram: &[Range<u64>],
    ours: &[&Range<u64>],
) -> Guard {
    // The firmware may have been unable to, and the ports are a way around the hidden registers.
    let command = pci::command(&site.nic.address) - Command::PORTS;
    (site.nic.address).store(COMMAND, Width::Byte, command.bits().into());

    let levels = levels(machine, site, disk).unwrap_or_else(|why| {
        log::warn!("the IOMMU cannot guard the hypervisor: {why}");
        None
    });
    if let Some(levels) = levels {
        let reserved = machine.acpi.dma_reservations().unwrap_or_default();
        let guest = iommu::spans(ram).into_iter();
        let plan = Plan {
            kind: Kind::of(machine.iommus[0]),
            levels,
            last_bus: last_bus(site),
            guest: guest.chain(reserved.into_iter().map(pages)).collect(),
            ours: ours.iter().copied().cloned().collect(),
            members: members(site, disk)
                .map(|(it, pool)| (it.address.0, pool))
                .collect(),
        };
        dma::start(&plan, machine.iommus.iter().copied().map(iommu_unit));
        log::info!("the IOMMU keeps the guest's devices out of the hypervisor's memory");
    }

    let nics = members(site, disk).filter(|&(_, pool)| pool != Pool::Disk);
    let buses: Vec<_> = nics.map(|(it, _)| it.address.bus()).collect();
    let locked = |&Function { address, .. }: &Function| {
        Some(Locked {
            address,
            page: config_page(machine, address),
            lock: Lock::of(address.0, &address, &buses)?,
        })
    };
    Guard {
        is_fenced: site.is_fenced,
        locked: site.functions.iter().filter_map(locked).collect(),
        flash: flash::code(&Ram),
        sleep: machine.acpi.sleep().unwrap_or_default(),
        has_iommu: levels.is_some(),
    }
}

/// The functions that we drive.
fn members<'a>(site: Site<'a>, disk: &'a Function) -> impl Iterator<Item = (&'a Function, Pool)> {
    site.functions.iter().filter_map(move |it| match () {
        () if it.address == site.nic.address => Some((it, Pool::Management)),
        () if it.address == disk.address => Some((it, Pool::Disk)),
        () if site.fenced_nics().any(|nic| nic.address == it.address) => Some((it, Pool::Tenant)),
        () => None,
    })
}

/// Of the tables that all units walk, or `None` if there is no unit.
fn levels(machine: &Description, site: Site, disk: &Function) -> Result<Option<u32>, &'static str> {
    let mut of_units = (machine.iommus.iter()).map(|&it| Kind::of(it).levels(&iommu_unit(it)));
    let Some(first) = of_units.next().transpose()? else {
        return Ok(None);
    };
    if of_units.any(|levels| levels != Ok(first)) {
        return Err("its units differ");
    }
    let is_aliased = |it: &Function| {
        let mut bridged = site
            .functions
            .iter()
            .filter_map(|it| buses_below(&it.address));
        !pci::is_express(&it.address) && bridged.any(|buses| buses.contains(&it.address.bus()))
    };
    match members(site, disk).any(|(it, _)| is_aliased(it)) {
        true => Err(ALIASED),
        false => Ok(Some(first)),
    }
}

/// The guest cannot add to the buses, whose numbers are locked.
fn last_bus(site: Site) -> u8 {
    let last = |it: &Function| {
        let below = buses_below(&it.address).map_or(0, |buses| *buses.end());
        below.max(it.address.bus())
    };
    site.functions.iter().map(last).max().unwrap_or(0)
}
