//! The controller as a PCI function: its configuration, its MSI-X table and its interrupts.

use std::collections::BTreeSet;
use std::mem;

use crate::ram::Ram;

pub const VECTORS: usize = 32;

/// Where the MSI-X table is in its BAR.
pub const TABLE: usize = 0x4000;
pub const ENTRY_BYTES: usize = 16;

/// A message to this address interrupts the guest. Any other is a write to memory.
pub const APIC: u32 = 0xFEE0_0000;

/// A write to the configuration.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    BusMaster(bool),
    MsiX(bool),
    FunctionReset,
}

pub struct Pci {
    pub bus_master: bool,
    pub msi_x: bool,
    /// Each is an address in two halves, the data, and the mask.
    pub table: [[u32; 4]; VECTORS],
    /// As in QEMU, a bit stays set even when its cause has been dealt with.
    pending: BTreeSet<usize>,
    pub pin_masked: u32,
    pin: bool,
    /// The data of each message, or 0 for each rise of the pin.
    pub raised: Vec<u32>,
}

impl Default for Pci {
    fn default() -> Self {
        Self {
            bus_master: true,
            msi_x: false,
            table: [[0, 0, 0, 1]; VECTORS],
            pending: BTreeSet::new(),
            pin_masked: 0,
            pin: false,
            raised: Vec::new(),
        }
    }
}

impl Pci {
    /// Power management comes first in the list of capabilities.
    pub fn config(&self, offset: usize, table_bar: u8) -> u32 {
        match offset {
            0x34 => 0x40,
            0x40 => 0x5001,
            0x50 => 0x11 | (VECTORS as u32 - 1) << 16 | u32::from(self.msi_x) << 31,
            0x54 => TABLE as u32 | u32::from(table_bar),
            _ => 0,
        }
    }

    pub fn signal(&mut self, vector: usize, ram: &Ram) {
        if self.msi_x {
            self.pending.insert(vector);
            self.deliver(ram);
        }
    }

    pub fn deliver(&mut self, ram: &Ram) {
        let open = |&vector: &usize| self.msi_x && self.table[vector][3] & 1 == 0;
        for vector in self.pending.extract_if(.., open) {
            match self.table[vector] {
                [APIC, 0, data, _] => self.raised.push(data),
                [low, high, data, _] => {
                    let address = u64::from(high) << 32 | u64::from(low);
                    ram.dma(address, 4, |word| word.copy_from_slice(&data.to_le_bytes()));
                }
            }
        }
    }

    /// `wanted` is whether some queue with interrupts has completions.
    pub fn drive_pin(&mut self, wanted: bool) {
        let level = wanted && !self.msi_x && self.pin_masked & 1 == 0;
        if !mem::replace(&mut self.pin, level) && level {
            self.raised.push(0);
        }
    }

    pub fn is_pin_raised(&self) -> bool {
        self.pin
    }
}
