//! Reaching the image service, and telling it why the hypervisor stops.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;

use lostwax_hal::Nic;
use lostwax_stream::{Service, StartError, Startup};
use lostwax_udp::Udp;
use lostwax_wire::{BootConfig, Key, Request, TransferId};
use zeroize::Zeroizing;

use super::error::BootError;
use super::pci::Function;
use super::{devices, firmware_nic};
use crate::crash::Lifeline;
use crate::machine::clock::Tsc;
use crate::machine::{console, host, random};

/// Through the management NIC, which is ours from then on.
pub fn open<'a>(
    config: &BootConfig,
    functions: &'a [Function],
) -> Result<(Lifeline, &'a Function), BootError> {
    let deployment = config.credentials.deployment;
    let services: Vec<_> = config.services().iter().map(ToString::to_string).collect();
    let services = services.join(" or ");
    log::info!("deployment {deployment}, from the image service at {services}");
    let (nic, function) = devices::take_nic(functions, config)?;
    Ok((connect(config, nic)?, function))
}

/// For when [`open`] has failed. No guest may run afterwards.
pub fn open_through_firmware(config: &BootConfig, functions: &[Function]) -> Option<Lifeline> {
    connect(config, firmware_nic::open(functions, config.mac)?).ok()
}

fn connect(config: &BootConfig, nic: Box<dyn Nic>) -> Result<Lifeline, BootError> {
    let lacking = || BootError::Unsupported(random::LACKING);
    let seed = Zeroizing::new(random::bytes().ok_or_else(lacking)?);
    let random = || random::word().ok_or_else(lacking);
    let udp = Udp::new(nic, config.addressing, config.service, random()?)
        .with_other_peers(&config.other_services)
        .with_vlan(config.vlan);

    let service = Service::new(udp, config.credentials.clone(), Key::new(*seed), random()?);
    Ok(Lifeline::new(service.with_fence(config.fence)))
}

/// Sends the log so far, and then the error.
pub fn tell(startup: &mut Startup<'_, Udp, Tsc>, error: &BootError) -> Result<(), StartError> {
    console::drain(|line| startup.service.log(line));
    match error.misfit() {
        Some(misfit) => startup.decline(misfit, error.to_string()),
        None => startup.fail(error.to_string()),
    }
}

/// The same for a transfer's node, whose failure is the transfer's.
pub fn abort(error: &BootError, transfer: TransferId, service: &mut Service<Udp>) -> ! {
    let (clock, cause) = (&Tsc, error.to_string());
    // The failure below is told all the same.
    let _ = Startup { service, clock }.ask(Request::Abort { transfer, cause });
    halt(error, Some(service))
}

/// Stops here, so that the message stays on the console and no old OS on the disk boots.
pub fn halt(error: &BootError, service: Option<&mut Service<Udp>>) -> ! {
    log::error!("{error}");
    if let Some(service) = service {
        let clock = &Tsc;
        // There is nobody else to tell.
        let _ = tell(&mut Startup { service, clock }, error);
    }
    host::halt()
}
