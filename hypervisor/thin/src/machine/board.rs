//! The guest's devices, for the modules that save and restore them.

use core::ops::Range;

use lostwax_hal::Board;
use lostwax_x86::pci::Space;

use super::clock::InstanceClock;
use super::config::PciAddress;
use super::device::{Block, Region};
use super::memory::{AddressSpace, Ram};
use crate::nic::{self, View};
use crate::platform::Platform;

#[derive(Clone, Copy)]
pub struct GuestBoard;

fn region(space: Space, range: Option<Range<u64>>) -> Block {
    let range = range.filter(|range| !range.is_empty()).unwrap_or(0..0);
    // SAFETY: the guest could reach all of it too.
    Block::Region(unsafe { Region::new(space, range) })
}

impl Board for GuestBoard {
    type Registers = Block;
    type Memory = Ram;
    type Clock = InstanceClock;

    fn ports(&self, ports: Range<u16>) -> Block {
        region(Space::Ports, Some(ports.start.into()..ports.end.into()))
    }

    fn mapped(&self, addresses: Range<u64>) -> Block {
        if let Some(card) = nic::placed_at(addresses.start).filter(|it| it.place() == addresses) {
            return Block::Mediated(View::Registers(card));
        }
        let is_guests = AddressSpace::is_free(addresses.clone());
        region(Space::Memory, is_guests.then_some(addresses))
    }

    fn config(&self, function: u16) -> Block {
        let address = PciAddress(function);
        if let Some(card) = nic::of_function(address) {
            return Block::Mediated(View::Config(card));
        }
        let hidden = Platform::try_get().map_or(&[][..], |it| &it.hidden);
        match hidden.iter().any(|it| it.address == address) {
            true => region(Space::Memory, None),
            false => Block::Config(address),
        }
    }

    fn memory(&self) -> Ram {
        Ram
    }

    fn clock(&self) -> InstanceClock {
        InstanceClock
    }
}
