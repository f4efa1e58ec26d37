//! Starting an instance that has been handed over to this machine.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Clock, Landing, Part};
use lostwax_mediators::state::Devices;
use lostwax_mediators::storage::Mediator;
use lostwax_wire::{Progress, Step};
use lostwax_x86::ipi::ApicId;

use super::cpus;
use crate::machine::board::GuestBoard;
use crate::machine::clock::Tsc;
use crate::residence::{Arming, legacy};
use crate::smp::halt::Halt;

pub struct Arrival {
    pub parts: Vec<Part>,
    pub landing: Landing,
    pub devices: Devices<GuestBoard>,
    /// Those that have a guest.
    pub cpus: Vec<ApicId>,
    pub progress: Progress,
    /// When the hand-over was granted.
    pub since: Duration,
}

impl Arrival {
    /// Puts the CPUs and the devices in their state, and returns the final account.
    pub fn land(
        &mut self,
        halt: &mut Halt,
        disk: &mut dyn Mediator,
        arming: &mut Arming,
    ) -> Result<Progress, String> {
        let (parts, text) = (
            &self.parts,
            |error: lostwax_mediators::state::StateError| error.to_string(),
        );
        if !halt.welcome(&self.cpus) {
            return Err("a CPU does not start".into());
        }
        cpus::restore(halt, parts).map_err(text)?;
        legacy::with(|watch| self.devices.restore(parts, self.landing, watch)).map_err(text)?;
        legacy::shift_timer(self.devices.pm_timer_offset());
        arming.take_over()?;
        disk.os_started();
        let part = cpus::find(parts, &disk.part().0).map_err(text)?;
        disk.restore(part).map_err(text)?;
        let spent = Tsc.now().saturating_sub(self.since).as_millis() as u32;
        Ok(Progress {
            step: Step::Resumed,
            paused_ms: self.progress.paused_ms.saturating_add(spent),
            ..self.progress
        })
    }
}
