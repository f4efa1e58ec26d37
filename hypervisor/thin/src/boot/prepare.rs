//! The resident copy's start: from the boot media to an engine with its disk.
//!
//! The image service is reached first, so that it hears of any refusal. The disk is written last.

use alloc::boxed::Box;

use lostwax_hal::DiskInfo;
use lostwax_stream::{StartError, Startup};
use lostwax_udp::Udp;
use lostwax_wire::{BootConfig, Brief, MacAddress, Memo, State};
use uefi::boot;

use super::config::{Origin, Task};
use super::connection::{self, halt};
use super::devices::{self, FoundDisk};
use super::error::{self, BootError};
use super::install::{Duty, Survey};
use super::pci::{self, Function};
use super::resident::Handover;
use super::{Outcome, RootDisk, check, config, memo};
use crate::machine::clock::Tsc;
use crate::machine::console;

enum Decision<'a> {
    HandBack,
    Native(RootDisk),
    Install(FoundDisk<'a>, Duty, Box<Survey>),
}

/// One boot of a deployment, up to its decision.
struct Boot<'a, 's> {
    startup: Startup<'s, Udp, Tsc>,
    origin: Origin,
    mac: MacAddress,
    nic: &'a Function,
    functions: &'a [Function],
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
    let (config, origin) = match config::read().unwrap_or_else(|error| halt(&error, None)) {
        Task::Deploy(config, origin) => (config, origin),
        Task::Check(config) => check::run(&functions, config),
    };
    handover.outcome = match connection::open(&config, &functions) {
        Err(error) => do_without_nic(&error, &config, &functions),
        Ok((mut service, nic)) => {
            let mac = config.mac;
            // It holds a copy of the key, and an install never returns.
            drop(config);
            let mut boot = Boot {
                startup: Startup {
                    service: &mut service,
                    clock: &Tsc,
                },
                origin,
                mac,
                nic,
                functions: &functions,
            };
            let outcome = match boot.decide() {
                Ok(Decision::HandBack) => Outcome::HandBack,
                Ok(Decision::Native(disk)) => Outcome::Native(disk),
                Ok(Decision::Install(disk, duty, survey)) => {
                    handover.outcome = Outcome::Guest(root_disk(&disk));
                    reconnect(&functions, Some(disk.function));
                    survey.install(handover, disk, duty, nic, service)
                }
                Err(error @ BootError::Start(StartError::UnknownDeployment))
                    if origin == Origin::Media =>
                {
                    log::error!("{error}");
                    Outcome::HandBack
                }
                Err(error) => halt(&error, Some(&mut service)),
            };
            service.close();
            outcome
        }
    };
    reconnect(&functions, None);
}

/// A resident deployment's tenant matters more than its hypervisor. Any other is refused.
fn do_without_nic(error: &BootError, config: &BootConfig, functions: &[Function]) -> Outcome {
    let memo = memo::read(config.credentials.deployment);
    let Some(disk) = memo.and_then(|memo| memo::whole_disk(functions, &memo)) else {
        let mut service = connection::open_through_firmware(config, functions);
        halt(error, service.as_deref_mut())
    };
    log::warn!("{error}; booting the disk without the hypervisor");
    Outcome::Native(root_disk(&disk))
}

impl<'a> Boot<'a, '_> {
    fn decide(&mut self) -> Result<Decision<'a>, BootError> {
        let memo = memo::read(self.startup.service.deployment());
        let mut brief = match &memo {
            None => self.startup.describe()?,
            Some(memo) => match self.startup.within(memo::PATIENCE, Startup::describe) {
                Err(StartError::Unreachable(_)) => match memo::whole_disk(self.functions, memo) {
                    Some(disk) => {
                        log::warn!("the disk is whole, so it boots without the image service");
                        return Ok(self.reside(disk));
                    }
                    None => self.startup.describe()?,
                },
                other => other?,
            },
        };
        if let (State::Streaming, Some(memo)) = (brief.state, &memo)
            && let Some(mut disk) = devices::take_disk(self.functions, &memo.disk)?
        {
            self.startup
                .catch_up(&mut brief, memo, &mut *disk.mediator)?;
        }
        match (brief.state, &brief.bound) {
            (State::Revoked, _) => {
                if memo.is_some() {
                    memo::forget();
                }
                self.step_aside(&brief)
            }
            // Nothing more is asked of the service, so that its end cannot hold up the boot.
            (State::Complete, Some(bound)) if self.startup.service.is_resident() => {
                let Some(disk) = devices::take_disk(self.functions, bound)? else {
                    return self.deploy(&brief);
                };
                let (deployment, bound) = (self.startup.service.deployment(), bound.clone());
                memo::keep(&Memo {
                    deployment,
                    disk: bound,
                    plan: None,
                });
                Ok(self.reside(disk))
            }
            _ => self.deploy(&brief),
        }
    }

    fn step_aside(&self, brief: &Brief) -> Result<Decision<'a>, BootError> {
        if self.origin == Origin::Media {
            log::info!("the deployment is over; going on to the next boot device");
            return Ok(Decision::HandBack);
        }
        // One that was left half filled has no partition table, and so no loader.
        log::info!("the deployment is over; booting its disk");
        let bound = brief.bound.as_ref().ok_or(BootError::Over)?;
        let disk = devices::take_disk(self.functions, bound)?.ok_or(BootError::Over)?;
        Ok(Decision::Native(root_disk(&disk)))
    }

    /// A machine that has become unfit, as by a firmware update, still boots its whole disk.
    fn reside(&mut self, disk: FoundDisk<'a>) -> Decision<'a> {
        let survey = Survey::take(self.functions, self.nic);
        match survey.and_then(|mut survey| survey.reserve(0).map(|()| survey)) {
            Ok(survey) => Decision::Install(disk, Duty::Reside, survey.into()),
            Err(error) => {
                log::warn!("{error}; booting the disk without the hypervisor");
                // If it does not hear, it will find us silent.
                let _ = self
                    .startup
                    .within(memo::PATIENCE, |it| connection::tell(it, &error));
                Decision::Native(root_disk(&disk))
            }
        }
    }

    fn deploy(&mut self, brief: &Brief) -> Result<Decision<'a>, BootError> {
        let (startup, functions) = (&mut self.startup, self.functions);
        let survey = (brief.state != State::Complete).then(|| Survey::take(functions, self.nic));
        let survey = survey.transpose()?;

        let mut disks = devices::take_disks(functions)?;
        let found = devices::describe(&disks);
        let binding = startup.bind(brief, self.mac, &found);
        let binding = binding.map_err(|error| devices::explain(error, functions))?;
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
        let memo = binding.memo(startup.service.deployment());
        // An earlier deployment's memo must not vouch for the disk that this one fills.
        if brief.state == State::New {
            memo::forget();
        }
        let engine = startup.open(binding, &mut *disk.mediator)?;
        if startup.service.is_resident() {
            memo::keep(&memo);
        }
        Ok(Decision::Install(
            disk,
            Duty::Stream(engine.into()),
            survey.into(),
        ))
    }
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
