//! Where the root disk's controller answers, and keeping the traps on it when the guest moves it.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_hal::{GuestPhys, HostPhys, PAGE_BYTES, Registers, Width};
use lostwax_mediators::storage::{Busy, Mediator};
use lostwax_x86::pci::{self, Command, Space, Switch, Switches, Write};

use crate::exit::ports;
use crate::machine::config::PciAddress;
use crate::machine::device::Region;
use crate::machine::memory::{AddressSpace, pages};
use crate::platform::Platform;
use crate::traps::{Permit, Traps};

pub struct Controller {
    pub address: PciAddress,
    /// With their indices.
    pub bars: Vec<(u8, Region)>,
    /// What the mediator watches, in its order. Legacy ports have no index.
    pub windows: Vec<(Option<u8>, Region)>,
    pub switches: Switches,
}

/// The controller's command register, and its power state.
#[derive(Clone, Copy)]
pub struct Decoding {
    /// As the guest wrote it.
    wanted: Command,
    /// Less the spaces in which a window could not be trapped.
    actual: Command,
    powered: bool,
}

impl Controller {
    pub fn decoding(&self) -> Decoding {
        let command = pci::command(&self.address);
        Decoding {
            wanted: command,
            actual: command,
            powered: true,
        }
    }

    /// Whether any of these addresses or ports is trapped for the controller's sake.
    pub fn traps(&self, space: Space, range: Range<u64>) -> bool {
        let regions = self.windows.iter().map(|(_, region)| region);
        let mut trapped = regions
            .filter(|region| region.space == space)
            .map(trapped_part);
        trapped.any(|ours| ours.start < range.end && range.start < ours.end)
    }

    /// The window that answers there, and the offset in it.
    pub fn locate(&self, decoding: Decoding, space: Space, at: u64) -> Option<(usize, usize)> {
        // Some chipsets answer at the legacy ports whatever the command says.
        let answers = |bar: &Option<u8>| bar.is_none() || decoding.actual.contains(space.switch());
        let mut windows = self.windows.iter().enumerate();
        windows.find_map(|(index, (bar, region))| {
            let range = region.range();
            let found = region.space == space && range.contains(&at) && answers(bar);
            found.then(|| (index, (at - range.start) as usize))
        })
    }

    pub fn set_traps(&self, traps: &Traps, on: bool) {
        for (_, region) in &self.windows {
            units(region).for_each(|at| set_trap(traps, region.space, at, on));
        }
    }

    /// Carries out a guest's write to the controller's configuration.
    ///
    /// The controller never answers where it is not trapped: it stays off until the traps are there.
    pub fn configure(
        &self,
        write: Write,
        decoding: &mut Decoding,
        mediator: &mut dyn Mediator,
    ) -> Result<(), Busy> {
        let switch = self.switches.thrown_by(write);
        let command = write.byte(pci::COMMAND).map(Command::from_bits_retain);
        let wanted = match switch {
            Some(Switch::Reset) => Command::empty(),
            _ => command.unwrap_or(decoding.wanted),
        };
        let actual = match write.moves_bar() {
            true => decoding.actual - Command::PORTS - Command::MEMORY,
            false => decoding.actual & wanted,
        };
        let powered = decoding.powered && switch != Some(Switch::Power(false));
        let meanwhile = Decoding {
            wanted,
            actual,
            powered,
        };
        mediator.guest_configures(self.is_usable(meanwhile))?;

        if actual != decoding.actual {
            self.set_command(actual);
        }
        *decoding = meanwhile;
        let value = command.map_or(write.value, |_| {
            write.value & !0xFF | u32::from(actual.bits())
        });
        self.address.store(write.offset, write.width, value);
        if command.is_some() || write.moves_bar() {
            decoding.actual = self.follow(wanted);
            self.set_command(decoding.actual);
        }
        decoding.powered |= switch == Some(Switch::Power(true));
        match self.is_usable(*decoding) == self.is_usable(meanwhile) {
            true => Ok(()),
            false => mediator.guest_configures(self.is_usable(*decoding)),
        }
    }

    /// Whether the function forgets its state with this write.
    pub fn is_silenced_by(&self, write: Write) -> bool {
        matches!(
            self.switches.thrown_by(write),
            Some(Switch::Reset | Switch::Power(false))
        )
    }

