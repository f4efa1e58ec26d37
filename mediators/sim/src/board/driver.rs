//! A guest's NIC driver. Like Linux's it keeps its own places in the rings, and gives the card a fresh
//! buffer for each one that it takes.

use lostwax_hal::{Board, DmaLog, GuestPhys, Registers, Width};
use lostwax_mediators::state::{Devices, StateError};

use super::{Dirty, Machine, NIC, Window};
use crate::net::{MAC, Model};
use crate::{number, pattern};

/// Not where the firmware had the registers.
pub const BAR: u64 = 0xC800_0000;
pub const SLOTS: u64 = 16;
pub const RECEIVE_RING: u64 = 0x1000;
pub const TRANSMIT_RING: u64 = 0x2000;

const OUTGOING: u64 = 0x3000;
const BUFFERS: u64 = 0x4000;
const BUFFER_BYTES: u64 = 256;
const BUFFER_COUNT: u64 = 400;

pub fn frame(serial: u64) -> Vec<u8> {
    [&MAC[..], &pattern(serial, 94)].concat()
}

/// A copy that is under way: the guest's writes dirty memory, and some are trapped.
pub struct Copy {
    pub devices: Devices<Machine>,
    pub dirty: Dirty,
    pub refusal: Option<StateError>,
    trapped: Vec<GuestPhys>,
}

pub struct Guest {
    pub machine: Machine,
    pub copy: Option<Copy>,
    buffers: [u64; SLOTS as usize],
    allocated: u64,
    received: u64,
    sent: u64,
}

impl Guest {
    pub fn boot(machine: &Machine) -> Self {
        let mut it = Self {
            machine: machine.clone(),
            copy: None,
            buffers: [0; SLOTS as usize],
            allocated: 0,
            received: 0,
            sent: 0,
        };
        let config = machine.config(NIC);
        config.write(if it.is_realtek() { 0x14 } else { 0x10 }, BAR as u32);
        config.store(4, Width::Word, 0b110);
        (0..SLOTS).for_each(|slot| it.refill(slot));
        let (low, high) = (number(&MAC[..4]) as u32, number(&MAC[4..]) as u32);
        let (receive, transmit, bytes) = (RECEIVE_RING as u32, TRANSMIT_RING as u32, 16 * 16);
        let extended = u32::from(machine.model == Model::E1000e) << 15;
        #[rustfmt::skip]
        let writes: &[_] = match it.is_realtek() {
            true => &[
                (0x50, 0xC0), (0x00, low), (0x04, high), (0x50, 0), (0xE0, 3), (0xE4, receive),
                (0x20, transmit), (0x37, 0x0C), (0x44, 0x0E), (0x08, 0x8001), (0x3C, 5),
            ],
            false => &[
                (0x5400, low), (0x5404, high | 1 << 31), (0x5008, extended), (0x53FC, 0x8001),
                (0x2800, receive), (0x2808, bytes), (0x2818, 15), (0x3800, transmit),
                (0x3808, bytes), (0x100, 3 << 16 | 2), (0x400, 2), (0xD0, 0x81),
            ],
        };
        if it.is_realtek() {
            it.put(TRANSMIT_RING + 16 * (SLOTS - 1), 1 << 30);
        }
        writes.iter().for_each(|&(at, value)| it.set(at, value));
        it
    }

    /// Starts a copy, and makes its first round.
    pub fn begin_copy(&mut self, to: &Machine) {
        let mut devices = self.machine.devices();
        let (trapped, mut dirty) = (devices.begin_logging(), Dirty::default());
        dirty.note(GuestPhys(0), u64::MAX);
        dirty.copy(&self.machine, to);
        let refusal = None;
        self.copy = Some(Copy {
            devices,
            dirty,
            refusal,
            trapped,
        });
    }

    pub fn registers(&self) -> Window {
        self.machine.mapped(BAR..BAR + 0x2_0000)
    }

    pub fn set(&mut self, register: usize, value: u32) {
        let width = [Width::Dword, Width::Byte, Width::Word, Width::Byte][register % 4];
        self.trap(BAR + register as u64, width as u8, value.into());
        self.registers().store(register, width, value);
    }

    pub fn put(&mut self, at: u64, value: u64) {
        self.trap(at, 8, value);
        self.machine.ram.put(at, &value.to_le_bytes());
    }

    /// Acknowledges the interrupt, and takes the frames that have come.
    pub fn poll(&mut self) -> Vec<Vec<u8>> {
        match self.is_realtek() {
            true => self.set(0x3E, 0xFFFF),
            false => _ = self.registers().read(0xC0),
        }
        (0..SLOTS).map_while(|_| self.receive()).collect()
    }

    pub fn send(&mut self, frame: &[u8]) {
        for (at, bytes) in (OUTGOING..).step_by(8).zip(frame.chunks(8)) {
            self.put(at, number(bytes));
        }
        let (slot, length) = (self.sent % SLOTS, frame.len() as u64);
        let at = TRANSMIT_RING + 16 * slot;
        self.sent += 1;
        if self.is_realtek() {
            self.put(at + 8, OUTGOING);
            self.put(at, owned(slot) | 3 << 28 | length);
            self.set(0xD9, 0x40);
        } else {
            self.put(at, OUTGOING);
            self.put(at + 8, 0x0B << 24 | length);
            self.set(0x3818, (self.sent % SLOTS) as u32);
        }
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let slot = self.received % SLOTS;
        let descriptor = self.machine.ram.get(RECEIVE_RING + 16 * slot, 16);
        let (is_filled, length) = match self.machine.model {
            Model::Rtl8139 => (descriptor[3] & 0x80 == 0, descriptor[0].saturating_sub(4)),
            Model::E1000e => (descriptor[8] & 1 != 0, descriptor[12]),
            _ => (descriptor[12] & 1 != 0, descriptor[8]),
        };
        let buffer = is_filled.then_some(self.buffers[slot as usize])?;
        self.received += 1;
        self.refill(slot);
        if !self.is_realtek() {
            self.set(0x2818, slot as u32);
        }
        Some(self.machine.ram.get(buffer, length.into()))
    }

    fn refill(&mut self, slot: u64) {
        let buffer = BUFFERS + self.allocated % BUFFER_COUNT * BUFFER_BYTES;
        self.allocated += 1;
        self.buffers[slot as usize] = buffer;
        let at = RECEIVE_RING + 16 * slot;
        if self.is_realtek() {
            self.put(at + 8, buffer);
            self.put(at, owned(slot) | BUFFER_BYTES);
        } else {
            self.put(at, buffer);
            self.put(at + 8, 0);
        }
    }

    fn trap(&mut self, at: u64, bytes: u8, value: u64) {
        let Some(copy) = &mut self.copy else { return };
        if copy.trapped.contains(&GuestPhys(at & !0xFFF)) {
            let seen = (copy.devices).before_write(GuestPhys(at), bytes, value, &mut copy.dirty);
            copy.refusal = copy.refusal.take().or(seen.err());
        }
        copy.dirty.note(GuestPhys(at), bytes.into());
    }

    fn is_realtek(&self) -> bool {
        self.machine.model == Model::Rtl8139
    }
}

/// The flags of a Realtek descriptor that is given to the card.
fn owned(slot: u64) -> u64 {
    1 << 31 | u64::from(slot == SLOTS - 1) << 30
}
