//! One channel of the simulated IDE controller: two devices, an interrupt line and a bus master.

use lostwax_hal::Width;

use super::device::Device;
use super::regs::*;
use crate::ata::{Drive, Fis};
use crate::number;
use crate::ram::Ram;

pub struct Channel {
    /// Whether breaking a rule of the specifications panics.
    pub strict: bool,
    /// How often the interrupt line has risen.
    pub interrupts: usize,
    pub line: bool,
    pub resets: usize,
    pub bm_status: u8,
    bm_command: u8,
    bm_table: u32,
    devices: [Option<Device>; 2],
    selected: usize,
    control: u8,
    ram: Ram,
}

impl Channel {
    pub fn new(drives: [Option<Drive>; 2], ram: Ram) -> Self {
        Self {
            strict: true,
            interrupts: 0,
            line: false,
            resets: 0,
            bm_status: 0,
            bm_command: 0,
            bm_table: 0,
            devices: drives.map(|drive| drive.map(Device::new)),
            selected: 0,
            control: 0,
            ram,
        }
    }

    pub fn drive(&mut self, unit: usize) -> &mut Drive {
        &mut self.devices[unit].as_mut().expect("a drive").drive
    }

    pub fn read(&mut self, register: usize, width: Width) -> u32 {
        let value = match register {
            DATA => (0..width.bytes())
                .map(|n| u32::from(self.read_data()) << (8 * n))
                .sum(),
            BM_TABLE => self.bm_table,
            _ => self.read_byte(register).into(),
        };
        self.settle(register, width);
        value
    }

    pub fn write(&mut self, register: usize, width: Width, value: u32) {
        let byte = value as u8;
        match register {
            DATA => value.to_le_bytes()[..width.bytes()]
                .iter()
                .for_each(|&byte| {
                    let taken = self.device().and_then(|device| device.write_data(byte));
                    self.rule(taken.is_some(), "data was written unasked");
                }),
            FEATURES..=COMMAND => self.write_taskfile(register, byte),
            CONTROL => self.write_control(byte),
            BM_COMMAND => self.write_bm_command(byte),
            BM_STATUS => {
                let cleared = byte & (BM_ERROR | BM_INTERRUPT);
                self.bm_status = self.bm_status & !(cleared | BM_CAPABLE) | byte & BM_CAPABLE;
            }
            BM_TABLE => self.bm_table = value & !3,
            _ => {}
        }
        self.settle(register, width);
    }

    pub fn step(&mut self) {
        if self.control & SRST == 0 {
            self.devices.iter_mut().flatten().for_each(Device::step);
        }
        let request = self.device().and_then(|device| device.dma_request());
        if let Some(fis) = request.filter(|_| self.bm_status & BM_ACTIVE != 0) {
            self.bm_status &= !BM_ACTIVE;
            if self.transfer(fis).is_none() {
                self.rule(false, "DMA to or from where there is no buffer");
                self.bm_status |= BM_ERROR;
            }
        }
        self.drive_line();
    }

    fn read_data(&mut self) -> u8 {
        let byte = self.device().and_then(Device::read_data);
        self.rule(byte.is_some(), "data was read unasked");
        byte.unwrap_or(0xFF)
    }

    fn read_byte(&mut self, register: usize) -> u8 {
        let earlier = usize::from(self.control & HOB != 0);
        // The first device answers for a second that is missing. Otherwise the bus floats.
        let absent = if self.devices[0].is_some() { 0 } else { 0x7F };
        match (register, self.device()) {
            (BM_COMMAND, _) => self.bm_command,
            (BM_STATUS, _) => self.bm_status,
            (STATUS | ALT_STATUS, Some(device)) => {
                device.interrupt_pending &= register == ALT_STATUS;
                device.status()
            }
            (ERROR, Some(device)) => device.error,
            (DEVICE, Some(device)) => device.registers[DEVICE][0],
            (COUNT..=LBA_HIGH, Some(device)) => device.registers[register][earlier],
            _ => absent,
        }
    }

    fn write_taskfile(&mut self, register: usize, value: u8) {
        if self
            .device()
            .is_some_and(|device| device.status() & (BSY | DRQ) != 0)
        {
            return self.rule(false, "the task file was written during a command");
        }
        self.control &= !HOB;
        if register == COMMAND {
            return self
                .device()
                .into_iter()
                .for_each(|device| device.begin(value));
        }
        for device in self.devices.iter_mut().flatten() {
            device.write(register, value);
        }
        if register == DEVICE {
            self.selected = usize::from(value & DEV != 0);
        }
    }

    fn write_control(&mut self, value: u8) {
        if value & !self.control & SRST != 0 {
            self.resets += 1;
            self.selected = 0;
            self.devices.iter_mut().flatten().for_each(Device::reset);
        }
        self.control = value;
    }

    fn write_bm_command(&mut self, value: u8) {
        let (started, changed) = (self.bm_command & BM_START != 0, self.bm_command ^ value);
        self.rule(
            !started || changed & BM_TO_MEMORY == 0,
            "the direction changed in use",
        );
        if changed & BM_START != 0 {
            self.bm_status = self.bm_status & !BM_ACTIVE | value & BM_START;
        }
        self.bm_command = value & (BM_START | BM_TO_MEMORY);
    }

    fn transfer(&mut self, fis: Fis) -> Option<()> {
        let to_memory = self.bm_command & BM_TO_MEMORY != 0;
        self.rule(
            to_memory != fis.is_to_disk(),
            "the direction is not the command's",
        );
        let length = self.device()?.drive.length(fis);
        let (mut regions, mut data, mut last) = (Vec::new(), Vec::new(), false);
        while data.len() < length {
            let place = u64::from(self.bm_table) + 8 * regions.len() as u64;
            let entry = self
                .ram
                .dma(place, 8, |bytes| bytes.to_vec())
                .filter(|_| !last)?;
            let (address, bytes) = (
                number(&entry[..4]),
                (number(&entry[4..6]) + 0xFFFF) % 0x1_0000 + 1,
            );
            self.rule(
                address % 0x1_0000 + bytes <= 0x1_0000,
                "a region crosses 64 KiB",
            );
            self.ram.dma(address, bytes as usize, |bytes| {
                data.extend_from_slice(bytes)
            })?;
            regions.push((address, bytes as usize));
            last = entry[7] & 0x80 != 0;
        }
        self.rule(
            last && data.len() == length,
            "the table is longer than the transfer",
        );
        if self.device()?.run(fis, &mut data) && to_memory {
            let mut rest = data.as_slice();
            for (address, length) in regions {
                let piece = rest.split_off(..length)?;
                self.ram
                    .dma(address, length, |bytes| bytes.copy_from_slice(piece))?;
            }
        }
        Some(())
    }

    fn settle(&mut self, register: usize, width: Width) {
        let proper = if register == BM_TABLE {
            Width::Dword
        } else {
            Width::Byte
        };
        self.rule(
            register == DATA || width == proper,
            "an access of the wrong width",
        );
        self.drive_line();
    }

    fn drive_line(&mut self) {
        let line = self.control & NIEN == 0 && self.device().is_some_and(|d| d.interrupt_pending);
        if line && !self.line {
            self.interrupts += 1;
            self.bm_status |= BM_INTERRUPT;
        }
        self.line = line;
    }

    fn device(&mut self) -> Option<&mut Device> {
        self.devices[self.selected].as_mut()
    }

    fn rule(&self, kept: bool, broken: &str) {
        assert!(kept || !self.strict, "against ATA: {broken}");
    }
}
