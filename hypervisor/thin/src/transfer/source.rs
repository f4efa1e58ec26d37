//! The running instance, as the sender sees it.

use alloc::string::{String, ToString};
use alloc::vec::Vec;

use lostwax_hal::{DmaLog, GuestMemory, GuestPhys, Landing, NotGuestMemory, Part};
use lostwax_mediators::state::Devices;
use lostwax_migrate::Source;

use super::{End, Home, cpus, tracking};
use crate::machine::board::GuestBoard;
use crate::machine::memory::Ram;
use crate::residence::watch::{self, Watcher};
use crate::residence::{Arming, legacy, ticks};
use crate::smp::halt::Halt;
use crate::{firmware, nic};

const STARTING_CPUS: &str = "it may be starting CPUs";

/// What it takes to move more than the disk.
pub struct Cargo {
    pub devices: Devices<GuestBoard>,
    /// Of the variables that were offered.
    pub generation: u64,
}

pub struct Running<'a, 'h, 's> {
    pub home: &'static Home,
    pub arming: &'a mut Arming,
    pub cargo: Option<&'a mut Cargo>,
    pub halt: Option<&'a mut Halt<'h, 's>>,
}

impl<'h, 's> Running<'_, 'h, 's> {
    fn halt(&mut self) -> &mut Halt<'h, 's> {
        self.halt.as_mut().expect("the sender asks only in a halt")
    }
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl Source for End<'_, Running<'_, '_, '_>> {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        Ram.read(address, into)
    }

    fn is_drained(&mut self) -> bool {
        self.disk.is_drained()
    }

    fn arm(&mut self) -> Result<Result<(), &'static str>, String> {
        if self.role.cargo.is_some() && ticks::may_start_cpus() {
            return Ok(Err(STARTING_CPUS));
        }
        if !self.role.arming.arm(self.disk)? {
            return Ok(Err("its disk controller is never at rest"));
        }
        if let Some(cargo) = &mut self.role.cargo {
            tracking::begin(self.role.home);
            // What a mediator stores in the guest's memory is tracked like any write of ours.
            let mut pages = cargo.devices.begin_logging();
            pages.retain(|page| nic::placed_at(page.0).is_none());
            let pages = pages.into_iter();
            if !watch::replace(Watcher::is_nic, pages.map(|page| (page.0, Watcher::Nic))) {
                return Err("a NIC's rings or registers lie where they cannot be watched".into());
            }
        }
        Ok(Ok(()))
    }

    fn harvest(&mut self, log: &mut dyn DmaLog) -> Result<(), String> {
        let Some(cargo) = &mut self.role.cargo else {
            return Ok(());
        };
        if firmware::with(|it| it.variables.generation) != Some(cargo.generation) {
            return Err("the guest has changed a UEFI variable meanwhile; try again".into());
        }
        cargo.devices.collect(log);
        self.disk.log_dma(log);
        tracking::harvest(self.role.home, log);
        Ok(())
    }

    fn is_quiet(&mut self) -> Result<(), &'static str> {
        let Some(cargo) = &mut self.role.cargo else {
            return Ok(());
        };
        let unless = |is_quiet: bool, obstacle| is_quiet.then_some(()).ok_or(obstacle);
        unless(!ticks::may_start_cpus(), STARTING_CPUS)?;
        unless(
            firmware::with(|it| it.calls) == Some(0),
            "it is in a call of the firmware",
        )?;
        unless(
            self.disk.is_quiet(),
            "its disk controller has an interrupt pending",
        )?;
        unless(
            cargo.devices.is_quiet(),
            "a NIC or an interrupt controller is busy",
        )?;
        unless(
            cpus::are_quiet(self.role.halt()),
            "a CPU is handling an interrupt",
        )
    }

    fn save(&mut self, log: &mut dyn DmaLog) -> Result<Vec<Part>, String> {
        let Some(cargo) = &mut self.role.cargo else {
            return Ok(Vec::new());
        };
        let disk = self.disk.save().map_err(text)?;
        let mut parts = legacy::with(|watch| cargo.devices.save(watch, log)).map_err(text)?;
        // After the devices, so that their last interrupts have reached the local APICs.
        let home = self.role.home;
        match cpus::save(self.role.halt(), home) {
            Ok(of_cpus) => parts.extend(of_cpus.into_iter().chain([disk])),
            Err(error) => {
                self.revive(&parts);
                return Err(text(error));
            }
        }
        Ok(parts)
    }

    fn revive(&mut self, parts: &[Part]) {
        if let Some(cargo) = &mut self.role.cargo
            && let Err(error) = legacy::with(|it| cargo.devices.restore(parts, Landing::Home, it))
        {
            log::error!("{error}; the instance goes on, and may need a reboot");
        }
    }
}
