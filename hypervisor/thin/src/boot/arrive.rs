//! A boot for taking in an instance: from another node, or from a checkpoint.
//!
//! The machines are compared first, with nothing written. Then the firmware's boot services end,
//! as they did for the instance's OS, and all memory but the lodging is the instance's.

use alloc::string::ToString;
use alloc::vec::Vec;
use core::mem;
use core::ops::Range;

use lostwax_hal::{Registers, Width};
use lostwax_mediators::state::Devices;
use lostwax_migrate::{Failure, Fence, Instance, LinkError, Receiver, Variables, check_disks};
use lostwax_wire::{Errand, Memo, Stage};
use lostwax_x86::pci::COMMAND;
use uefi::boot;
use x86_64::instructions::interrupts;

use super::devices::{self, FoundDisk};
use super::error::BootError;
use super::install::{establish, leave_firmware};
use super::site::Site;
use super::survey::Survey;
use super::{guarding, hiding, home, memo, nics, services, variables};
use crate::crash::Lifeline;
use crate::firmware::gate::Gate;
use crate::firmware::{self, Services};
use crate::guard;
use crate::machine::board::GuestBoard;
use crate::machine::{console, host};
use crate::residence::{Alarm, Belongings};
use crate::transfer::{self, End, Home, Lodger, Reception};

/// A machine that is ready to be compared.
pub struct Host<'a> {
    site: Site<'a>,
    survey: Survey,
    disks: Vec<FoundDisk<'a>>,
}

/// One that has been found alike, and has the instance's variables.
struct Fitted {
    instance: Instance,
    home: Home,
    services: Services,
    /// The firmware's own memory.
    runtime: Vec<Range<u64>>,
}

impl<'a> Host<'a> {
    pub fn survey(site: Site<'a>, base: Range<u64>) -> Result<Self, BootError> {
        let mut survey = Survey::take(base)?;
        survey.nic_bytes = nics::heap_bytes(site);
        let mut disks = devices::take_disks(site.functions)?;
        if disks.iter().any(|disk| !site.is_unwanted(disk.function)) {
            disks.retain(|disk| !site.is_unwanted(disk.function));
        }
        Ok(Self {
            site,
            survey,
            disks,
        })
    }

    pub fn receive(mut self, errand: &Errand, mut service: Lifeline) -> ! {
        log::info!(
            "waiting for the instance of the transfer {}",
            errand.transfer
        );
        let mut receiver = Receiver::new(errand);
        transfer::open(&mut service, errand.role);
        match self.fit(errand, &mut receiver, &mut service) {
            Ok(Some(fitted)) => self.move_in(fitted, errand, receiver, service),
            Ok(None) => {
                log::info!("the instance could move here");
                receiver.approve(&mut self.end(errand, &mut service));
            }
            Err(failure) => {
                log::error!("{failure}");
                receiver.give_up(&mut self.end(errand, &mut service), &failure);
            }
        }
        host::halt()
    }

