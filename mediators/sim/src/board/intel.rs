//! An 8254x or 82574 in the guest's hands, with buffers of 256 bytes whatever it is told.

use std::collections::BTreeMap;

use super::{Bus, Card};
use crate::number;

const ICR: usize = 0xC0;
const IMS: usize = 0xD0;
const RCTL: usize = 0x100;
const TCTL: usize = 0x400;
const RX: usize = 0x2800;
const TX: usize = 0x3800;
const HEAD: usize = 0x10;
const TAIL: usize = 0x18;
const RFCTL: usize = 0x5008;

#[derive(Default)]
pub struct Intel(BTreeMap<usize, u32>);

impl Intel {
    fn get(&self, register: usize) -> u32 {
        self.0.get(&register).copied().unwrap_or(0)
    }

    fn raise(&mut self, causes: u32) {
        self.0.insert(ICR, self.get(ICR) | causes);
    }

    /// Steps the head, and returns the address of the descriptor that it was at.
    fn take(&mut self, ring: usize, control: usize) -> Option<u64> {
        let (head, tail) = (self.get(ring + HEAD), self.get(ring + TAIL));
        let slots = self.get(ring + 8) / 16;
        if self.get(control) & 2 == 0 || head == tail || head.max(tail) >= slots {
            return None;
        }
        self.0.insert(ring + HEAD, (head + 1) % slots);
        let base = u64::from(self.get(ring)) | u64::from(self.get(ring + 4)) << 32;
        Some(base.saturating_add(u64::from(head) * 16))
    }

    fn transmit(&mut self, bus: &mut Bus) {
        while !bus.is_stalled
            && let Some(at) = self.take(TX, TCTL)
        {
            let mut descriptor = bus.read(at, 16);
            let length = usize::from(descriptor[8]);
            bus.sent.push(bus.read(number(&descriptor[..8]), length));
            descriptor[12] |= descriptor[11] >> 3 & 1;
            bus.write(at, &descriptor);
            self.raise(1);
        }
    }
}

impl Card for Intel {
    fn load(&mut self, offset: usize) -> u32 {
        match offset {
            // The link is up.
            0x08 => 2,
            ICR => self.0.remove(&ICR).unwrap_or(0),
            _ => self.get(offset),
        }
    }

    fn store(&mut self, offset: usize, value: u32, bus: &mut Bus) {
        match offset {
            0x00 if value & 1 << 26 != 0 => self.0.clear(),
            0xC8 => self.raise(value),
            IMS => _ = self.0.insert(IMS, self.get(IMS) | value),
            0xD8 => _ = self.0.insert(IMS, self.get(IMS) & !value),
            // A head cannot be set while its unit runs.
            0x2810 if self.get(RCTL) & 2 != 0 => {}
            0x3810 if self.get(TCTL) & 2 != 0 => {}
            0x2810 | 0x2818 | 0x3810 | 0x3818 => _ = self.0.insert(offset, value & 0xFFFF),
            _ => _ = self.0.insert(offset, value),
        }
        if matches!(offset, TCTL | 0x3818) {
            self.transmit(bus);
        }
    }

    fn arrive(&mut self, frame: &[u8], bus: &mut Bus) -> bool {
        let ours = [self.get(0x5400), self.get(0x5404)].map(u32::to_le_bytes);
        let is_ours = frame.starts_with(&ours.as_flattened()[..6]);
        let Some(at) = is_ours.then(|| self.take(RX, RCTL)).flatten() else {
            return false;
        };
        let mut descriptor = bus.read(at, 16);
        bus.write(number(&descriptor[..8]), frame);
        if self.get(RFCTL) & 1 << 15 != 0 {
            // An extended descriptor comes back with a hash where its address was.
            descriptor[..8].fill(0x5A);
            (descriptor[8], descriptor[12]) = (3, frame.len() as u8);
        } else {
            (descriptor[12], descriptor[8]) = (3, frame.len() as u8);
        }
        bus.write(at, &descriptor);
        self.raise(1 << 7);
        true
    }

    fn interrupts(&self) -> bool {
        self.get(ICR) & self.get(IMS) != 0
    }
}
