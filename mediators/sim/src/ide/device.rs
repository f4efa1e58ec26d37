//! A drive's end of a parallel ATA cable: its task file, and the protocols of its commands.

use std::mem;

use super::regs::*;
use crate::ata::{Drive, Fault, Fis, Path};

enum Phase {
    Idle,
    Resetting,
    /// Busy with a command, and with any data that the host has written.
    Working(Fis, Vec<u8>),
    Dma(Fis),
    /// With the bytes that are left, and the size of a block.
    Sending(Vec<u8>, usize),
    Receiving(Fis, Vec<u8>),
}

pub struct Device {
    pub drive: Drive,
    /// By offset. Each holds its latest byte, and the one before.
    pub registers: [[u8; 2]; 7],
    pub error: u8,
    pub interrupt_pending: bool,
    idle_status: u8,
    phase: Phase,
}

impl Device {
    pub fn new(drive: Drive) -> Self {
        let (registers, phase) = (Default::default(), Phase::Idle);
        let mut device = Self {
            drive,
            registers,
            error: 0,
            interrupt_pending: false,
            idle_status: 0,
            phase,
        };
        device.show_signature();
        device
    }

    pub fn status(&self) -> u8 {
        match self.phase {
            Phase::Idle => self.idle_status,
            Phase::Resetting | Phase::Working(..) => BSY,
            Phase::Dma(_) | Phase::Sending(..) | Phase::Receiving(..) => IDLE | DRQ,
        }
    }

    pub fn write(&mut self, register: usize, value: u8) {
        self.registers[register] = [value, self.registers[register][0]];
    }

    pub fn begin(&mut self, opcode: u8) {
        let [_, features, count, low, mid, high, [device, _]] = self.registers;
        let lba = u64::from_le_bytes([low[0], mid[0], high[0], low[1], mid[1], high[1], 0, 0]);
        let fis = Fis::command(opcode, lba, u16::from_le_bytes(count));
        let fis = fis.features(u16::from_le_bytes(features)).device(device);
        self.interrupt_pending = false;
        self.phase = match fis.path() {
            Path::Dma => Phase::Dma(fis),
            _ if fis.is_to_disk() => Phase::Receiving(fis, Vec::new()),
            _ => Phase::Working(fis, vec![0; self.drive.length(fis)]),
        };
    }

    pub fn reset(&mut self) {
        self.drive.reset();
        self.interrupt_pending = false;
        self.phase = Phase::Resetting;
    }

    pub fn step(&mut self) {
        match mem::replace(&mut self.phase, Phase::Idle) {
            Phase::Resetting => self.show_signature(),
            Phase::Working(fis, mut data) if !self.hangs() => {
                if self.run(fis, &mut data) && !fis.is_to_disk() && !data.is_empty() {
                    data.reverse();
                    self.phase = Phase::Sending(data, self.block_bytes(fis));
                }
            }
            phase => self.phase = phase,
        }
    }

    /// The command whose data the bus master may move now.
    pub fn dma_request(&self) -> Option<Fis> {
        match self.phase {
            Phase::Dma(fis) if !self.hangs() => Some(fis),
            _ => None,
        }
    }

    /// Ends a command with an interrupt, and says whether it succeeded.
    pub fn run(&mut self, fis: Fis, data: &mut [u8]) -> bool {
        let succeeded = self.drive.run(fis, data).is_some();
        (self.idle_status, self.error) = if succeeded {
            (IDLE, 0)
        } else {
            (IDLE | ERR, ABRT)
        };
        self.phase = Phase::Idle;
        self.interrupt_pending = true;
        succeeded
    }

    pub fn read_data(&mut self) -> Option<u8> {
        let Phase::Sending(rest, block) = &mut self.phase else {
            return None;
        };
        let byte = rest.pop();
        match rest.len() {
            0 => self.phase = Phase::Idle,
            left => self.interrupt_pending |= left.is_multiple_of(*block),
        }
        byte
    }

    pub fn write_data(&mut self, byte: u8) -> Option<()> {
        let Phase::Receiving(fis, data) = &mut self.phase else {
            return None;
        };
        data.push(byte);
        let (fis, moved) = (*fis, data.len());
        if moved == self.drive.length(fis) {
            self.phase = Phase::Working(fis, mem::take(data));
        } else {
            self.interrupt_pending |= moved.is_multiple_of(self.block_bytes(fis));
        }
        Some(())
    }

    fn block_bytes(&self, fis: Fis) -> usize {
        let sectors = match fis.path() {
            Path::PioMultiple => usize::from(self.drive.identity[59] as u8),
            _ => 1,
        };
        sectors * self.drive.medium.sector_bytes() as usize
    }

    fn hangs(&self) -> bool {
        self.drive.fault == Some(Fault::Hang)
    }

    fn show_signature(&mut self) {
        let signature = self.drive.signature.to_le_bytes();
        self.registers = Default::default();
        for (register, byte) in (COUNT..).zip(signature) {
            self.write(register, byte);
        }
        // An optical drive is not ready until it has had a command of its own kind.
        (self.idle_status, self.error) = (if signature[3] == 0 { IDLE } else { 0 }, 1);
    }
}
