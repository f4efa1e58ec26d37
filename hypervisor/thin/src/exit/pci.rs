//! PCI configuration space: the NIC and the IOMMU are not in it, and the disk controller is watched.

use lostwax_hal::Width;
use lostwax_mediators::storage::Busy;
use lostwax_x86::emulate::{Device, Later};
use lostwax_x86::pci::Write;

use super::disk::mediate;
use super::ports::{Direct, width_of};
use crate::machine::config::{CONVENTIONAL_BYTES, DATA_PORTS, PciAddress, with_guests_address};
use crate::platform::Platform;
use crate::residence::errand;
use crate::smp::Cpu;

/// The address port and the data ports.
pub struct ConfigPorts(pub &'static Cpu);

impl Device for ConfigPorts {
    fn load(&mut self, port: u64, width: u8) -> Result<u64, Later> {
        with_guests_address(|named| {
            let Some((page, offset)) = register(named, port)
                .and_then(|(function, offset)| Some((hidden(function)?, offset)))
            else {
                return Direct.load(port, width);
            };
            let bytes = page[offset..].iter().take(width.into());
            Ok(bytes
                .rev()
                .fold(0, |value, &byte| value << 8 | u64::from(byte)))
        })
    }

    fn store(&mut self, port: u64, width: u8, value: u64) -> Result<(), Later> {
        let disk = Platform::get().controller.address;
        let deferred = with_guests_address(|named| match register(named, port) {
            // An access across two registers is not defined, and could cover one that we watch.
            _ if port % 4 + u64::from(width) > 4 => Ok(None),
            Some((function, _)) if hidden(function).is_some() => Ok(None),
            // Whether an address reaches the extended part depends on the chipset's settings. Where it
            // does not, it would reach the header unwatched.
            Some((function, offset)) if function == disk => {
                Ok(Some(offset).filter(|&offset| offset < CONVENTIONAL_BYTES))
            }
            _ => Direct.store(port, width, value).map(|()| None),
        })?;
        // The mediator's lock comes before that of the ports.
        deferred.map_or(Ok(()), |offset| {
            configure_disk(self.0, offset, width, value as u32).map(drop)
        })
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
            lostwax_hal::Registers::store(&controller.address, offset, width, value);
            errand::configured(write);
        }
    }
    Ok(true)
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
