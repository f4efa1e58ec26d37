//! PCI configuration space: the NIC is not in it, and the disk controller stays where it is.

use core::ops::Range;

use lostwax_mediators::storage::Busy;
use lostwax_x86::decode::{Operand, mask};
use lostwax_x86::state::GuestState;
use x86_64::instructions::port::Port;

use super::Setback;
use crate::platform::{PciAddress, Platform};
use crate::runtime;

const ADDRESS_PORT: u16 = 0xCF8;
pub const DATA_PORTS: [u16; 4] = [0xCFC, 0xCFD, 0xCFE, 0xCFF];

const ADDRESS_ENABLE: u32 = 1 << 31;

const COMMAND: usize = 0x04;
const MEMORY_AND_BUS_MASTER: u32 = 0b110;

const FIRST_BAR: usize = 0x10;
/// The bits of a base address register that are ones when software asks for its size.
const SIZE_QUERY: u32 = 0xFFFF_F000;

/// The guest's settings that decide whether the disk controller can be used.
#[derive(Clone, Copy)]
pub struct Decoding {
    enabled: bool,
    in_place: bool,
}

impl Decoding {
    pub const USABLE: Self = Self {
        enabled: true,
        in_place: true,
    };
}

pub fn port_access(
    state: &mut GuestState,
    port: u16,
    width: u8,
    write: bool,
) -> Result<(), Setback> {
    let platform = Platform::get();
    let accumulator = Operand::accumulator(width);
    let value = accumulator.get(state) as u32;
    // A guest keeps its CPUs from using these ports at once, so the address is still its own.
    let address = input(ADDRESS_PORT, 4);
    let function = (address & ADDRESS_ENABLE != 0).then_some(PciAddress((address >> 8) as u16));
    let hidden = function == Some(platform.nic);
    match write {
        false if hidden => accumulator.set(state, u64::MAX),
        false => accumulator.set(state, input(port, width).into()),
        true if hidden => {}
        true if function == Some(platform.controller.address) => {
            // AMD's chipsets take the upper bits of an extended register from bits 24 to 27.
            let register = address & 0xFC | address >> 16 & 0xF00;
            let offset = register as usize + usize::from(port % 4);
            configure_disk(offset, width, value, |value| output(port, width, value))?;
        }
        true => output(port, width, value),
    }
    Ok(())
}

/// Carries out a guest's write to the disk controller's configuration, by way of `write`.
///
/// The trap on the controller's registers cannot follow them, so they may be sized and not moved.
pub fn configure_disk(
    offset: usize,
    width: u8,
    value: u32,
    write: impl Fn(u32),
) -> Result<(), Setback> {
    let controller = &Platform::get().controller;
    let bar = FIRST_BAR + 4 * usize::from(controller.bar);
    let home = controller.registers.start as u32;
    let mediated = runtime::with(|runtime| {
        let (mut decoding, mut value) = (runtime.decoding, value);
        if offset == COMMAND {
            decoding.enabled = value & MEMORY_AND_BUS_MASTER == MEMORY_AND_BUS_MASTER;
        } else if word(bar).contains(&offset) {
            decoding.in_place = width != 4 || value & SIZE_QUERY != SIZE_QUERY;
            if decoding.in_place {
                value = home >> (8 * (offset - bar)) & mask(width) as u32;
            }
        }
        let usable = decoding.enabled && decoding.in_place;
        runtime.mediator.guest_configures(usable)?;
        runtime.decoding = decoding;
        write(value);
        Ok(())
    });
    match mediated {
        Some(result) => result.map_err(|Busy| Setback::Retry),
        None => {
            write(value);
            Ok(())
        }
    }
}

fn word(offset: usize) -> Range<usize> {
    offset..offset + 4
}

fn input(port: u16, width: u8) -> u32 {
    // SAFETY: reading configuration space touches no memory.
    unsafe {
        match width {
            1 => Port::<u8>::new(port).read().into(),
            2 => Port::<u16>::new(port).read().into(),
            _ => Port::new(port).read(),
        }
    }
}

fn output(port: u16, width: u8, value: u32) {
    // SAFETY: it is the guest's own write, to a device of its own.
    unsafe {
        match width {
            1 => Port::new(port).write(value as u8),
            2 => Port::new(port).write(value as u16),
            _ => Port::new(port).write(value),
        }
    }
}
