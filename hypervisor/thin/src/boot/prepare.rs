//! The resident copy's start: from the boot media to an engine with its disk.
//!
//! The image service is reached first, so that it hears of any refusal. The disk is written last.

use alloc::boxed::Box;
use alloc::string::ToString;
use alloc::vec::Vec;

use lostwax_hal::DiskInfo;
use lostwax_stream::{Engine, Found, Service, StartError, Startup, find_bound};
use lostwax_udp::Udp;
use lostwax_wire::{BootConfig, Key, MacAddress, State};
use uefi::boot;
use zeroize::Zeroizing;

use super::config::Origin;
use super::devices::{self, FoundDisk};
use super::error::{self, BootError};
use super::install::Survey;
use super::pci::{self, Function};
use super::requirements::{self, NO_RANDOM};
use super::resident::Handover;
use super::{Outcome, RootDisk, check, config};
use crate::crash::Lifeline;
use crate::machine::clock::Tsc;
use crate::machine::{console, host};

enum Decision<'a> {
    HandBack,
    Native(RootDisk),
    Stream(FoundDisk<'a>, Box<Engine>, Box<Survey>),
}

/// Returns only if the machine is to go on without the hypervisor.
pub fn run(handover: &mut Handover) {
    console::install();
    console::set_screen(Some(|line| {
        error::show(&line.trim_start_matches("error: "));
    }));
    Tsc::calibrate(boot::stall);
    log::info!("version {}", env!("CARGO_PKG_VERSION"));

    let functions = pci::functions().unwrap_or_else(|error| halt(&error, None));
    let config = config::read().unwrap_or_else(|error| halt(&error, None));
    let Some((config, origin)) = config else {
        check::run(&functions);
        host::halt()
    };
    let mac = config.mac;
    let (mut service, nic) = connect(config, &functions).unwrap_or_else(|error| halt(&error, None));
    let outcome = match decide(&mut service, origin, mac, nic, &functions) {
        Ok(Decision::HandBack) => Outcome::HandBack,
        Ok(Decision::Native(disk)) => Outcome::Native(disk),
        Ok(Decision::Stream(disk, engine, survey)) => {
            handover.outcome = Outcome::Guest(root_disk(&disk));
            reconnect(&functions, Some(disk.function));
            survey.install(handover, disk, *engine, service)
        }
        Err(error @ BootError::Start(StartError::UnknownDeployment)) if origin == Origin::Media => {
            log::error!("{error}");
            Outcome::HandBack
        }
        Err(error) => halt(&error, Some(&mut service)),
    };
    service.close();
    reconnect(&functions, None);
    handover.outcome = outcome;
}

fn connect(config: BootConfig, functions: &[Function]) -> Result<(Lifeline, &Function), BootError> {
    let (deployment, peer) = (config.credentials.deployment, config.service);
    let services: Vec<_> = config.services().iter().map(ToString::to_string).collect();
    let services = services.join(" or ");
    log::info!("deployment {deployment}, from the image service at {services}");
    let (nic, function) = devices::take_nic(functions, config.mac, config.mtu)?;
    let udp = Udp::new(nic, config.addressing, peer, random()?)
        .with_other_peers(&config.other_services)
        .with_vlan(config.vlan);
    let mut seed = Zeroizing::new([0; 32]);
    for word in seed.as_chunks_mut().0 {
        *word = random()?.to_le_bytes();
    }
    let service = Service::new(udp, config.credentials, Key::new(*seed), random()?);
    Ok((Lifeline::new(service), function))
}

fn decide<'a>(
    service: &mut Service<Udp>,
    origin: Origin,
    mac: MacAddress,
    nic: &Function,
    functions: &'a [Function],
) -> Result<Decision<'a>, BootError> {
    let clock = &Tsc;
    let mut startup = Startup { service, clock };
    let brief = startup.describe()?;
    if brief.state == State::Revoked && origin == Origin::Network {
        // One that was left half filled has no partition table, and so no loader.
        log::info!("the deployment is over; booting its disk");
        let disks = devices::take_disks(functions)?;
        let index = find_bound(&describe(&disks), &brief).ok_or(BootError::Over)?;
        return Ok(Decision::Native(root_disk(&disks[index])));
    }
    if brief.state == State::Revoked {
        log::info!("the deployment is over; going on to the next boot device");
        return Ok(Decision::HandBack);
    }
    let survey = (brief.state != State::Complete).then(|| Survey::take(functions, nic));
    let survey = survey.transpose()?;

    let mut disks = devices::take_disks(functions)?;
    let found = describe(&disks);
    let binding = startup.bind(&brief, mac, &found)?;
    let DiskInfo { model, serial, .. } = &found[binding.disk].info;
    log::info!("the root disk is {model}, serial {serial}");
    let mut disk = disks.swap_remove(binding.disk);
    drop(disks);

    let Some(mut survey) = survey else {
        log::info!("the disk is complete; booting it without the hypervisor");
        console::drain(|line| startup.service.log(line));
        startup.farewell()?;
        return Ok(Decision::Native(root_disk(&disk)));
    };
    survey.reserve(binding.bitmap_bytes())?;
    let engine = startup.open(binding, &mut *disk.mediator)?;
    Ok(Decision::Stream(disk, engine.into(), survey.into()))
}

fn describe(disks: &[FoundDisk<'_>]) -> Vec<Found> {
    let one = |disk: &FoundDisk<'_>| Found {
        info: disk.mediator.info().clone(),
        function: disk.function.address.0,
    };
    disks.iter().map(one).collect()
}

fn random() -> Result<u64, BootError> {
    requirements::random().ok_or(BootError::Unsupported(NO_RANDOM))
}

fn root_disk(disk: &FoundDisk<'_>) -> RootDisk {
    RootDisk {
        controller: disk.function.handle,
        attachment: disk.mediator.info().attachment,
    }
}

/// Gives the disk controllers back to the firmware, but for one that it must reach as a guest.
fn reconnect(functions: &[Function], mediated: Option<&Function>) {
    let ours = |function: &Function| mediated.is_some_and(|m| m.address == function.address);
    let others = functions.iter().filter(|f| f.id.is_storage() && !ours(f));
    others.for_each(Function::connect);
}

/// Stops here, so that the message stays on the console and no old OS on the disk boots.
fn halt(error: &BootError, service: Option<&mut Service<Udp>>) -> ! {
    log::error!("{error}");
    if let Some(service) = service {
        console::drain(|line| service.log(line));
        // There is nobody else to tell.
        let _ = Startup {
            service,
            clock: &Tsc,
        }
        .fail(error.to_string());
    }
    host::halt()
}
