//! A PCI IDE controller that does its work only when it is stepped.

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;

use lostwax_hal::{Registers, Width, Window};
use lostwax_mediators::PciId;
use lostwax_mediators::storage::{self, Mediator};

use super::channel::Channel;
use super::regs::*;
use crate::ata::Drive;
use crate::clock::FakeClock;
use crate::function::Function;
use crate::ram::Ram;

pub const PIIX: PciId = PciId {
    vendor: 0x8086,
    device: 0x7010,
    class: 0x01,
    subclass: 0x01,
    interface: 0x80,
};

/// One of the four places for a drive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    pub channel: usize,
    pub unit: usize,
}

impl Position {
    pub const ALL: [Self; 4] = [
        Self::at(0, 0),
        Self::at(0, 1),
        Self::at(1, 0),
        Self::at(1, 1),
    ];

    pub const fn at(channel: usize, unit: usize) -> Self {
        Self { channel, unit }
    }

    /// The other one on its cable.
    pub fn neighbour(self) -> Self {
        Self::at(self.channel, 1 - self.unit)
    }
}

#[derive(Clone)]
pub struct Controller {
    pub ram: Ram,
    pub clock: FakeClock,
    /// Whether the channels are at their BARs, and not at the ports of the PC/AT.
    pub native: bool,
    channels: Rc<[RefCell<Channel>; 2]>,
    /// Whether every read steps the channels, for a caller that blocks.
    free_running: Rc<Cell<bool>>,
}

impl Controller {
    pub fn new(drives: impl IntoIterator<Item = (Position, Drive)>, native: bool) -> Self {
        let (ram, mut places) = (Ram::new(), [[None, None], [None, None]]);
        for (position, drive) in drives {
            places[position.channel][position.unit] = Some(drive);
        }
        Self {
            channels: Rc::new(places.map(|drives| Channel::new(drives, ram.clone()).into())),
            ram,
            clock: FakeClock::default(),
            native,
            free_running: Rc::default(),
        }
    }

    pub fn probe(&self) -> Vec<Box<dyn Mediator>> {
        let block = |kind| Block(self.clone(), kind);
        let mut function = Function::default()
            .with_config(block(Kind::Config))
            .with(Window::Bar(4), block(Kind::BusMaster));
        for (channel, command, control) in [(0, 0x1F0, 0x3F6), (1, 0x170, 0x376)] {
            let (command, control) = match self.native {
                true => (Window::Bar(2 * channel), Window::Bar(2 * channel + 1)),
                false => (
                    Window::Ports(command..command + 8),
                    Window::Ports(control..control + 1),
                ),
            };
            function = function.with(command, block(Kind::Command(channel.into())));
            function = function.with(control, block(Kind::Control(channel.into())));
        }
        let probe = storage::driver_for(PIIX).expect("a driver for IDE");
        self.set_free_running(true);
        let disks = probe(&function, self.ram.clone(), self.clock.clone());
        self.set_free_running(false);
        let disks: Result<_, _> = disks.into_iter().collect();
        disks.expect("no refusal")
    }

    pub fn set_free_running(&self, on: bool) {
        self.free_running.set(on);
    }

    pub fn step(&self) {
        self.channels
            .iter()
            .for_each(|channel| channel.borrow_mut().step());
    }

    pub fn channel(&self, number: usize) -> RefMut<'_, Channel> {
        self.channels[number].borrow_mut()
    }

    pub fn drive(&self, at: Position) -> RefMut<'_, Drive> {
        RefMut::map(self.channel(at.channel), |channel| channel.drive(at.unit))
    }

    /// Where the control register is in its window.
    pub fn control_offset(&self) -> usize {
        if self.native { 2 } else { 0 }
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Config,
    Command(usize),
    Control(usize),
    BusMaster,
}

struct Block(Controller, Kind);

impl Block {
    /// The channel and its register.
    fn decode(&self, offset: usize) -> Option<(usize, usize)> {
        match self.1 {
            Kind::Config => None,
            Kind::Command(channel) => Some((channel, offset)),
            Kind::Control(channel) => {
                (offset == self.0.control_offset()).then_some((channel, CONTROL))
            }
            Kind::BusMaster => Some((offset / 8, BM_COMMAND + offset % 8)),
        }
    }
}

impl Registers for Block {
    fn load(&self, offset: usize, width: Width) -> u32 {
        let Self(controller, kind) = self;
        if controller.free_running.get() {
            controller.step();
        }
        match (kind, self.decode(offset)) {
            (Kind::Config, _) if offset == 9 => {
                if controller.native {
                    0x8F
                } else {
                    0x80
                }
            }
            (_, Some((channel, register))) => controller.channel(channel).read(register, width),
            _ => width.mask(),
        }
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        if let Some((channel, register)) = self.decode(offset) {
            self.0.channel(channel).write(register, width, value);
        }
    }
}
