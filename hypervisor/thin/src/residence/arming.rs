//! Whether the root disk's mediator sleeps, with a page or two watched, or has its traps.

use alloc::string::{String, ToString};

use lostwax_mediators::storage::{Mediator, Watched};
use lostwax_x86::paging::PAGE;
use lostwax_x86::pci::Write;

use super::watch::{self, Watcher};
use crate::controller::Decoding;
use crate::platform::Platform;

const UNUSABLE: &str = "the disk controller is off, or lies where it cannot be mediated";

pub struct Arming {
    /// `None` while it sleeps.
    decoding: Option<Decoding>,
    /// What the mediator has last been told of the controller.
    was_usable: bool,
}

impl Arming {
    /// Takes over from the boot, or from the copy.
    pub fn asleep(mediator: &mut dyn Mediator, decoding: Decoding) -> Self {
        let mut arming = Self {
            decoding: Some(decoding),
            was_usable: true,
        };
        arming.disarm(mediator);
        arming
    }

    pub fn is_armed(&self) -> bool {
        self.decoding.is_some()
    }

    pub fn decoding(&mut self) -> Option<&mut Decoding> {
        self.decoding.as_mut()
    }

    /// Needs a halt. Says whether this was a moment for it.
    pub fn arm(&mut self, mediator: &mut dyn Mediator) -> Result<bool, String> {
        let decoding = Platform::get().controller.relocate().ok_or(UNUSABLE)?;
        if !self.was_usable {
            self.was_usable = mediator.guest_configures(true).is_ok();
        }
        if !self.was_usable || !mediator.can_rearm() {
            return Ok(false);
        }
        mediator.rearm().map_err(|error| error.to_string())?;
        self.set_traps(decoding);
        Ok(true)
    }

    /// Needs a halt. The mediator is about to be restored, and its configuration has been.
    pub fn take_over(&mut self) -> Result<(), String> {
        self.set_traps(Platform::get().controller.relocate().ok_or(UNUSABLE)?);
        Ok(())
    }

    /// The mediator must be transparent.
    pub fn disarm(&mut self, mediator: &mut dyn Mediator) {
        let Platform {
            controller, traps, ..
        } = Platform::get();
        if let Some(decoding) = self.decoding.take() {
            self.was_usable = controller.is_usable(decoding);
            controller.set_traps(traps, false);
            self.update_watch(mediator);
        }
    }

    /// The guest has written to the configuration of a controller whose mediator sleeps.
    pub fn configured(&mut self, mediator: &mut dyn Mediator, write: Write) {
        let controller = &Platform::get().controller;
        if controller.is_silenced_by(write) {
            mediator.lose_watch();
        }
        controller.relocate();
        self.update_watch(mediator);
    }

    /// Has the pages watched that the mediator wants now.
    pub fn update_watch(&self, mediator: &mut dyn Mediator) {
        let registers = Platform::get().controller.windows[0].1.range();
        let place = |watched| match watched {
            Watched::Registers if registers.is_empty() => None,
            Watched::Registers => Some((registers.start / PAGE * PAGE, Watcher::Disk(watched))),
            Watched::Memory(page) => Some((page.0, Watcher::Disk(watched))),
        };
        let apply = |mediator: &dyn Mediator| {
            watch::replace(
                Watcher::is_disk,
                mediator.watched().into_iter().filter_map(place),
            )
        };
        if !self.is_armed() && !apply(mediator) {
            mediator.lose_watch();
            apply(mediator);
        }
    }

    fn set_traps(&mut self, decoding: Decoding) {
        let Platform {
            controller,
            traps,
            cpus,
            ..
        } = Platform::get();
        watch::replace(Watcher::is_disk, []);
        controller.set_traps(traps, true);
        cpus.spoil_tlbs();
        self.decoding = Some(decoding);
    }
}
