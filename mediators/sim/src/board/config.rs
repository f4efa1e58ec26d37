//! Configuration spaces, as bytes of which some bits can be written.

use lostwax_hal::Width;
use lostwax_mediators::PciId;

use crate::net::Model;
use crate::number;

/// Where the firmware puts the NIC's registers, and a megabyte above them its MSI-X table.
pub const FIRMWARE_BAR: u32 = 0xC000_0000;

// The 82574's capabilities.
pub const POWER: usize = 0xC8;
pub const MSI: usize = 0xD0;
pub const EXPRESS: usize = 0xE0;
pub const MSI_X: usize = 0xA0;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    pub address: u16,
    bytes: [u8; 256],
    writable: [u8; 256],
}

impl Config {
    fn new(address: u16, id: u32, class: u32) -> Self {
        let (bytes, writable) = ([0; 256], [0; 256]);
        Self {
            address,
            bytes,
            writable,
        }
        .with(0x00, id, 0)
        .with(0x04, 0b010, 0x0547)
        .with(0x08, class << 8 | 0x20, 0)
        .with(0x0C, 0, 0xFFFF)
        .with(0x3C, 0x0100, 0xFF)
    }

    fn with(mut self, at: usize, value: u32, writable: u32) -> Self {
        self.bytes[at..][..4].copy_from_slice(&value.to_le_bytes());
        self.writable[at..][..4].copy_from_slice(&writable.to_le_bytes());
        self
    }

    pub fn nic(model: Model) -> Self {
        let nic = |id, bar| Self::new(super::NIC, id, 0x02_0000).with(bar, FIRMWARE_BAR, !0x1_FFFF);
        match model {
            Model::Rtl8139 => nic(0x8139_10EC, 0x14),
            Model::E1000 => nic(0x100E_8086, 0x10),
            _ => nic(0x10D3_8086, 0x10)
                .with(0x1C, FIRMWARE_BAR + (1 << 20), !0x3FFF)
                .with(0x34, POWER as u32, 0)
                .with(POWER, 0x0002_D001, 0)
                .with(POWER + 4, 0, 0x0103)
                .with(MSI, 0x0080_E005, 0x0071_0000)
                .with(MSI + 4, 0, !3)
                .with(MSI + 8, 0, !0)
                .with(MSI + 12, 0, 0xFFFF)
                .with(EXPRESS, 0x0001_A010, 0)
                .with(EXPRESS + 8, 0, 0x7FFF)
                .with(MSI_X, 0x0004_0011, 0xC000_0000)
                .with(MSI_X + 4, 3, 0),
        }
    }

    pub fn usb() -> Self {
        Self::new(super::USB, 0x000D_1B36, 0x0C_0330).with(0x10, 0xD000_0000, !0x3FFF)
    }

    pub fn lpc() -> Self {
        Self::new(super::LPC, 0x2918_8086, 0x06_0100)
            .with(0x04, 0b111, 0)
            .with(0x60, 0x8080_8080, 0x8F8F_8F8F)
            .with(0x68, 0x8080_8080, 0x8F8F_8F8F)
    }

    pub fn id(&self) -> PciId {
        PciId {
            vendor: number(&self.bytes[..2]) as u16,
            device: number(&self.bytes[2..4]) as u16,
            class: self.bytes[11],
            subclass: self.bytes[10],
            interface: self.bytes[9],
        }
    }

    pub fn masters(&self) -> bool {
        self.bytes[4] & 4 != 0
    }

    /// Where it answers, if it is awake and decoding.
    pub fn bar(&self, index: usize) -> Option<u64> {
        let answers = self.bytes[4] & 2 != 0 && self.bytes[POWER + 4] & 3 == 0;
        Some(number(&self.bytes[0x10 + 4 * index..][..4])).filter(|&at| answers && at != 0)
    }

    pub(crate) fn access(&mut self, offset: usize, width: Width, value: Option<u32>) -> u32 {
        let range = offset..offset + width.bytes();
        for (at, byte) in range
            .clone()
            .zip(value.into_iter().flat_map(u32::to_le_bytes))
        {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
        }
        number(&self.bytes[range]) as u32
    }
}
