//! A mediated card's PCI configuration, as the guest sees it.
//!
//! The card itself stays awake and in its place, with no ports, whatever the guest writes. Of each
//! register some bits are only kept for the guest, some pass to the card, and the rest do not change.

use alloc::rc::Rc;
use core::cell::Cell;

use lostwax_hal::{Registers, Width};

use crate::pci::{self, COMMAND, Command, MsiControl, PowerControl};
use crate::register::Block;

const DWORDS: usize = 64;

/// Six BARs, and the ROM's.
const ADDRESSES: [usize; 7] = [0x10, 0x14, 0x18, 0x1C, 0x20, 0x24, 0x30];

/// The cache line's size, the latency timer and the interrupt line.
const HARMLESS: [(usize, u32); 2] = [(0x0C, 0xFFFF), (0x3C, 0xFF)];

/// The device's control without its reset, and the link's without what would take it down.
const EXPRESS_CONTROLS: [(usize, u32); 2] = [(0x08, 0x7FFF), (0x10, 0xFFCF)];

/// A message is a write by a card that may reach our memory, so it must stay one to an APIC.
const APIC_MESSAGES: u32 = 0xFEE0_0000;
const WITHIN_APIC_MESSAGES: u32 = 0xF_FFFF;

const CAPABILITY_ID: u32 = 0xFF;

#[derive(Default)]
struct Dword {
    kept: u32,
    passed: u32,
    /// Those that read as zeros.
    withheld: u32,
    value: Cell<u32>,
}

#[derive(Clone)]
pub struct ShadowConfig<R> {
    card: R,
    dwords: Rc<[Dword; DWORDS]>,
}

impl<R: Registers + Clone> ShadowConfig<R> {
    /// Nobody may be using the card. It is left answering in memory and mastering the bus.
    pub fn take(card: R) -> Self {
        let mut dwords: [Dword; DWORDS] = core::array::from_fn(|n| Dword {
            value: card.read(4 * n).into(),
            ..Dword::default()
        });
        let mut divide = |offset: usize, kept: u32, passed: u32| {
            if let Some(dword) = dwords.get_mut(offset / 4) {
                (dword.kept, dword.passed) = (kept, passed);
            }
        };
        let (header, switches) = (Block::new(card.clone()), Self::switches());
        let command = header.get(COMMAND) - switches;
        header.set(COMMAND, command);
        for offset in ADDRESSES {
            divide(offset, writable_bits(&card, offset), 0);
        }
        header.set(COMMAND, command | Command::MEMORY | Command::BUS_MASTER);
        let others = Command::NO_PIN_INTERRUPT.bits().into();
        divide(COMMAND.offset, switches.bits().into(), others);
        for (offset, bits) in HARMLESS {
            divide(offset, 0, bits);
        }
        for power in pci::capabilities(&card, pci::POWER) {
            let bits = PowerControl::all().bits().into();
            divide(power.base + pci::POWER_CONTROL.offset, bits, 0);
        }
        for express in pci::capabilities(&card, pci::EXPRESS) {
            for (offset, bits) in EXPRESS_CONTROLS {
                divide(express.base + offset, 0, bits);
            }
        }
        for msi in pci::capabilities(&card, pci::MSI).filter(pci::has_wide_address) {
            msi.set(pci::MSI_CONTROL, MsiControl::empty());
            msi.write(pci::MSI_ADDRESS, APIC_MESSAGES);
            msi.write(pci::MSI_ADDRESS_HIGH, 0);
            let within = WITHIN_APIC_MESSAGES;
            divide(msi.base, 0, u32::from(MsiControl::ENABLE.bits()) << 16);
            divide(msi.base + pci::MSI_ADDRESS.offset, !within, within);
            divide(msi.base + pci::MSI_ADDRESS_HIGH.offset, u32::MAX, 0);
            divide(msi.base + pci::MSI_DATA.offset, 0, u16::MAX.into());
        }
        // The rings are brought in step when a handler reads the causes, and one for MSI-X need not.
        // An id of 0 is that of a capability with nothing in it.
        for msi_x in pci::capabilities(&card, pci::MSI_X) {
            msi_x.set(pci::MSI_CONTROL, MsiControl::empty());
            dwords[msi_x.base / 4].withheld = CAPABILITY_ID;
        }
        let dwords = Rc::new(dwords);
        Self { card, dwords }
    }

    /// Where the guest expects the card's registers, if it has them turned on.
    pub fn place(&self) -> Option<u64> {
        pci::memory_bar(self, 0)
    }

    pub fn masters_the_bus(&self) -> bool {
        let command = Block::new(self.clone()).get(COMMAND);
        command.contains(Command::BUS_MASTER)
    }

    /// Makes the card's configuration what the guest believes it to be.
    pub fn hand_back(&self) {
        let header = Block::new(self.card.clone());
        let command = Block::new(self.clone()).get(COMMAND);
        header.set(COMMAND, command - Self::switches());
        for offset in (0..DWORDS * 4).step_by(4) {
            let value = self.read(offset);
            let is_kept = self.dwords[offset / 4].kept != 0 && offset != COMMAND.offset;
            if is_kept && value != self.card.read(offset) {
                self.card.write(offset, value);
            }
        }
        header.set(COMMAND, command);
    }

    fn switches() -> Command {
        Command::PORTS | Command::MEMORY | Command::BUS_MASTER
    }

    /// With how far up in it the access lies.
    fn locate(&self, offset: usize, width: Width) -> Option<(&Dword, usize)> {
        let dword = self.dwords.get(offset / 4);
        let dword = dword.filter(|_| offset.is_multiple_of(width.bytes()))?;
        Some((dword, offset % 4 * 8))
    }
}

fn writable_bits(config: &impl Registers, offset: usize) -> u32 {
    let held = config.read(offset);
    let [ones, zeros, _] = [u32::MAX, 0, held].map(|value| {
        config.write(offset, value);
        config.read(offset)
    });
    ones ^ zeros
}

/// The chosen bits of the first value, and the others of the second.
pub fn blend(chosen: u32, first: u32, second: u32) -> u32 {
    first & chosen | second & !chosen
}

impl<R: Registers + Clone> Registers for ShadowConfig<R> {
    fn load(&self, offset: usize, width: Width) -> u32 {
        let Some((dword, shift)) = self.locate(offset, width) else {
            return width.mask();
        };
        let actual = self.card.read(offset & !3) & !dword.withheld;
        blend(dword.kept, dword.value.get(), actual) >> shift & width.mask()
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        let Some((dword, shift)) = self.locate(offset, width) else {
            return;
        };
        let written = width.mask() << shift;
        (dword.value).update(|held| blend(written, value << shift, held));
        if dword.passed & written != 0 {
            let actual = self.card.load(offset, width);
            let value = blend(dword.passed >> shift, value, actual);
            self.card.store(offset, width, value & width.mask());
        }
    }
}
