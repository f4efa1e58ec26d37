//! A guest's accesses to the mediated channel, one at a time.

use lostwax_hal::Width;
use lostwax_mediators::storage::{Mediator, Place};

use super::controller::{Controller, Position};
use super::regs::*;
use crate::ata::{Fis, Path};

pub const TABLE: u64 = 0x400;
/// Memory from here on is free for data.
pub const BUFFER: u64 = 0x4000;

/// Where a register of the channel is, in the mediator's windows.
pub fn place(controller: &Controller, channel: usize, register: usize, width: Width) -> Place {
    let (window, offset) = match register {
        ..CONTROL => (0, register),
        CONTROL => (1, controller.control_offset()),
        _ => (2, 8 * channel + register - BM_COMMAND),
    };
    Place {
        window,
        offset,
        width,
    }
}

/// The writes that select a device and load its task file, as Linux makes them.
pub fn loads(fis: Fis, unit: usize) -> Vec<(usize, u8)> {
    let device = (DEVICE, fis.0[7] & !DEV | (unit as u8 * DEV));
    let bytes = |places: [usize; 5]| (FEATURES..).zip(places.map(|n| fis.0[n]));
    let earlier = bytes([11, 13, 8, 9, 10]).filter(|_| !fis.is_short());
    let latest = bytes([3, 12, 4, 5, 6]);
    [device].into_iter().chain(earlier).chain(latest).collect()
}

/// The bus master's command for a transfer, less its start bit.
pub fn direction(fis: Fis) -> u8 {
    if fis.is_to_disk() { 0 } else { BM_TO_MEMORY }
}

/// Fills the table with `regions`, each an address and a length.
pub fn describe(controller: &Controller, regions: &[(u64, u32)]) {
    let mut table = Vec::new();
    for &(address, bytes) in regions {
        let (mut address, end) = (
            u64::from(address as u32),
            u64::from(address as u32) + u64::from(bytes),
        );
        while address < end && table.len() < 0x400 {
            let next = end.min((address | 0xFFFF) + 1);
            table.extend((address & 0xFFFF_FFFF | ((next - address) & 0xFFFF) << 32).to_le_bytes());
            address = next;
        }
    }
    table.last_mut().into_iter().for_each(|flags| *flags = 0x80);
    controller.ram.put(TABLE, &table);
}

pub struct Guest {
    pub mediator: Box<dyn Mediator>,
    /// The device that it drives, which must be on the mediated channel.
    pub at: Position,
    pub controller: Controller,
}

impl Guest {
    pub fn load(&mut self, register: usize, width: Width) -> u32 {
        let place = place(&self.controller, self.at.channel, register, width);
        self.mediator
            .guest_read(place)
            .expect("no read has to wait")
    }

    pub fn store(&mut self, register: usize, width: Width, value: u32) {
        let place = place(&self.controller, self.at.channel, register, width);
        self.mediator
            .guest_write(place, value)
            .expect("no write has to wait");
    }

    pub fn read(&mut self, register: usize) -> u8 {
        self.load(register, Width::Byte) as u8
    }

    pub fn write(&mut self, register: usize, value: u8) {
        self.store(register, Width::Byte, value.into());
    }

    /// Gives a command, and starts the bus master on `regions` if it needs that.
    pub fn issue(&mut self, fis: Fis, regions: &[(u64, u32)]) {
        for (register, value) in loads(fis, self.at.unit) {
            self.write(register, value);
        }
        if fis.path() != Path::Dma {
            return self.write(COMMAND, fis.opcode());
        }
        describe(&self.controller, regions);
        self.store(BM_TABLE, Width::Dword, TABLE as u32);
        self.write(BM_COMMAND, direction(fis));
        self.write(COMMAND, fis.opcode());
        self.write(BM_COMMAND, direction(fis) | BM_START);
    }

    /// What an interrupt handler does. Returns the bus master's status and the device's.
    pub fn acknowledge(&mut self) -> (u8, u8) {
        let (dma, command) = (self.read(BM_STATUS), self.read(BM_COMMAND));
        self.write(BM_COMMAND, command & !BM_START);
        let status = self.read(STATUS);
        self.write(BM_STATUS, dma);
        (dma, status)
    }

    pub fn read_data(&mut self, length: usize, width: Width) -> Vec<u8> {
        let access = |_| {
            self.load(DATA, width)
                .to_le_bytes()
                .into_iter()
                .take(width.bytes())
        };
        (0..length / width.bytes()).flat_map(access).collect()
    }

    pub fn write_data(&mut self, data: &[u8], width: Width) {
        for bytes in data.chunks(width.bytes()) {
            self.store(DATA, width, crate::number(bytes) as u32);
        }
    }

    /// A software reset, which leaves interrupts on.
    pub fn reset(&mut self) {
        self.write(CONTROL, SRST);
        self.acknowledge();
        self.write(CONTROL, 0);
        self.controller.step();
    }

    /// Every register that can be read without changing anything, with both bytes of each field.
    pub fn all_registers(&mut self) -> Vec<u32> {
        let mut values = vec![self.load(BM_TABLE, Width::Dword)];
        for control in [HOB, 0] {
            self.write(CONTROL, control);
            let registers = (ERROR..=DEVICE).chain([ALT_STATUS, BM_COMMAND, BM_STATUS]);
            values.extend(registers.map(|register| self.load(register, Width::Byte)));
        }
        values
    }
}
