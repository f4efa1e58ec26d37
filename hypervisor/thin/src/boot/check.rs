//! Check mode: whether Lostwax could deploy to this machine. It writes to no disk.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Write;

use lostwax_hal::DiskInfo;
use lostwax_mediators::{net, storage};
use lostwax_stream::Startup;
use lostwax_wire::{BootConfig, Finding};

use super::pci::Function;
use super::requirements::{self, Description};
use super::{connection, devices};
use crate::crash::Lifeline;
use crate::machine::clock::Tsc;
use crate::machine::host;
use crate::vcpu::{Requirement, Vcpu};
use crate::vendor::Vendor;

type Verdict = Result<(), String>;

/// Each finding is shown as it is made.
#[derive(Default)]
struct Report(Vec<Finding>);

/// With a `config`, the report also goes to the image service.
pub fn run(functions: &[Function], config: Option<BootConfig>) -> ! {
    let mut report = Report::default();
    report.platform();
    let controllers = functions.iter().filter(|function| function.id.is_storage());
    if controllers.filter(|it| report.controller(it)).count() == 0 {
        let why = format!(
            "no disk can be used; Lostwax mediates {}",
            storage::SUPPORTED
        );
        report.need("disk", "any", Err(why));
    }
    let nics = functions.iter().filter(|function| function.id.is_network());
    if nics.filter(|it| report.nic(it)).count() == 0 && config.is_none() {
        report.need(
            "nic",
            "any",
            Err(format!("Lostwax drives {}", net::SUPPORTED)),
        );
    }
    let service = config.and_then(|config| report.management_nic(&config, functions));
    match report.0.iter().any(Finding::is_fatal) {
        false => say("this machine is supported"),
        true => say("this machine is not supported"),
    }
    if let Some(mut service) = service {
        let (service, clock) = (&mut *service, &Tsc);
        match (Startup { service, clock }).hand_in(report.0) {
            Ok(()) => say("the image service has the report"),
            Err(error) => log::error!("{error}"),
        }
    }
    host::halt()
}

impl Report {
    fn platform(&mut self) {
        let machine = Description::read();
        let cpu = requirements::of_cpu(machine.as_ref()).into_iter();
        let iommus = machine.iter().flat_map(|machine| &machine.iommus);
        let iommus = iommus.map(|&iommu| ("iommu", requirements::of_iommu(iommu)));
        for (kind, Requirement { name, met }) in cpu.map(|one| ("cpu", one)).chain(iommus) {
            self.need(kind, name, met.map_err(String::from));
        }
    }

    /// Says whether it has a disk that could be deployed to.
    fn controller(&mut self, function: &Function) -> bool {
        let (name, at) = (
            format!("{} at {}", function.id, function.address),
            function.address,
        );
        let disks = match devices::probe(function) {
            Ok(Some(disks)) => disks,
            Ok(None) => return self.note("controller", &name, Err("no mediator knows it".into())),
            Err(error) => return self.note("controller", &name, Err(error.to_string())),
        };
        self.note("controller", &name, Ok(()));
        for disk in &disks {
            match disk {
                Ok(disk) => self.note("disk", &format!("{} at {at}", name_of(disk.info())), Ok(())),
                Err(why) => self.note("disk", &format!("at {at}"), Err(why.clone())),
            };
        }
        disks.iter().any(Result::is_ok)
    }

    fn nic(&mut self, function: &Function) -> bool {
        let name = format!("{} at {}", function.id, function.address);
        match devices::identify_nic(function) {
            Ok(Some((driver, mac))) => {
                let (kind, mtu) = (driver.name, driver.max_mtu);
                self.note(
                    "nic",
                    &format!("{name} ({kind}, {mac}, MTU up to {mtu})"),
                    Ok(()),
                )
            }
            Ok(None) => self.note("nic", &name, Err("no driver knows it".into())),
            Err(error) => self.note("nic", &name, Err(error.to_string())),
        }
    }

    /// Returns a way to the image service, be it through the firmware's driver.
    fn management_nic(&mut self, config: &BootConfig, functions: &[Function]) -> Option<Lifeline> {
        let name = config.mac.to_string();
        match connection::open(config, functions) {
            Ok((service, nic)) => {
                self.need("management", &name, Ok(()));
                let alarm = net::alarm_for::<Function>(nic.id).map(drop);
                let alarm = alarm.or(Vendor::has_timer().then_some(()));
                let why = || format!("only the {} wakes a resident hypervisor", net::WITH_ALARM);
                self.note("alarm", &name, alarm.ok_or_else(why));
                Some(service)
            }
            Err(error) => {
                self.need("management", &name, Err(error.to_string()));
                connection::open_through_firmware(config, functions)
            }
        }
    }

    /// Of a part without which no deployment works.
    fn need(&mut self, kind: &str, name: &str, verdict: Verdict) {
        self.add(kind, name, verdict, true);
    }

    /// Of a part that may be one of several. Says whether it is supported.
    fn note(&mut self, kind: &str, name: &str, verdict: Verdict) -> bool {
        let is_supported = verdict.is_ok();
        self.add(kind, name, verdict, false);
        is_supported
    }

    fn add(&mut self, kind: &str, name: &str, verdict: Verdict, needed: bool) {
        match &verdict {
            Ok(()) => say(&format!("{kind} {name}: supported")),
            Err(why) => say(&format!("{kind} {name}: not supported ({why})")),
        }
        self.0.push(Finding {
            kind: kind.into(),
            name: name.into(),
            problem: verdict.err(),
            needed,
        });
    }
}

fn name_of(disk: &DiskInfo) -> String {
    let DiskInfo {
        model,
        serial,
        bytes,
        sector_bytes,
        ..
    } = disk;
    let mib = bytes >> 20;
    format!("{model} (serial {serial}, {mib} MiB, {sector_bytes}-byte sectors)")
}

/// The serial port may not be the console that the operator watches.
fn say(line: &str) {
    uefi::system::with_stdout(|screen| {
        let _ = writeln!(screen, "{line}");
    });
    log::info!("check: {line}");
}
