//! One port of the simulated AHCI controller. Section numbers are those of AHCI 1.3.1.

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::regs::*;
use crate::ata::{Drive, Fault, Fis, Path};
use crate::number;
use crate::ram::Ram;

/// A command that the port has fetched.
struct Fetched {
    slot: u8,
    header: u64,
    fis: Fis,
    to_disk: bool,
    regions: Vec<(u64, usize)>,
}

pub struct Port {
    pub drive: Option<Drive>,
    /// Whether breaking a rule of the specification panics.
    pub strict: bool,
    pub link_resets: usize,
    ram: Ram,
    registers: [u32; 32],
    running: VecDeque<Fetched>,
    /// By an error, until the port is stopped (6.2.2).
    halted: bool,
    reset_since: Duration,
}

impl Port {
    pub fn new(drive: Option<Drive>, ram: Ram) -> Self {
        let mut port = Self {
            drive,
            strict: true,
            link_resets: 0,
            ram,
            registers: [0; 32],
            running: VecDeque::new(),
            halted: false,
            reset_since: Duration::ZERO,
        };
        port.reset();
        port
    }

    /// What GHC.HR does, which spares the two addresses (10.4.3).
    pub fn reset(&mut self) {
        self.registers[IS / 4..].fill(0);
        self.forget_commands();
        self.link_up();
    }

    pub fn read(&self, register: usize) -> u32 {
        self.registers[register / 4]
    }

    /// Changes a register as only the hardware can.
    pub fn set(&mut self, register: usize, value: u32) {
        self.registers[register / 4] = value;
    }

    pub fn write(&mut self, register: usize, value: u32, now: Duration) {
        let old = self.read(register);
        match register {
            CLB | CLBU => {
                self.rule(!self.has(CMD, CMD_CR), "the command list moved in use");
                self.set(register, value);
            }
            FB | FBU => {
                self.rule(!self.has(CMD, CMD_FR), "the FIS area moved in use");
                self.set(register, value);
            }
            IS | SERR => self.set(register, old & !value),
            IE => self.set(IE, value),
            CMD => self.write_command(old, value),
            SCTL => self.write_link_control(old, value, now),
            SACT | CI if !self.has(CMD, CMD_ST) => self.rule(false, "a stopped port was rung"),
            SACT => self.set(SACT, old | value),
            CI => (0..32)
                .filter(|slot| (value & !old) >> slot & 1 == 1)
                .for_each(|slot| self.issue(slot)),
            _ => {}
        }
    }

    /// Lets the engines that were told to stop do so, and ends the oldest command.
    pub fn step(&mut self) {
        for (switch, running) in [(CMD_ST, CMD_CR), (CMD_FRE, CMD_FR)] {
            if !self.has(CMD, switch) {
                self.lower(CMD, running);
            }
        }
        if self.halted || self.running.is_empty() {
            return;
        }
        match self.drive.as_ref().map(|drive| drive.fault) {
            None | Some(Some(Fault::Hang)) => self.set(TFD, TFD_BUSY),
            Some(_) => self.complete(),
        }
    }

    /// Queued commands may end in any order.
    pub fn reorder(&mut self, random: &mut Rng) {
        if self
            .running
            .iter()
            .all(|command| command.fis.tag().is_some())
        {
            random.shuffle(self.running.make_contiguous());
        }
    }

    fn write_command(&mut self, old: u32, new: u32) {
        let (rising, falling) = (new & !old, old & !new);
        if rising & CMD_ST != 0 {
            self.rule(old & CMD_CR == 0, "started before it had stopped");
            self.rule(old & CMD_FRE != 0, "started without a FIS area");
            self.rule(!self.has(TFD, TFD_BUSY), "started with a busy drive");
        }
        if falling & CMD_FRE != 0 {
            self.rule(old & CMD_CR == 0, "FIS receive stopped before the list");
        }
        if falling & CMD_ST != 0 {
            self.forget_commands();
        }
        let running = CMD_CR | CMD_FR;
        self.set(CMD, new & !running | old & running);
        for (switch, running) in [(CMD_ST, CMD_CR), (CMD_FRE, CMD_FR)] {
            if new & switch != 0 {
                self.raise(CMD, running);
            }
        }
    }

    fn write_link_control(&mut self, old: u32, new: u32, now: Duration) {
        self.set(SCTL, new);
        if old & DET == 0 && new & DET != 0 {
            self.rule(!self.has(CMD, CMD_ST), "COMRESET on a started port");
            self.reset_since = now;
            self.set(SSTS, 0);
            self.set(TFD, TFD_BUSY);
        } else if old & DET != 0 && new & DET == 0 {
            let pulse = now - self.reset_since;
            self.rule(pulse >= Duration::from_millis(1), "COMRESET was too short");
            self.link_resets += 1;
            self.raise(SERR, SERR_EXCHANGED);
            self.link_up();
        }
    }

    fn link_up(&mut self) {
        let Some(drive) = &mut self.drive else {
            return self.set(TFD, 0x7F);
        };
        drive.reset();
        let signature = drive.signature;
        self.set(SIG, signature);
        self.set(SSTS, SSTS_ACTIVE);
        self.set(TFD, TFD_READY);
    }

