//! State modules for the devices that every PC has.

pub mod apic;
mod configuration;
mod hpet;
mod io_apic;
mod keyboard;
mod messages;
mod pic;
mod pit;
mod power;
mod rtc;
mod serial;
mod watch;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;

use lostwax_hal::{Board, Registers, Width};

use crate::state::{Chipset, Module};
pub(crate) use configuration::Configuration;
pub use watch::LegacyWatch;

/// The interrupt controllers come first.
pub(crate) fn modules<B: Board>(board: &B, chipset: &Chipset) -> Vec<Box<dyn Module>> {
    let ports = || Ports(board.clone());
    let mut modules: Vec<Box<dyn Module>> = vec![Box::new(pic::Pics(ports()))];
    for &address in &chipset.io_apics {
        modules.push(Box::new(io_apic::IoApic::new(board, address)));
    }
    modules.push(Box::new(pit::Pit(ports())));
    modules.push(Box::new(rtc::Rtc(ports())));
    if let Some(address) = chipset.hpet {
        modules.push(Box::new(hpet::Hpet::new(board, address)));
    }
    modules.push(Box::new(power::Power::new(ports(), chipset)));
    modules.push(Box::new(serial::Serial(ports())));
    modules.push(Box::new(keyboard::Keyboard(ports())));
    modules
}

/// Single ports, by number.
struct Ports<B>(B);

impl<B: Board> Ports<B> {
    fn load(&self, port: u16, width: Width) -> u32 {
        self.at(port, width).load(0, width)
    }

    fn store(&self, port: u16, width: Width, value: u32) {
        self.at(port, width).store(0, width, value);
    }

    fn read(&self, port: u16) -> u8 {
        self.load(port, Width::Byte) as u8
    }

    fn write(&self, port: u16, value: u8) {
        self.store(port, Width::Byte, value.into());
    }

    fn clock(&self) -> B::Clock {
        self.0.clock()
    }

    fn at(&self, port: u16, width: Width) -> B::Registers {
        self.0.ports(port..port.saturating_add(width as u16))
    }
}
