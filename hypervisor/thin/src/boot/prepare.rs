//! The resident copy's start: from the boot media to an engine with its disk.
//!
//! The image service is reached first, so that it hears of any refusal. The disk is written last.

use alloc::boxed::Box;
use core::ops::Range;

use lostwax_hal::DiskInfo;
use lostwax_migrate::Fence;
use lostwax_stream::{StartError, Startup, Summons};
use lostwax_udp::Udp;
use lostwax_wire::{BootConfig, Brief, Errand, Memo, Role, State};
use uefi::boot;

use super::arrive::Host;
use super::config::{Origin, Task};
use super::connection::{self, halt};
use super::devices::{self, FoundDisk};
use super::error::{self, BootError};
use super::install::{Duty, Plan};
use super::pci::{self, Function};
use super::resident::Handover;
use super::site::Site;
use super::survey::Survey;
use super::{Outcome, RootDisk, check, config, export, memo, variables};
use crate::crash::Lifeline;
use crate::machine::clock::Tsc;
use crate::machine::{bulk, console, host};

enum Decision<'a> {
    HandBack,
    Native(RootDisk),
    Install(Box<(FoundDisk<'a>, Duty, Plan)>),
    Transfer(Errand),
}

/// One boot of a deployment, up to its decision.
struct Boot<'a, 's> {
    startup: Startup<'s, Udp, Tsc>,
    origin: Origin,
    site: Site<'a>,
    /// The resident image and its heap.
    base: Range<u64>,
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
    bulk::choose(config.vectors);
    handover.outcome = match connection::open(&config, &functions) {
        Err(error) => do_without_nic(&error, &config, &functions),
        Ok((mut service, nic)) => {
            let (mac, hide) = (config.mac, config.hide.clone());
            let site = Site {
                functions: &functions,
                nic,
                mac,
                hide: &hide,
                is_fenced: config.fence,
                is_shared: config.share,
            };
            // It holds a copy of the key, and an install never returns.
            drop(config);
            let mut boot = Boot {
                startup: Startup {
                    service: &mut service,
                    clock: &Tsc,
                },
                origin,
                site,
                base: handover.memory.clone(),
            };
            let outcome = match boot.decide() {
                // Whatever the service has said: the next boot device may be the tenant's disk.
                Ok(Decision::HandBack | Decision::Native(_)) if site.is_fenced => {
                    halt(&StartError::FenceOver.into(), Some(&mut service))
                }
                Ok(Decision::HandBack) => Outcome::HandBack,
                Ok(Decision::Native(disk)) => Outcome::Native(disk),
                Ok(Decision::Transfer(errand)) => transfer(&errand, site, handover, service),
                Ok(Decision::Install(installation)) => {
                    let (disk, duty, plan) = *installation;
                    handover.outcome = Outcome::Guest(root_disk(&disk));
                    reconnect(&functions, Some(disk.function));
                    plan.install(handover.continuation, site, disk, duty, service)
                }
                Err(error @ BootError::Start(StartError::UnknownDeployment))
                    if origin == Origin::Media && !site.is_fenced =>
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

fn transfer(errand: &Errand, site: Site, handover: &Handover, mut service: Lifeline) -> ! {
    let error = match errand.role {
        Role::Arrive | Role::Restore => match Host::survey(site, handover.memory.clone()) {
            Ok(host) => host.receive(errand, service),
            Err(error) => error,
        },
        Role::Export => export::run(errand, site, &mut service)
            .err()
            .unwrap_or_else(|| host::halt()),
        _ => StartError::Nonsense.into(),
    };
    connection::abort(&error, errand.transfer, &mut service)
}

/// A resident deployment's tenant matters more than its hypervisor, unless it is fenced. Any other
/// is refused.
fn do_without_nic(error: &BootError, config: &BootConfig, functions: &[Function]) -> Outcome {
    let memo = memo::read(config.credentials.deployment).filter(|_| !config.fence);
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
        // A fence's rules come from the service alone.
        let summons = match memo.as_ref().filter(|_| !self.site.is_fenced) {
            None => self.startup.summons()?,
            Some(memo) => match self.startup.within(memo::PATIENCE, Startup::summons) {
                Err(StartError::Unreachable(_)) => {
                    match memo::whole_disk(self.site.functions, memo) {
                        Some(disk) => {
                            log::warn!("the disk is whole, so it boots without the image service");
                            return self.reside(disk);
                        }
                        None => self.startup.summons()?,
                    }
                }
                other => other?,
            },
        };
        let mut brief = match summons {
            Summons::Deployment(brief) => brief,
            Summons::Transfer(errand) => return Ok(Decision::Transfer(errand)),
        };
        if let (State::Streaming, Some(memo)) = (brief.state, &memo)
            && let Some(mut disk) = devices::take_disk(self.site.functions, &memo.disk)?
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
            // It needs no plan, and one that a transfer has made has none.
            (State::Complete, Some(bound)) => {
                let Some(mut disk) = devices::take_disk(self.site.functions, bound)? else {
                    return self.deploy(&brief);
                };
                unfence(&mut disk)?;
                if !self.startup.service.is_resident() {
                    return boot_natively(&mut self.startup, &disk);
                }
                // Nothing more is asked of the service, so that its end cannot hold up the boot.
                let (deployment, bound) = (self.startup.service.deployment(), bound.clone());
                memo::keep(&Memo {
                    deployment,
                    disk: bound,
                    plan: None,
                });
                self.reside(disk)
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
        let disk = devices::take_disk(self.site.functions, bound)?.ok_or(BootError::Over)?;
        Ok(Decision::Native(root_disk(&disk)))
    }

    /// A machine that has become unfit, as by a firmware update, still boots its whole disk,
    /// unless it is fenced.
    fn reside(&mut self, disk: FoundDisk<'a>) -> Result<Decision<'a>, BootError> {
        let survey = Survey::take(self.base.clone());
        match survey.and_then(|survey| Plan::make(survey, self.site, &disk, 0, true)) {
            Ok(plan) => Ok(Decision::Install((disk, Duty::Reside, plan).into())),
            Err(error) if self.site.is_fenced => Err(error),
            Err(error) => {
                log::warn!("{error}; booting the disk without the hypervisor");
                // If it does not hear, it will find us silent.
                let _ = self
                    .startup
                    .within(memo::PATIENCE, |it| connection::tell(it, &error));
                Ok(Decision::Native(root_disk(&disk)))
            }
        }
    }

    fn deploy(&mut self, brief: &Brief) -> Result<Decision<'a>, BootError> {
        let (startup, functions) = (&mut self.startup, self.site.functions);
        let survey = (brief.state != State::Complete).then(|| Survey::take(self.base.clone()));
        let survey = survey.transpose()?;

        let mut disks = devices::take_disks(functions)?;
        let found = devices::describe(&disks);
        let binding = startup.bind(brief, self.site.mac, &found);
        let binding = binding.map_err(|error| devices::explain(error, functions))?;
        let DiskInfo { model, serial, .. } = &found[binding.disk].info;
        log::info!("the root disk is {model}, serial {serial}");
        let mut disk = devices::pick(&mut disks, binding.disk);
        let Some(survey) = survey else {
            return boot_natively(startup, &disk);
        };
        let memo = binding.memo(startup.service.deployment());
        // An earlier deployment's memo must not vouch for the disk that this one fills.
        if brief.state == State::New {
            memo::forget();
            variables::forget_instance();
        }
        let is_resident = startup.service.is_resident();
        let plan = Plan::make(
            survey,
            self.site,
            &disk,
            binding.bitmap_bytes(),
            is_resident,
        )?;
        let engine = startup.open(binding, &mut *disk.mediator)?;
        if is_resident {
            memo::keep(&memo);
        }
        Ok(Decision::Install(
            (disk, Duty::Stream(engine.into()), plan).into(),
        ))
    }
}

fn boot_natively<'a>(
    startup: &mut Startup<'_, Udp, Tsc>,
    disk: &FoundDisk<'_>,
) -> Result<Decision<'a>, BootError> {
    log::info!("the disk is complete; booting it without the hypervisor");
    console::drain(|line| startup.service.log(line));
    startup.farewell()?;
    Ok(Decision::Native(root_disk(disk)))
}

/// The service has said that the instance is this node's, so a hand-over was cut short.
fn unfence(disk: &mut FoundDisk<'_>) -> Result<(), StartError> {
    let (fence, disk) = (Fence::of(disk.mediator.info()), &mut *disk.mediator);
    if fence.stands(disk)? {
        log::info!("a migration has left the instance on this node; booting it");
        fence.set(disk, false)?;
    }
    Ok(())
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