    fn forget_commands(&mut self) {
        self.running.clear();
        self.halted = false;
        self.set(CI, 0);
        self.set(SACT, 0);
    }

    fn issue(&mut self, slot: u8) {
        self.raise(CI, 1 << slot);
        if self.halted {
            return;
        }
        let Some(command) = self.fetch(slot) else {
            return self.bus_error();
        };
        let queued = command.fis.tag().is_some();
        let mut others = self.running.iter();
        let alike = others.all(|other| other.fis.tag().is_some() == queued);
        self.rule(alike, "queued and non-queued commands were mixed");
        let direction = command.to_disk == command.fis.is_to_disk();
        self.rule(direction, "the header's direction is not the command's");
        if let Some(tag) = command.fis.tag() {
            self.rule(tag == slot, "a tag is not its slot's number");
            self.rule(self.has(SACT, 1 << tag), "a tag was issued before SACT");
            self.lower(CI, 1 << slot);
        }
        self.set(SSTS, SSTS_ACTIVE);
        self.running.push_back(command);
    }

    fn fetch(&self, slot: u8) -> Option<Fetched> {
        let load = |address, length| self.ram.dma(address, length, |bytes| bytes.to_vec());
        let address = (self.address(CLB) & !0x3FF) + 32 * u64::from(slot);
        let header = load(address, 16)?;
        self.rule(header[0] & 0x1F == 5, "a register FIS has five words");
        self.rule(header[4..8] == [0; 4], "the byte count was not cleared");
        self.rule(header[8] & 0x7F == 0, "an unaligned command table");
        let descriptors = number(&header[2..4]) as usize;
        let table = load(number(&header[8..]) & !0x7F, 0x80 + 16 * descriptors)?;
        let region = |entry: &[u8]| {
            let last_byte = number(&entry[12..]) & 0x3F_FFFF;
            (number(&entry[..8]), last_byte as usize + 1)
        };
        Some(Fetched {
            slot,
            header: address,
            fis: Fis(*table.first_chunk()?),
            to_disk: header[0] & 1 << 6 != 0,
            regions: table[0x80..].chunks(16).map(region).collect(),
        })
    }

    fn complete(&mut self) {
        let command = self.running.pop_front().expect("a running command");
        let load = |&(address, length): &_| self.ram.dma(address, length, |bytes| bytes.to_vec());
        let Some(pieces) = command.regions.iter().map(load).collect::<Option<Vec<_>>>() else {
            return self.bus_error();
        };
        let mut data = pieces.concat();
        let drive = self.drive.as_mut().expect("a drive");
        let Some(moved) = drive.run(command.fis, &mut data) else {
            self.halted = true;
            return self.receive_fis(0x40, 0x34, TFD_ABORTED, IS_TFES);
        };
        let mut rest = data.as_slice();
        for &(address, length) in command.regions.iter().filter(|_| !command.to_disk) {
            let piece = rest.split_off(..length).expect("a piece for each region");
            self.store(address, piece);
        }
        // The byte count need not be kept for queued commands (5.4.1), and QEMU does not.
        if let Some(tag) = command.fis.tag() {
            self.lower(SACT, 1 << tag);
            return self.receive_fis(0x58, 0xA1, TFD_READY, IS_SDBS);
        }
        self.store(command.header + 4, &(moved as u32).to_le_bytes());
        self.lower(CI, 1 << command.slot);
        match command.fis.path() {
            Path::Pio | Path::PioMultiple if !command.to_disk => {
                self.receive_fis(0x20, 0x5F, TFD_READY, IS_PSS)
            }
            _ => self.receive_fis(0x40, 0x34, TFD_READY, IS_DHRS),
        }
    }

    fn receive_fis(&mut self, offset: u64, kind: u8, status: u32, interrupt: u32) {
        let fis = [kind, 0x40, status as u8, (status >> 8) as u8];
        self.store((self.address(FB) & !0xFF) + offset, &fis);
        self.set(TFD, status);
        self.raise(IS, interrupt);
    }

    fn store(&mut self, address: u64, bytes: &[u8]) {
        let copy = |into: &mut [u8]| into.copy_from_slice(bytes);
        if self.ram.dma(address, bytes.len(), copy).is_none() {
            self.bus_error();
        }
    }

    fn bus_error(&mut self) {
        self.rule(false, "DMA to an address where there is no buffer");
        self.halted = true;
        self.raise(IS, IS_HBFS);
    }

    fn rule(&self, kept: bool, broken: &str) {
        assert!(kept || !self.strict, "against AHCI: {broken}");
    }

    fn address(&self, register: usize) -> u64 {
        u64::from(self.read(register)) | u64::from(self.read(register + 4)) << 32
    }

    fn has(&self, register: usize, bits: u32) -> bool {
        self.read(register) & bits != 0
    }

    fn raise(&mut self, register: usize, bits: u32) {
        self.registers[register / 4] |= bits;
    }

    fn lower(&mut self, register: usize, bits: u32) {
        self.registers[register / 4] &= !bits;
    }
}
