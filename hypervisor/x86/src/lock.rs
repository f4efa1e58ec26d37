//! The PCI configuration that a guest must not change, since our traps go by it.

use core::ops::{Range, RangeInclusive};

use lostwax_hal::{Registers, Width};

const IDS: usize = 0x00;
/// The subclass, and then the class.
const CLASS: usize = 0x0A;
const HEADER_TYPE: usize = 0x0E;
const MULTI_FUNCTION: u32 = 1 << 7;
const BRIDGE_HEADER: u32 = 1;
const BRIDGE_BARS: Range<usize> = 0x10..0x18;
/// The bridge's own bus, the first below it, and the last.
const BUS_NUMBERS: usize = 0x18;
const HEADER_BYTES: usize = 0x40;

const HOST_BRIDGE: u32 = 0x0600;
const ISA_BRIDGE: u32 = 0x0601;
/// Such as PIIX's power management.
const OTHER_BRIDGE: u32 = 0x0680;
const INTEL: u32 = 0x8086;
/// Where Intel's chipsets have their SPI controller, since the 100 series.
const SPI: (u16, u32) = (0x1F << 3 | 5, 0x0C80);
/// In Intel's ISA bridges. The firmware's AML writes them for the OS.
const INTERRUPT_ROUTES: [Range<usize>; 2] = [0x60..0x64, 0x68..0x6C];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    /// Its own registers say where memory, configuration space and the sleep register are, and
    /// whether the flash can be written. Only its header is the guest's.
    Chipset { routes_interrupts: bool },
    /// A bridge keeps its bus numbers. With others, a hidden function would be at a place that is
    /// not trapped, and a device of the guest's could pass for one of ours at the IOMMU.
    Numbers([u8; 3]),
    /// A bridge above a NIC of ours. The guest may only size its BARs.
    Path,
}

impl Lock {
    /// For a function, by bus, device and function. `ours` are the buses of our NICs.
    pub fn of(address: u16, config: &impl Registers, ours: &[u8]) -> Option<Self> {
        if let Some(below) = buses_below(config) {
            return Some(match ours.iter().any(|bus| below.contains(bus)) {
                true => Self::Path,
                false => Self::Numbers(bus_numbers(config)),
            });
        }
        let class = config.load(CLASS, Width::Word);
        let is_intel = config.load(IDS, Width::Word) == INTEL;
        let is_chipset = [HOST_BRIDGE, ISA_BRIDGE, OTHER_BRIDGE].contains(&class)
            || (is_intel && (address, class) == SPI);
        is_chipset.then_some(Self::Chipset {
            routes_interrupts: is_intel && class == ISA_BRIDGE,
        })
    }

    pub fn admits(self, offset: usize, bytes: &[u8]) -> bool {
        (offset..).zip(bytes).all(|(at, byte)| match self {
            Self::Chipset { routes_interrupts } => {
                let is_route = INTERRUPT_ROUTES.iter().any(|it| it.contains(&at));
                at < HEADER_BYTES || (routes_interrupts && is_route)
            }
            // A reset from above clears them, and the guest then puts them back.
            Self::Numbers(numbers) => {
                let number = at.checked_sub(BUS_NUMBERS).and_then(|n| numbers.get(n));
                number.is_none_or(|number| number == byte)
            }
            Self::Path => BRIDGE_BARS.contains(&at),
        })
    }
}

/// `None` unless the function is a bridge between two PCI buses.
pub fn buses_below(config: &impl Registers) -> Option<RangeInclusive<u8>> {
    let is_bridge = config.load(HEADER_TYPE, Width::Byte) & !MULTI_FUNCTION == BRIDGE_HEADER;
    let [_, first, last] = bus_numbers(config);
    // One that has no numbers yet has zeros, and nothing below it.
    is_bridge.then(|| first.max(1)..=last)
}

fn bus_numbers(config: &impl Registers) -> [u8; 3] {
    let [numbers @ .., _] = config.read(BUS_NUMBERS).to_le_bytes();
    numbers
}
