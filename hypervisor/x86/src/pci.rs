//! A PCI function's configuration space (PCI 3.0, 6), as far as it says where the function answers.

use core::iter;

use bitflags::bitflags;
use lostwax_hal::{Registers, Width};

pub const COMMAND: usize = 0x04;
pub const BARS: u8 = 6;

const STATUS: usize = 0x06;
const HAS_CAPABILITIES: u32 = 1 << 4;
const CLASS: usize = 0x0B;
const HEADER_TYPE: usize = 0x0E;
const MULTI_FUNCTION: u8 = 1 << 7;
const FIRST_BAR: usize = 0x10;
const FIRST_CAPABILITY: usize = 0x34;
/// The list may be a loop, and only this many fit.
const MAX_CAPABILITIES: usize = 48;

const POWER_CAPABILITY: u32 = 0x01;
const POWER_CONTROL: usize = 4;
const POWER_STATE: u8 = 0b11;
const EXPRESS_CAPABILITY: u32 = 0x10;
const DEVICE_CONTROL_HIGH: usize = 9;
const FUNCTION_RESET: u8 = 1 << 7;

bitflags! {
    /// The low byte of the command register.
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub struct Command: u8 {
        const PORTS = 1 << 0;
        const MEMORY = 1 << 1;
        const BUS_MASTER = 1 << 2;
        const _ = !0;
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Memory,
    Ports,
}

impl Space {
    /// The bit that lets a function answer in it.
    pub fn switch(self) -> Command {
        match self {
            Self::Memory => Command::MEMORY,
            Self::Ports => Command::PORTS,
        }
    }
}

/// What a base address register holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bar {
    pub index: u8,
    pub space: Space,
    pub start: u64,
}

/// The BARs of a function that is no bridge. One of 64 bits takes two indices.
pub fn bars(config: &impl Registers) -> impl Iterator<Item = Bar> {
    let word = |index: u8| u64::from(config.read(FIRST_BAR + 4 * usize::from(index)));
    let mut indices = 0..BARS;
    iter::from_fn(move || {
        let index = indices.next()?;
        let low = word(index);
        let (space, start) = match low & 0b111 {
            kind if kind & 1 == 1 => (Space::Ports, low & !0b11),
            0b100 => (Space::Memory, low & !0xF | word(indices.next()?) << 32),
            _ => (Space::Memory, low & !0xF),
        };
        Some(Bar {
            index,
            space,
            start,
        })
    })
}

pub fn command(config: &impl Registers) -> Command {
    Command::from_bits_retain(config.load(COMMAND, Width::Byte) as u8)
}

/// A guest's write to configuration space.
#[derive(Debug, Clone, Copy)]
pub struct Write {
    pub offset: usize,
    pub width: Width,
    pub value: u32,
}

impl Write {
    /// What it puts in one byte.
    pub fn byte(&self, offset: usize) -> Option<u8> {
        let at = offset
            .checked_sub(self.offset)
            .filter(|&at| at < self.width.bytes());
        at.map(|at| self.value.to_le_bytes()[at])
    }

    pub fn moves_bar(&self) -> bool {
        (FIRST_BAR..FIRST_BAR + 4 * usize::from(BARS)).contains(&self.offset)
    }
}

/// After either, the function may not answer for a while, even in its configuration space.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    Reset,
    Power(bool),
}

/// The registers besides the header's that can silence a function.
#[derive(Debug, Clone, Copy)]
pub struct Switches {
    power: Option<usize>,
    reset: Option<usize>,
}

impl Switches {
    pub fn find(config: &impl Registers) -> Self {
        Self {
            power: capability(config, POWER_CAPABILITY).map(|at| at + POWER_CONTROL),
            reset: capability(config, EXPRESS_CAPABILITY).map(|at| at + DEVICE_CONTROL_HIGH),
        }
    }

    pub fn thrown_by(&self, write: Write) -> Option<Switch> {
        let byte = |at: Option<usize>| write.byte(at?);
        let reset = byte(self.reset).filter(|byte| byte & FUNCTION_RESET != 0);
        let power = byte(self.power).map(|byte| Switch::Power(byte & POWER_STATE == 0));
        reset.map(|_| Switch::Reset).or(power)
    }
}

/// Fills in the header that stands for a hidden function 0. It has no BAR, an id and a class that no
/// driver takes, and says that the device has more functions.
pub fn write_placeholder(vendor: u16, header: &mut [u8]) {
    header.fill(0);
    header[..4].copy_from_slice(&(u32::from(vendor) | 0xFFFF_0000).to_le_bytes());
    header[CLASS] = 0xFF;
    header[HEADER_TYPE] = MULTI_FUNCTION;
}

/// Whether it is a PCI Express function. One that is not has the id of a bridge above it for its DMA.
pub fn is_express(config: &impl Registers) -> bool {
    capability(config, EXPRESS_CAPABILITY).is_some()
}

fn capability(config: &impl Registers, id: u32) -> Option<usize> {
    let pointer =
        |at: usize| Some(config.load(at, Width::Byte) as usize & !0b11).filter(|&to| to != 0);
    let listed = config.load(STATUS, Width::Word) & HAS_CAPABILITIES != 0;
    iter::successors(pointer(FIRST_CAPABILITY).filter(|_| listed), |&at| {
        pointer(at + 1)
    })
    .take(MAX_CAPABILITIES)
    .find(|&at| config.load(at, Width::Byte) == id)
}
