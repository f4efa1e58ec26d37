//! Where the root disk's controller answers, and keeping the traps on it when the guest moves it.

use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_hal::{GuestPhys, HostPhys, PAGE_BYTES, Registers, Width};
use lostwax_mediators::storage::{Busy, Mediator};
use lostwax_x86::pci::{self, Command, Space, Switches, Write};

use crate::exit::ports;
use crate::machine::config::PciAddress;
use crate::machine::device::Region;
use crate::machine::memory::{AddressSpace, pages};
use crate::platform::Platform;
use crate::vcpu::{Permit, Traps};

pub struct Controller {
    pub address: PciAddress,
    /// With their indices.
    pub bars: Vec<(u8, Region)>,
    /// What the mediator watches, in its order. Legacy ports have no index.
    pub windows: Vec<(Option<u8>, Region)>,
    pub switches: Switches,
}

/// The controller's command register.
#[derive(Clone, Copy)]
pub struct Decoding {
    /// As the guest wrote it.
    wanted: Command,
    /// Less the spaces in which a window could not be trapped.
    actual: Command,
}

impl Controller {
    pub fn decoding(&self) -> Decoding {
        let command = pci::command(&self.address);
        Decoding {
            wanted: command,
            actual: command,
        }
    }

    /// Whether an address or a port is trapped for the controller's sake.
    pub fn traps(&self, space: Space, at: u64) -> bool {
        self.regions(space)
            .any(|range| trapped_part(space, range).contains(&at))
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

    pub fn set_traps(&self, traps: &impl Traps, on: bool) {
        for (_, region) in &self.windows {
            set_trap(traps, region, on);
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
        let command = write.byte(pci::COMMAND).map(Command::from_bits_retain);
        let wanted = command.unwrap_or(decoding.wanted);
        let kept = match write.moves_bar() {
            true => decoding.actual - Command::PORTS - Command::MEMORY,
            false => decoding.actual & wanted,
        };
        let silences = self.switches.silences(write);
        mediator.guest_configures(!silences && self.is_usable(kept))?;

        let set = |command: Command| {
            self.address
                .store(pci::COMMAND, Width::Byte, command.bits().into())
        };
        if write.moves_bar() {
            set(kept);
        }
        let value = command.map_or(write.value, |_| {
            write.value & !0xFF | u32::from(kept.bits())
        });
        self.address.store(write.offset, write.width, value);
        if command.is_some() || write.moves_bar() {
            *decoding = Decoding {
                wanted,
                actual: self.follow(wanted),
            };
            set(decoding.actual);
        } else {
            decoding.actual = pci::command(&self.address);
        }
        if silences {
            // It may have lost its settings.
            decoding.wanted = decoding.actual;
        }
        mediator.guest_configures(self.is_usable(decoding.actual))
    }

    fn is_usable(&self, command: Command) -> bool {
        let needed = self.windows.iter().map(|(_, region)| region.space.switch());
        command.contains(needed.chain([Command::BUS_MASTER]).collect())
            && self.switches.is_powered(&self.address)
    }

    /// Moves our regions to where the BARs say, and returns the command that may take effect.
    fn follow(&self, wanted: Command) -> Command {
        let platform = Platform::get();
        let (mut allowed, mut moved) = (wanted, false);
        for bar in pci::bars(&self.address).filter(|bar| wanted.contains(bar.space.switch())) {
            let Some((_, region)) = self.bars.iter().find(|(index, _)| *index == bar.index) else {
                continue;
            };
            if region.range().start == bar.start && bar.start != 0 {
                continue;
            }
            let watched = self
                .windows
                .iter()
                .any(|(index, _)| *index == Some(bar.index));
            let free = is_free(region, bar.start, watched.then_some(&platform.traps));
            self.set_traps(&platform.traps, false);
            // SAFETY: it was checked just now.
            unsafe { region.move_to(free.then_some(bar.start)) };
            self.set_traps(&platform.traps, true);
            moved |= watched && free;
            if watched && !free {
                allowed -= bar.space.switch();
                warn_once(bar.start);
            }
        }
        if moved {
            platform.cpus.flush_tlbs();
        }
        allowed
    }

    fn regions(&self, space: Space) -> impl Iterator<Item = Range<u64>> {
        let regions = self.windows.iter().map(|(_, region)| region);
        regions
            .filter(move |region| region.space == space)
            .map(Region::range)
    }
}

/// Whether a region may lie at `start`, with a trap on it if it is to have one.
fn is_free(region: &Region, start: u64, traps: Option<&impl Traps>) -> bool {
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

fn trapped_part(space: Space, range: Range<u64>) -> Range<u64> {
    match space {
        Space::Memory => pages(range),
        Space::Ports => range,
    }
}

fn set_trap(traps: &impl Traps, region: &Region, on: bool) {
    let range = trapped_part(region.space, region.range());
    let permit = if on {
        Permit::Nothing
    } else {
        Permit::Everything
    };
    match region.space {
        Space::Ports => range.for_each(|port| traps.set_port(port as u16, on)),
        Space::Memory => {
            let pages = range.step_by(PAGE_BYTES);
            pages.for_each(|page| traps.set_page(GuestPhys(page), HostPhys(page), permit));
        }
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