    fn end<'e>(&'e mut self, errand: &Errand, service: &'e mut Lifeline) -> End<'e, Lodger<'e>> {
        End {
            service,
            disk: &mut *self.disks[0].mediator,
            role: Lodger::in_the_hall(errand.role),
        }
    }

    /// Yields `None` for a dry run.
    fn fit(
        &mut self,
        errand: &Errand,
        receiver: &mut Receiver,
        service: &mut Lifeline,
    ) -> Result<Option<Fitted>, Failure> {
        let text = |error: BootError| Failure::Refused(error.to_string());
        guarding::check(&self.survey.machine, self.site, self.disks[0].function).map_err(text)?;
        nics::check(self.site).map_err(text)?;
        let mut home =
            home::describe(&self.survey.machine, self.site, &self.disks[0]).map_err(text)?;
        let (mut services, memory) = services::prepare(Variables::default()).map_err(text)?;
        (home.lodging, home.ram) = (self.survey.least_lodging(memory.end()), memory.ram);
        let devices = Devices::destination(GuestBoard, &home.chipset, &home.fates(&errand.ignore));
        let here = home.instance(&services, &devices, &*self.disks[0].mediator)?;

        let nonce = || transfer::nonce().expect("the survey has found RDRAND working");
        let offer = receiver.greet(&mut self.end(errand, service), nonce)?;
        let instance = offer.instance.ok_or(LinkError::Nonsense)?;
        instance.check(&here)?;
        let disks: Vec<_> = self.disks.iter().map(|it| it.identity.clone()).collect();
        check_disks(&offer.disk, &disks)?;
        self.survey
            .lodge(instance.lodging.end, instance.trampoline)
            .map_err(text)?;
        if errand.dry_run {
            return Ok(None);
        }

        nics::fence(&self.survey.machine, self.site).map_err(text)?;

        // As at a deployment's start: the memo must not vouch for the last tenant's tables.
        memo::forget();
        let disk = &mut *self.disks[0].mediator;
        Fence::of(disk.info()).clear_ground(disk)?;
        memo::keep(&Memo {
            deployment: service.deployment(),
            disk: home.disk.clone(),
            plan: None,
        });
        services.variables = variables::store(&instance.variables).map_err(text)?;
        (home.ram, home.lodging) = (instance.ram.clone(), instance.lodging.clone());
        home.trampoline = instance.trampoline;
        let runtime = memory.runtime;
        Ok(Some(Fitted {
            instance,
            home,
            services,
            runtime,
        }))
    }

    fn move_in(
        mut self,
        fitted: Fitted,
        errand: &Errand,
        receiver: Receiver,
        mut service: Lifeline,
    ) -> ! {
        let Fitted {
            instance,
            home,
            mut services,
            mut runtime,
        } = fitted;
        let (site, disk) = (self.site, self.disks.swap_remove(0));
        hiding::switch_off(site.unwanted(disk.function));
        let gate = Gate(services.firmware.gate);
        let functions = services.functions.expect("they are this firmware's");
        gate.aim(functions);
        services::divert(gate);
        end_boot_services(site, &disk);

        let is_alike = services.firmware.build == instance.firmware.build
            // SAFETY: the boot services have ended, and this is our last call.
            && unsafe { services::adopt_map(&functions, &instance.firmware.mappings) };
        (services.firmware, services.has_os) = (instance.firmware.clone(), true);
        if !is_alike {
            log::warn!(
                "this firmware is not the one that booted the instance, whose calls of it will be unsupported until its next boot"
            );
            (services.firmware.build, services.functions) = (Vec::new(), None);
            runtime.clear();
        }
        firmware::install(services);

        let devices = Devices::destination(GuestBoard, &home.chipset, &home.fates(&errand.ignore));
        let alarm = Alarm::set_up(site.nic, site.nic.id);
        let status = establish(&self.survey, site, &disk, Some(home), Stage::Os);
        guard::report(&mut service);
        let reception = Reception {
            transfer: errand.transfer,
            role: errand.role,
            receiver,
            instance,
            binding: (site.mac, disk.identity),
            kept: runtime,
            devices,
            belongings: Belongings {
                service,
                alarm,
                disk: disk.mediator,
            },
            status,
        };
        leave_firmware(|cpu| reception.run(cpu))
    }
}

fn end_boot_services(site: Site, disk: &FoundDisk) {
    // Some firmware takes bus mastering from every device at that moment.
    let bridges = site
        .functions
        .iter()
        .filter(|function| function.is_bridge());
    let ours = bridges
        .chain([site.nic, disk.function])
        .chain(site.fenced_nics())
        .map(|function| function.address);
    let commands: Vec<_> = ours.map(|at| (at, at.load(COMMAND, Width::Word))).collect();
    console::set_screen(None);
    // SAFETY: this boot never returns, so nothing of the firmware's is used or dropped again.
    mem::forget(unsafe { boot::exit_boot_services(None) });
    interrupts::disable();
    for (function, command) in commands {
        function.store(COMMAND, Width::Word, command);
    }
}
