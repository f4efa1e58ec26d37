//! A guest's AHCI driver, whose every register access goes through the mediator.

use lostwax_hal::Width;
use lostwax_mediators::storage::{Busy, Mediator, Place};

use super::hba::Hba;
use super::regs::*;
use crate::ata::Fis;
use crate::ram::Ram;

/// The mediated port.
pub const ROOT: usize = 1;

pub const LIST: u64 = 0x400;
pub const FIS_AREA: u64 = 0x800;
pub const TABLES: u64 = 0x1000;
/// Memory from here on is free for data.
pub const DATA: u64 = 0x4000;

pub struct Guest {
    pub mediator: Box<dyn Mediator>,
    /// The port that it drives.
    pub port: usize,
    hba: Hba,
}

impl Guest {
    pub fn new(mediator: Box<dyn Mediator>, hba: Hba) -> Self {
        let port = ROOT;
        Self {
            mediator,
            port,
            hba,
        }
    }

    pub fn read_at(&mut self, offset: usize) -> u32 {
        let place = Place {
            window: 0,
            offset,
            width: Width::Dword,
        };
        self.mediator
            .guest_read(place)
            .expect("no read has to wait")
    }

    /// `lanes` has all ones in the bytes of `value` to write.
    pub fn write_at(&mut self, offset: usize, value: u32, lanes: u32) -> Result<(), Busy> {
        let shift = lanes.trailing_zeros();
        let widths = [Width::Byte, Width::Word, Width::Dword];
        let width = widths
            .into_iter()
            .find(|width| width.mask() == lanes >> shift);
        let place = Place {
            window: 0,
            offset: offset + shift as usize / 8,
            width: width.expect("the lanes of one access"),
        };
        self.mediator.guest_write(place, (value & lanes) >> shift)
    }

    pub fn read(&mut self, register: usize) -> u32 {
        self.read_at(port_register(self.port, register))
    }

    pub fn try_write(&mut self, register: usize, value: u32, lanes: u32) -> Result<(), Busy> {
        let offset = port_register(self.port, register);
        self.write_at(offset, value, lanes)
    }

    pub fn write(&mut self, register: usize, value: u32) {
        assert_eq!(self.try_write(register, value, u32::MAX), Ok(()));
    }

    pub fn write_host_control(&mut self, value: u32) -> Result<(), Busy> {
        self.write_at(GHC, value, u32::MAX)
    }

    /// Brings up a stopped port, with interrupts.
    pub fn start(&mut self) {
        assert_eq!(self.write_host_control(GHC_AE | GHC_IE), Ok(()));
        for (register, address) in [(CLB, LIST), (CLBU, 0), (FB, FIS_AREA), (FBU, 0)] {
            self.write(register, address as u32);
        }
        self.write(IE, IS_DHRS | IS_PSS | IS_SDBS | IS_TFES);
        self.write(CMD, CMD_FRE);
        self.write(CMD, CMD_FRE | CMD_ST);
    }

    /// Stops and starts the command list, as after an error.
    pub fn restart(&mut self) {
        self.write(CMD, CMD_FRE);
        self.hba.step();
        self.acknowledge();
        self.write(CMD, CMD_FRE | CMD_ST);
    }

    /// Clears the port's interrupts, and returns them.
    pub fn acknowledge(&mut self) -> u32 {
        let status = self.read(IS);
        self.write(IS, status);
        status
    }

    pub fn prepare(&self, slot: u8, fis: Fis, regions: &[(u64, u32)]) {
        prepare(&self.hba.ram, slot, fis, regions);
    }

    pub fn issue(&mut self, slot: u8, fis: Fis, regions: &[(u64, u32)]) {
        self.prepare(slot, fis, regions);
        if fis.tag().is_some() {
            self.write(SACT, 1 << slot);
        }
        self.write(CI, 1 << slot);
    }

    pub fn header(&self, slot: u8) -> Vec<u8> {
        self.hba.ram.get(header_address(slot), 16)
    }

    /// CI and SACT.
    pub fn doorbells(&mut self) -> (u32, u32) {
        (self.read(CI), self.read(SACT))
    }

    /// Every register of the controller that is not zero, with its offset.
    pub fn all_registers(&mut self) -> Vec<(usize, u32)> {
        let offsets = (0..port_register(4, 0)).step_by(4);
        let registers = offsets.map(|n| (n, self.read_at(n)));
        registers.filter(|&(_, value)| value != 0).collect()
    }
}

/// Fills a slot, for a transfer through `regions`, each an address and a length.
pub fn prepare(ram: &Ram, slot: u8, fis: Fis, regions: &[(u64, u32)]) {
    let table = TABLES + 0x100 * u64::from(slot);
    ram.put(table, &fis.0);
    for (n, &(address, bytes)) in (0..).zip(regions) {
        let entry = [address, u64::from(bytes - 1) << 32].map(u64::to_le_bytes);
        let at = table + 0x80 + 16 * n;
        ram.put(at, entry.as_flattened());
    }
    let flags = 5 | u64::from(fis.is_to_disk()) << 6 | (regions.len() as u64) << 16;
    let header = [flags, table].map(u64::to_le_bytes);
    let at = header_address(slot);
    ram.put(at, header.as_flattened());
}

pub fn header_address(slot: u8) -> u64 {
    LIST + 32 * u64::from(slot)
}
