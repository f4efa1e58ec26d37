//! PCI configuration space: our NIC and the IOMMU are not in it, the disk controller is watched, and a
//! mediated NIC has a shadow.

use lostwax_hal::{Registers, Width};
use lostwax_mediators::storage::Busy;
use lostwax_x86::emulate::{Device, Later};
use lostwax_x86::pci::Write;

use super::disk::mediate;
use super::ports::{Direct, width_of};
use crate::guard;
use crate::machine::config::{CONVENTIONAL_BYTES, DATA_PORTS, PciAddress, with_guests_address};
use crate::nic::{self, View};
use crate::platform::Platform;
use crate::residence::errand;
use crate::smp::Cpu;

/// The address port and the data ports.
pub struct ConfigPorts(pub &'static Cpu);

impl Device for ConfigPorts {
    fn load(&mut self, port: u64, width: u8) -> Result<u64, Later> {
        let mut mediated = None;
        let value = with_guests_address(|named| match register(named, port) {
            Some((function, offset)) if let Some(page) = hidden(function) => {
                let bytes = page[offset..].iter().take(width.into()).rev();
                Ok(bytes.fold(0, |value, &byte| value << 8 | u64::from(byte)))
            }
            Some((function, offset)) if let Some(card) = nic::of_function(function) => {
                mediated = width_of(width).map(|width| (View::Config(card), offset, width));
                Ok(u64::MAX)
            }
            _ => Direct.load(port, width),
        })?;
        // The mediator's lock comes before that of the ports.
        Ok(mediated.map_or(value, |(card, offset, width)| {
            card.load(offset, width).into()
        }))
    }

    fn store(&mut self, port: u64, width: u8, value: u64) -> Result<(), Later> {
        let disk = Platform::get().controller.address;
        let deferred = with_guests_address(|named| match register(named, port) {
            // An access across two registers is not defined, and could cover one that we watch.
            _ if port % 4 + u64::from(width) > 4 => Ok(None),
            Some((function, _)) if hidden(function).is_some() => Ok(None),
            // Whether an address reaches the extended part depends on the chipset's settings. Where it
            // does not, it would reach the header unwatched.
            Some((function, offset))
                if function == disk || nic::of_function(function).is_some() =>
            {
                Ok(Some((function, offset)).filter(|_| offset < CONVENTIONAL_BYTES))
            }
            Some((function, offset)) if is_locked(function, offset, width, value) => Ok(None),
            _ => Direct.store(port, width, value).map(|()| None),
        })?;
        // The mediator's lock comes before that of the ports.
        let Some((function, offset)) = deferred else {
            return Ok(());
        };
        match nic::of_function(function).zip(width_of(width)) {
            Some((card, width)) => View::Config(card).store(offset, width, value as u32),
            None => _ = configure_disk(self.0, offset, width, value as u32)?,
        }
        Ok(())
    }
}

/// Carries out a write to the disk controller's configuration, unless it is to the extended part,
/// which does not concern us. Says whether it did.
pub fn configure_disk(cpu: &Cpu, offset: usize, width: u8, value: u32) -> Result<bool, Later> {
    if offset >= CONVENTIONAL_BYTES {
        return Ok(false);
    }
    // No other write is defined.
    let Some(width) = width_of(width).filter(|width| offset.is_multiple_of(Width::bytes(*width)))
    else {
        return Ok(true);
    };
    let (controller, write) = (
        &Platform::get().controller,
        Write {
            offset,
            width,
            value,
        },
    );
    let mediated = mediate(cpu, |mediator, decoding| {
        controller.configure(write, decoding, mediator)
    });
    match mediated {
        Some(result) => result.map_err(|Busy| Later)?,
        None => {
            controller.address.store(offset, width, value);
            errand::configured(write);
        }
    }
    Ok(true)
}

/// As with the disk controller, an address of the extended part might reach the header.
fn is_locked(function: PciAddress, offset: usize, width: u8, value: u64) -> bool {
    let bytes = &value.to_le_bytes()[..width.into()];
    guard::lock_of(function)
        .is_some_and(|lock| offset >= CONVENTIONAL_BYTES || !lock.admits(offset, bytes))
}

/// The register that a port stands for, if it is a data port.
fn register(named: Option<(PciAddress, usize)>, port: u64) -> Option<(PciAddress, usize)> {
    let (function, offset) = named.filter(|_| DATA_PORTS.contains(&(port as u16)))?;
    Some((function, offset + port as usize % 4))
}

fn hidden(function: PciAddress) -> Option<&'static [u8]> {
    let mut hidden = Platform::get().hidden.iter();
    hidden
        .find(|hidden| hidden.address == function)
        .map(|hidden| hidden.page)
}
