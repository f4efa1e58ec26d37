//! Taking the management NIC and the disks from the firmware.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::Nic;
use lostwax_mediators::net;
use lostwax_mediators::storage::{self, Mediator};
use lostwax_wire::MacAddress;

use super::error::BootError;
use super::pci::{BUS_MASTER, Function, MEMORY, PORTS};
use crate::machine::clock::Tsc;
use crate::machine::memory::Ram;
use crate::platform::{Controller, PciAddress};

/// Where the management NIC is, to hide it.
pub struct NicPlace {
    pub address: PciAddress,
    pub registers: Range<u64>,
}

pub struct FoundDisk<'a> {
    pub function: &'a Function,
    pub controller: Controller,
    pub mediator: Box<dyn Mediator>,
}

pub fn take_nic(
    functions: &[Function],
    mac: MacAddress,
) -> Result<(Box<dyn Nic>, NicPlace), BootError> {
    let mut others = Vec::new();
    for function in functions.iter().filter(|f| f.id.is_network()) {
        let Some(driver) = net::driver_for(function.id) else {
            others.push(function.id.to_string());
            continue;
        };
        let enabled = function.enable(MEMORY)?;
        let found = MacAddress((driver.mac)(function).unwrap_or_default());
        function.disable(enabled)?;
        if found != mac {
            others.push(format!("{} with the address {found}", function.id));
            continue;
        }
        function.disconnect()?;
        function.enable(MEMORY | BUS_MASTER)?;
        // Its ports would be a way around the hidden registers. It is an error to have none.
        let _ = function.disable(PORTS);
        let place = NicPlace {
            address: function.address,
            registers: function.bar(0)?,
        };
        return Ok(((driver.start)(function, Tsc, 1500)?, place));
    }
    Err(BootError::NoNic {
        mac,
        found: list(others),
    })
}

/// Every disk that could be mediated. Their controllers are left without a firmware driver.
pub fn take_disks(functions: &[Function]) -> Result<Vec<FoundDisk<'_>>, BootError> {
    let (mut disks, mut others) = (Vec::new(), Vec::new());
    for function in functions.iter().filter(|f| f.id.is_storage()) {
        let Some(probe) = storage::driver_for(function.id) else {
            others.push(function.id.to_string());
            continue;
        };
        // The firmware knows how to spin up this machine's disks.
        function.connect();
        function.disconnect()?;
        function.enable(MEMORY | BUS_MASTER)?;
        for mediator in probe(function, Ram, Tsc) {
            let controller = Controller {
                address: function.address,
                bar: 5,
                registers: function.bar(5)?,
            };
            disks.push(FoundDisk {
                function,
                controller,
                mediator,
            });
        }
        others.push(format!("{} with no usable disk", function.id));
    }
    match disks.is_empty() {
        true => Err(BootError::NoDisk {
            found: list(others),
        }),
        false => Ok(disks),
    }
}

fn list(items: Vec<String>) -> String {
    match items.is_empty() {
        true => "none".into(),
        false => items.join(", "),
    }
}
