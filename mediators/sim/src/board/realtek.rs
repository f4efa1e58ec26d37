//! An RTL8139C+ in the guest's hands. Its places in the rings are in no register.

use std::collections::BTreeMap;

use super::{Bus, Card};
use crate::number;

const COMMAND: usize = 0x37;
const IMR: usize = 0x3C;
const ISR: usize = 0x3E;
const TCR: usize = 0x40;
const RCR: usize = 0x44;
const OWN: u32 = 1 << 31;

#[derive(Default)]
pub struct Realtek {
    registers: BTreeMap<usize, u32>,
    /// For receiving, and for sending.
    places: [u64; 2],
}

impl Realtek {
    fn get(&self, register: usize) -> u32 {
        self.registers.get(&register).copied().unwrap_or(0)
    }

    /// Steps past a descriptor that it owns, and returns its address, flags and buffer.
    fn take(&mut self, side: usize, bus: &Bus) -> Option<(u64, u32, u64)> {
        let (ring, unit, c_plus) = [(0xE4, 8, 2), (0x20, 4, 1)][side];
        let base = u64::from(self.get(ring)) | u64::from(self.get(ring + 4)) << 32;
        let at = base.saturating_add(16 * self.places[side]);
        let descriptor = bus.read(at, 16);
        let flags = number(&descriptor[..4]) as u32;
        if self.get(COMMAND) & unit == 0 || self.get(0xE0) & c_plus == 0 || flags & OWN == 0 {
            return None;
        }
        let is_last = flags & 1 << 30 != 0;
        self.places[side] = if is_last { 0 } else { self.places[side] + 1 };
        self.registers.insert(ISR, self.get(ISR) | [1, 4][side]);
        Some((at, flags & !OWN, number(&descriptor[8..])))
    }

    fn transmit(&mut self, bus: &mut Bus) {
        for _ in 0..if bus.is_stalled { 0 } else { 64 } {
            let Some((at, flags, buffer)) = self.take(1, bus) else {
                return;
            };
            let frame = bus.read(buffer, flags as usize & 0xFF);
            bus.write(at, &flags.to_le_bytes());
            match self.get(TCR) >> 17 & 3 {
                3 => _ = self.arrive(&frame, bus),
                _ => bus.sent.push(frame),
            }
        }
    }
}

impl Card for Realtek {
    fn load(&mut self, offset: usize) -> u32 {
        self.get(offset)
    }

    fn store(&mut self, offset: usize, value: u32, bus: &mut Bus) {
        match offset {
            0x00 | 0x04 if self.get(0x50) != 0xC0 => {}
            COMMAND if value & 0x10 != 0 => *self = Self::default(),
            COMMAND => {
                self.places = [0; 2];
                self.registers.insert(COMMAND, value);
            }
            ISR => _ = self.registers.insert(ISR, self.get(ISR) & !value),
            0xD9 => self.transmit(bus),
            _ => _ = self.registers.insert(offset, value),
        }
    }

    fn arrive(&mut self, frame: &[u8], bus: &mut Bus) -> bool {
        let ours = [self.get(0), self.get(4)].map(u32::to_le_bytes);
        let is_ours = self.get(RCR) & 2 != 0 && frame.starts_with(&ours.as_flattened()[..6]);
        let Some((at, flags, buffer)) = is_ours.then(|| self.take(0, bus)).flatten() else {
            return false;
        };
        bus.write(buffer, &[frame, b"FCS!"].concat());
        let flags = flags & 1 << 30 | 3 << 28 | (frame.len() as u32 + 4);
        bus.write(at, &flags.to_le_bytes());
        true
    }

    fn interrupts(&self) -> bool {
        self.get(ISR) & self.get(IMR) != 0
    }
}
