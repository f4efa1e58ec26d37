//! What a resident hypervisor knows of its machine, from the time when it could ask the firmware.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::ops::Range;

use lostwax_mediators::PciId;
use lostwax_mediators::state::{Chipset, Devices, Fate, Function};
use lostwax_mediators::storage::Mediator;
use lostwax_migrate::{Instance, MAX_VARIABLE_BYTES, Machine};
use lostwax_wire::{DiskIdentity, Selector};

use super::cpus;
use crate::firmware::Services;
use crate::machine::board::GuestBoard;
use crate::machine::config::PciAddress;

pub struct Home {
    pub machine: Machine,
    /// As in [`Instance`]. An instance that has arrived keeps those of its boot.
    pub ram: Vec<Range<u64>>,
    pub lodging: Range<u64>,
    pub trampoline: u64,
    pub chipset: Chipset,
    /// Those that the guest sees, the bridges first.
    pub functions: Vec<(PciAddress, PciId)>,
    pub controller: PciAddress,
    pub disk: DiskIdentity,
    /// Why the instance cannot leave this machine while it runs, if it cannot.
    pub anchor: Option<String>,
}

pub fn is_selected(list: &[Selector], PciAddress(address): PciAddress, id: PciId) -> bool {
    let (ids, class) = ([id.vendor, id.device], [id.class, id.subclass]);
    list.iter().any(|it| it.matches(address, ids, class))
}

impl Home {
    pub fn fates(&self, ignore: &[Selector]) -> Vec<Function> {
        let function = |&(address, id): &(PciAddress, PciId)| Function {
            address: address.0,
            id,
            fate: match () {
                () if address == self.controller => Fate::RootDisk,
                () if is_selected(ignore, address, id) => Fate::Ignored,
                () => Fate::Moves,
            },
        };
        self.functions.iter().map(function).collect()
    }

    pub fn instance(
        &self,
        services: &Services,
        devices: &Devices<GuestBoard>,
        disk: &dyn Mediator,
    ) -> Result<Instance, String> {
        let variables = services.variables.list().ok_or_else(|| {
            let kib = MAX_VARIABLE_BYTES >> 10;
            format!(
                "the instance has had over {kib} KiB of UEFI variables; delete some, and reboot"
            )
        })?;
        let parts = cpus::parts(&self.machine.apic_ids).chain(devices.parts());
        Ok(Instance {
            machine: self.machine.clone(),
            ram: self.ram.clone(),
            lodging: self.lodging.clone(),
            trampoline: self.trampoline,
            firmware: services.firmware.clone(),
            variables: variables.into(),
            parts: parts.chain([disk.part()]).collect(),
        })
    }

    pub fn has_ram_at(&self, address: u64) -> bool {
        self.ram.iter().any(|range| range.contains(&address))
    }
}
