//! PCI configuration space (PCI 3.0, 6.7).

use core::iter;

use bitflags::bitflags;
use lostwax_hal::Registers;

use crate::register::{Block, Register};

const FIRST_CAPABILITY: Register<u8> = Register::at(0x34);
const CAPABILITY_ID: Register<u8> = Register::at(0);
const CAPABILITY_NEXT: Register<u8> = Register::at(1);

// The MSI capability (6.8.1).
const MSI: u8 = 0x05;
const MSI_CONTROL: Register<MsiControl> = Register::at(0x02);
const MSI_ADDRESS: Register = Register::at(0x04);
const MSI_ADDRESS_HIGH: Register = Register::at(0x08);
const MSI_DATA: Register<u16> = Register::at(0x0C);

bitflags! {
    struct MsiControl: u16 {
        const ENABLE = 1 << 0;
        const WIDE_ADDRESS = 1 << 7;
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
        let is_wide = |it: &Block<R>| it.get(MSI_CONTROL).contains(MsiControl::WIDE_ADDRESS);
        let capability = capabilities(config, MSI).find(is_wide)?;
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