    /// Follows the BARs of a controller that has no traps. Yields `None` unless it could be mediated.
    pub fn relocate(&self) -> Option<Decoding> {
        let (decoding, traps) = (self.decoding(), &Platform::get().traps);
        for bar in
            pci::bars(&self.address).filter(|bar| decoding.actual.contains(bar.space.switch()))
        {
            if let Some((_, region)) = self.bars.iter().find(|(index, _)| *index == bar.index)
                && region.range().start != bar.start
            {
                let free = is_free(region, bar.start, Some(traps));
                // SAFETY: it was checked just now.
                unsafe { region.move_to(free.then_some(bar.start)) };
            }
        }
        let is_somewhere = self.windows.iter().all(|(_, it)| !it.range().is_empty());
        (is_somewhere && self.is_usable(decoding)).then_some(decoding)
    }

    fn set_command(&self, command: Command) {
        self.address
            .store(pci::COMMAND, Width::Byte, command.bits().into());
    }

    pub fn is_usable(&self, decoding: Decoding) -> bool {
        let needed = self.windows.iter().map(|(_, region)| region.space.switch());
        decoding.powered
            && decoding
                .actual
                .contains(needed.chain([Command::BUS_MASTER]).collect())
    }

    /// Moves our regions to where the BARs say, and returns the command that may take effect.
    fn follow(&self, wanted: Command) -> Command {
        let mut allowed = wanted;
        for bar in pci::bars(&self.address).filter(|bar| wanted.contains(bar.space.switch())) {
            let Some((_, region)) = self.bars.iter().find(|(index, _)| *index == bar.index) else {
                continue;
            };
            let watched = self
                .windows
                .iter()
                .any(|(index, _)| *index == Some(bar.index));
            if region.range().start != bar.start {
                self.move_region(region, bar.start, watched);
            }
            if watched && region.range().is_empty() {
                allowed -= bar.space.switch();
                warn_once(bar.start);
            }
        }
        allowed
    }

    /// A region that may not lie there ends up nowhere.
    fn move_region(&self, region: &Region, start: u64, watched: bool) {
        let Platform { traps, cpus, .. } = Platform::get();
        let before = units(region);
        let free = is_free(region, start, watched.then_some(traps));
        // SAFETY: it was checked just now.
        unsafe { region.move_to(free.then_some(start)) };
        if watched {
            self.set_traps(traps, true);
            let vacated = before.filter(|&at| !self.traps(region.space, at..at + 1));
            vacated.for_each(|at| set_trap(traps, region.space, at, false));
            cpus.flush_tlbs();
        }
    }
}

/// Whether a region may lie at `start`, with a trap on it if it is to have one.
fn is_free(region: &Region, start: u64, traps: Option<&Traps>) -> bool {
    let Some(end) = start.checked_add(region.bytes).filter(|_| start != 0) else {
        return false;
    };
    match region.space {
        Space::Ports => ports::are_free(start..end),
        Space::Memory => {
            AddressSpace::is_free(start..end)
                && traps.is_none_or(|traps| traps.has_room(pages(start..end)))
        }
    }
}

fn trapped_part(region: &Region) -> Range<u64> {
    match region.space {
        Space::Memory => pages(region.range()),
        Space::Ports => region.range(),
    }
}

/// A region's pages or ports, as they are now.
fn units(region: &Region) -> impl Iterator<Item = u64> + use<> {
    trapped_part(region).step_by(if region.space == Space::Memory {
        PAGE_BYTES
    } else {
        1
    })
}

fn set_trap(traps: &Traps, space: Space, at: u64, on: bool) {
    let permit = if on {
        Permit::Nothing
    } else {
        Permit::Everything
    };
    match space {
        Space::Ports => traps.set_port(at as u16, on),
        Space::Memory => traps.set_page(GuestPhys(at), HostPhys(at), permit),
    }
}

fn warn_once(start: u64) {
    static TOLD: AtomicBool = AtomicBool::new(false);
    if start != 0 && !TOLD.swap(true, Relaxed) {
        log::warn!(
            "the guest has put the disk controller at {start:#x}, where it cannot be mediated; it \
             stays off until it is moved"
        );
    }
}
