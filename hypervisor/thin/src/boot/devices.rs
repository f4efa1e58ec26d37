//! Taking the management NIC and the disks from the firmware.

use alloc::boxed::Box;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use lostwax_hal::{Nic, Registers, Width, Window};
use lostwax_mediators::net;
use lostwax_mediators::storage::{self, Mediator, Probed};
use lostwax_stream::{Found, StartError, find_disk, identities};
use lostwax_wire::{BootConfig, DiskIdentity, MacAddress};
use lostwax_x86::pci::{COMMAND, Switches};

use super::error::BootError;
use super::pci::{BUS_MASTER, Function, MEMORY, PORTS};
use super::{firmware_nic, nics};
use crate::controller::Controller;
use crate::machine::clock::Tsc;
use crate::machine::config::PciAddress;
use crate::machine::memory::Ram;

/// In the command register.
pub const NO_LINE_INTERRUPT: u32 = 1 << 10;

type NicDriver = net::Driver<Function, Tsc>;

pub struct FoundDisk<'a> {
    pub function: &'a Function,
    pub mediator: Box<dyn Mediator>,
    pub identity: DiskIdentity,
    /// Once it is [picked](pick), the machine's other disks: each one's controller, and its name.
    pub neighbours: Vec<(PciAddress, String)>,
}

impl FoundDisk<'_> {
    pub fn controller(&self) -> Controller {
        let locate = |window: Window| {
            let bar = match window {
                Window::Bar(index) => Some(index),
                Window::Ports(_) => None,
            };
            (
                bar,
                self.function
                    .region(window)
                    .expect("the mediator has used it"),
            )
        };
        Controller {
            address: self.function.address,
            bars: self.function.bars.clone(),
            windows: self.mediator.windows().into_iter().map(locate).collect(),
            switches: Switches::find(&self.function.address),
        }
    }
}

/// A NIC's driver and its address, if there is a driver for its id.
pub fn identify_nic(function: &Function) -> Result<Option<(NicDriver, MacAddress)>, BootError> {
    let Some(driver) = net::driver_for(function.id) else {
        return Ok(None);
    };
    let enabled = function.enable(MEMORY)?;
    let mac = (driver.mac)(function);
    function.disable(enabled)?;
    Ok(Some((driver, MacAddress(mac?))))
}

/// Takes a NIC from the firmware, for a driver of ours to start.
pub fn seize_nic(function: &Function, mac: MacAddress) -> Result<(), BootError> {
    firmware_nic::shut_down(mac);
    function.disconnect()?;
    function.enable(MEMORY | BUS_MASTER)?;
    // Its ports would be a way around the hidden registers. It is an error to have none.
    let _ = function.disable(PORTS);
    let command = function.address.load(COMMAND, Width::Word);
    function
        .address
        .store(COMMAND, Width::Word, command | NO_LINE_INTERRUPT);
    Ok(())
}

pub fn take_nic<'a>(
    functions: &'a [Function],
    config: &BootConfig,
) -> Result<(Box<dyn Nic>, &'a Function), BootError> {
    let (mac, mtu, mut others) = (config.mac, config.mtu.into(), Vec::new());
    for function in functions.iter().filter(|f| f.id.is_network()) {
        match identify_nic(function) {
            Ok(Some((driver, found))) if found == mac => {
                seize_nic(function, mac)?;
                let nic = match config.share {
                    true => nics::share(function, mtu)?,
                    false => (driver.start)(function, Tsc, mtu)?,
                };
                return Ok((nic, function));
            }
            Ok(Some((_, found))) => {
                others.push(format!("{} with the address {found}", function.id))
            }
            Ok(None) => others.push(function.id.to_string()),
            Err(error) => others.push(format!("{} ({error})", function.id)),
        }
    }
    Err(BootError::NoNic {
        mac,
        found: list(others),
    })
}

/// A controller's disks, if it has a mediator. It is left without a firmware driver.
pub fn probe(function: &Function) -> Result<Option<Vec<Probed>>, BootError> {
    let Some(probe) = storage::driver_for(function.id) else {
        return Ok(None);
    };
    // The firmware knows how to spin up this machine's disks.
    function.connect();
    function.disconnect()?;
    function.enable(PORTS | MEMORY | BUS_MASTER)?;
    Ok(Some(probe(function, Ram, Tsc)))
}

/// Every disk that could be mediated.
pub fn take_disks(functions: &[Function]) -> Result<Vec<FoundDisk<'_>>, BootError> {
    let (mut disks, mut others) = (Vec::new(), Vec::new());
    for function in functions.iter().filter(|f| f.id.is_storage()) {
        let mediators = match probe(function) {
            Ok(Some(mediators)) => mediators,
            Ok(None) => {
                others.push(function.id.to_string());
                continue;
            }
            Err(error) => {
                others.push(format!("{} ({error})", function.id));
                continue;
            }
        };
        if mediators.is_empty() {
            others.push(format!("{} with no usable disk", function.id));
        }
        for mediator in mediators {
            match mediator {
                Ok(mediator) => disks.push(FoundDisk {
                    function,
                    mediator,
                    identity: DiskIdentity::default(),
                    neighbours: Vec::new(),
                }),
                Err(why) => {
                    log::warn!("{why}");
                    others.push(format!("{} ({why})", function.id));
                }
            }
        }
    }
    let identities = identities(&describe(&disks));
    for (disk, identity) in disks.iter_mut().zip(identities) {
        disk.identity = identity;
    }
    match disks.is_empty() {
        true => Err(BootError::NoDisk {
            found: list(others),
        }),
        false => Ok(disks),
    }
}

pub fn describe(disks: &[FoundDisk<'_>]) -> Vec<Found> {
    let one = |disk: &FoundDisk<'_>| Found {
        info: disk.mediator.info().clone(),
        function: disk.function.address.0,
    };
    disks.iter().map(one).collect()
}

/// The disk of an earlier boot, if it is still there.
pub fn take_disk<'a>(
    functions: &'a [Function],
    bound: &DiskIdentity,
) -> Result<Option<FoundDisk<'a>>, BootError> {
    let mut disks = take_disks(functions)?;
    Ok(find_disk(&describe(&disks), bound).map(|index| pick(&mut disks, index)))
}

/// Takes the root disk, and lets go of the others.
pub fn pick<'a>(disks: &mut Vec<FoundDisk<'a>>, index: usize) -> FoundDisk<'a> {
    let mut root = disks.swap_remove(index);
    root.neighbours.extend(disks.drain(..).map(|other| {
        let DiskIdentity { model, serial, .. } = &other.identity;
        (other.function.address, format!("{model} (serial {serial})"))
    }));
    root
}

/// The storage controllers whose disks we cannot see.
pub fn unmediated(functions: &[Function]) -> impl Iterator<Item = &Function> {
    let storage = functions.iter().filter(|function| function.id.is_storage());
    storage.filter(|it| storage::driver_for::<Function, Ram, Tsc>(it.id).is_none())
}

/// Hints that match none of our disks may be meant for one that we cannot see.
pub fn explain(error: StartError, functions: &[Function]) -> BootError {
    let unknown: Vec<_> = unmediated(functions)
        .map(|function| function.id.to_string())
        .collect();
    match error {
        StartError::NoDiskMatches { .. } if !unknown.is_empty() => {
            BootError::Unseen(error, list(unknown))
        }
        _ => error.into(),
    }
}

fn list(items: Vec<String>) -> String {
    match items.is_empty() {
        true => "none".into(),
        false => items.join(", "),
    }
}
