//! PCI configuration space (PCI 3.0, 6.7).

use core::iter;

use bitflags::bitflags;
use lostwax_hal::Registers;

use crate::register::{Block, Register};

pub(crate) const COMMAND: Register<Command> = Register::at(0x04);
const FIRST_BAR: usize = 0x10;
const BARS: u8 = 6;
const FIRST_CAPABILITY: Register<u8> = Register::at(0x34);
const CAPABILITY_ID: Register<u8> = Register::at(0);
const CAPABILITY_NEXT: Register<u8> = Register::at(1);

// The power management capability (PCI PM 1.2, 3.2).
pub(crate) const POWER: u8 = 0x01;
pub(crate) const POWER_CONTROL: Register<PowerControl> = Register::at(0x04);

// The MSI capability (6.8.1).
pub(crate) const MSI: u8 = 0x05;
pub(crate) const MSI_CONTROL: Register<MsiControl> = Register::at(0x02);
pub(crate) const MSI_ADDRESS: Register = Register::at(0x04);
pub(crate) const MSI_ADDRESS_HIGH: Register = Register::at(0x08);
pub(crate) const MSI_DATA: Register<u16> = Register::at(0x0C);

pub(crate) const EXPRESS: u8 = 0x10;
pub(crate) const MSI_X: u8 = 0x11;

bitflags! {
    #[derive(Clone, Copy)]
    pub(crate) struct Command: u16 {
        const PORTS = 1 << 0;
        const MEMORY = 1 << 1;
        const BUS_MASTER = 1 << 2;
        const NO_PIN_INTERRUPT = 1 << 10;
    }

    pub(crate) struct PowerControl: u16 {
        const STATE = 0b11;
        const WAKE = 1 << 8;
    }

    pub(crate) struct MsiControl: u16 {
        const ENABLE = 1 << 0;
        const WIDE_ADDRESS = 1 << 7;
        const MASKABLE = 1 << 8;
    }
}

/// As many as fit, so that a list that loops comes to an end.
const MAX_CAPABILITIES: usize = 48;

/// A function's capabilities with this id.
pub(crate) fn capabilities<R>(config: &R, id: u8) -> impl Iterator<Item = Block<R>>
where
    R: Registers + Clone,
{
    let block = |base| Block {
        registers: config.clone(),
        base,
    };
    let follow = move |pointer: u8| (pointer != 0).then(|| block(usize::from(pointer & !3)));
    let first = follow(block(0).load(FIRST_CAPABILITY));
    iter::successors(first, move |it| follow(it.load(CAPABILITY_NEXT)))
        .take(MAX_CAPABILITIES)
        .filter(move |it| it.load(CAPABILITY_ID) == id)
}

/// Where a BAR's registers are, if they are in memory and the function answers there now.
pub(crate) fn memory_bar<R: Registers + Clone>(config: &R, index: u8) -> Option<u64> {
    let command = Block::new(config.clone()).get(COMMAND);
    let is_asleep = |it: Block<R>| it.get(POWER_CONTROL).intersects(PowerControl::STATE);
    if index >= BARS
        || command.bits() == u16::MAX
        || !command.contains(Command::MEMORY)
        || capabilities(config, POWER).any(is_asleep)
    {
        return None;
    }
    let word = |index: u8| u64::from(config.read(FIRST_BAR + 4 * usize::from(index)));
    let low = word(index);
    let start = match low & 0b111 {
        0b000 => low & !0xF,
        0b100 => low & !0xF | word(index + 1) << 32,
        _ => return None,
    };
    // No CPU has more address bits, so an offset can be added to what is left.
    (1..1 << 52).contains(&start).then_some(start)
}

/// Has a function answer in memory, which a firmware's driver may have undone as it left.
pub(crate) fn turn_on<R: Registers + Clone>(config: &R) {
    let config = Block::new(config.clone());
    config.set(COMMAND, config.get(COMMAND) | Command::MEMORY);
}

pub(crate) fn has_wide_address(msi: &Block<impl Registers>) -> bool {
    msi.get(MSI_CONTROL).contains(MsiControl::WIDE_ADDRESS)
}

/// The write that a function makes as its interrupt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Message {
    pub address: u32,
    pub data: u16,
}

/// A function's message-signalled interrupt, which is on until this is dropped.
pub(crate) struct Msi<R: Registers>(Block<R>);

impl<R: Registers + Clone> Msi<R> {
    /// Takes only the layout with a 64-bit address, which every PCI Express endpoint has.
    pub fn enable(config: &R, message: Message) -> Option<Self> {
        let capability = capabilities(config, MSI).find(has_wide_address)?;
        capability.write(MSI_ADDRESS, message.address);
        capability.write(MSI_ADDRESS_HIGH, 0);
        capability.store(MSI_DATA, message.data);
        capability.set(MSI_CONTROL, MsiControl::ENABLE);
        Some(Self(capability))
    }
}

impl<R: Registers> Drop for Msi<R> {
    fn drop(&mut self) {
        self.0.set(MSI_CONTROL, MsiControl::empty());
    }
}
