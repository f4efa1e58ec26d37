//! Putting NICs under their mediators.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;

use lostwax_hal::Nic;
use lostwax_mediators::net::{self, MEDIATOR_HEAP_BYTES, Purpose};
use lostwax_x86::pci::Space;

use super::devices;
use super::error::BootError;
use super::hiding::config_page;
use super::pci::Function;
use super::requirements::Description;
use super::site::Site;
use crate::machine::clock::Tsc;
use crate::machine::memory::{Ram, pages};
use crate::nic::{self, Card, Mediator, Shared};

pub fn heap_bytes(site: Site) -> usize {
    (site.fenced_nics().count() + usize::from(site.is_shared)) * MEDIATOR_HEAP_BYTES
}

/// Refuses a machine with a NIC that would be a way round the fence.
pub fn check(site: Site) -> Result<(), BootError> {
    match site.fenced_nics().find(|it| !net::can_mediate(it.id)) {
        Some(it) => Err(BootError::Unfenceable(format!(
            "{} at {}",
            it.id, it.address
        ))),
        None => Ok(()),
    }
}

/// Takes the NICs from the firmware. Nothing passes until they have rules.
pub fn fence(machine: &Description, site: Site) -> Result<(), BootError> {
    let fence = |function: &Function| {
        let (_, mac) = devices::identify_nic(function)?.expect("it was checked");
        devices::seize_nic(function, mac)?;
        log::info!("fencing the NIC {mac} at {}", function.address);
        mediate(Some(machine), function, Purpose::Fence)
    };
    let cards: Vec<_> = site.fenced_nics().map(fence).collect::<Result<_, _>>()?;
    if site.is_fenced {
        nic::install(cards);
    }
    Ok(())
}

/// Starts a management NIC that has been seized, and that is to be the guest's too.
pub fn share(function: &Function, mtu: usize) -> Result<Box<dyn Nic>, BootError> {
    if !net::can_mediate(function.id) {
        return Err(BootError::Unshareable(function.id));
    }
    // A machine with no description is refused before it has a guest.
    let machine = Description::read();
    let card = mediate(machine.as_ref(), function, Purpose::Share { mtu })?;
    nic::install([card].into());
    Ok(Box::new(Shared(&nic::cards()[0])))
}

fn mediate(
    machine: Option<&Description>,
    function: &Function,
    purpose: Purpose,
) -> Result<Card, BootError> {
    let in_memory = (function.bars.iter()).filter(|(_, bar)| bar.space == Space::Memory);
    let windows: Vec<_> = in_memory.map(|(_, bar)| pages(bar.range())).collect();
    let mediator = Mediator::take(function, function.id, purpose, Ram, Tsc)?;
    let config = machine.and_then(|machine| config_page(machine, function.address));
    Ok(Card::new(function.address, windows, config, mediator))
}
