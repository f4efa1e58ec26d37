//! Check mode: whether Lostwax could deploy to this machine. It writes to no disk and sends nothing.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt::Write;

use lostwax_hal::DiskInfo;
use lostwax_mediators::{net, storage};

use super::devices;
use super::pci::Function;
use super::requirements::{self, Description};
use crate::vcpu::Requirement;

pub fn run(functions: &[Function]) {
    let machine = Description::read();
    let judge = |kind, Requirement { name, met }| report(kind, name, met.map_err(String::from));
    let cpu = requirements::of_cpu(machine.as_ref())
        .into_iter()
        .map(|one| judge("cpu", one));
    let iommus = machine.iter().flat_map(|machine| &machine.iommus);
    let iommus = iommus.map(|&iommu| judge("iommu", requirements::of_iommu(iommu)));
    let platform: Vec<bool> = cpu.chain(iommus).collect();

    let controllers = functions.iter().filter(|function| function.id.is_storage());
    let disks = controllers.filter(|function| controller(function)).count();
    let nics = functions.iter().filter(|function| function.id.is_network());
    let nics = nics.filter(|function| nic(function)).count();
    if disks == 0 {
        report(
            "disk",
            "any",
            Err(format!("Lostwax mediates {}", storage::SUPPORTED)),
        );
    }
    if nics == 0 {
        report(
            "nic",
            "any",
            Err(format!("Lostwax drives {}", net::SUPPORTED)),
        );
    }
    match !platform.contains(&false) && disks > 0 && nics > 0 {
        true => say("this machine is supported"),
        false => say("this machine is not supported"),
    }
}

/// Says whether it has a disk that could be deployed to.
fn controller(function: &Function) -> bool {
    let name = format!("{} at {}", function.id, function.address);
    let disks = match devices::probe(function) {
        Ok(Some(disks)) => disks,
        Ok(None) => return report("controller", &name, Err("no mediator knows it".into())),
        Err(error) => return report("controller", &name, Err(error.to_string())),
    };
    report("controller", &name, Ok(()));
    for disk in &disks {
        let disk = match disk {
            Ok(disk) => disk,
            Err(why) => {
                report(
                    "disk",
                    &format!("at {}", function.address),
                    Err(why.clone()),
                );
                continue;
            }
        };
        let DiskInfo {
            model,
            serial,
            bytes,
            sector_bytes,
            ..
        } = disk.info();
        let name = format!(
            "{model} (serial {serial}, {} MiB, {sector_bytes}-byte sectors) at {}",
            bytes >> 20,
            function.address
        );
        report("disk", &name, Ok(()));
    }
    disks.iter().any(Result::is_ok)
}

fn nic(function: &Function) -> bool {
    let name = format!("{} at {}", function.id, function.address);
    match devices::identify_nic(function) {
        Ok(Some((driver, mac))) => {
            let (kind, mtu) = (driver.name, driver.max_mtu);
            report(
                "nic",
                &format!("{name} ({kind}, {mac}, MTU up to {mtu})"),
                Ok(()),
            )
        }
        Ok(None) => report("nic", &name, Err("no driver knows it".into())),
        Err(error) => report("nic", &name, Err(error.to_string())),
    }
}

fn report(kind: &str, name: &str, verdict: Result<(), String>) -> bool {
    match &verdict {
        Ok(()) => say(&format!("{kind} {name}: supported")),
        Err(why) => say(&format!("{kind} {name}: not supported ({why})")),
    }
    verdict.is_ok()
}

/// The serial port may not be the console that the operator watches.
fn say(line: &str) {
    uefi::system::with_stdout(|screen| {
        let _ = writeln!(screen, "{line}");
    });
    log::info!("check: {line}");
}
