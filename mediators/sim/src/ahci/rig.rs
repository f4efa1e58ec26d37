//! An AHCI driver after the manner of Linux's: queued commands, interrupts, and an error handler.

use std::collections::BTreeMap;
use std::mem;
use std::time::Duration;

use fastrand::Rng;
use lostwax_hal::Width;
use lostwax_mediators::storage::{Mediator, Place};

use super::guest::{self, DATA, FIS_AREA, LIST, ROOT};
use super::hba::Hba;
use super::regs::*;
use crate::ata::driver::{Cpu, DriverRig, Job, Machine};
use crate::ata::*;
use crate::clock::FakeClock;
use crate::ram::RAM_BYTES;

pub type AhciRig = DriverRig<Hba>;

/// Where the error log is read to.
const LOG: u64 = 0xA00;

impl Machine for Hba {
    fn assemble(drive: Drive, clock: FakeClock, _: &mut Rng) -> (Self, Box<dyn Mediator>) {
        let mut hba = Hba::new([None, Some(drive)]);
        hba.clock = clock;
        let mediator = hba.probe().remove(0);
        hba.set_free_running(true);
        (hba, mediator)
    }

    fn work(&self, random: &mut Rng) {
        self.port(ROOT).reorder(random);
        self.step();
    }

    async fn drive(self, cpu: Cpu) {
        self.set_free_running(false);
        let mut driver = Driver {
            hba: self,
            cpu,
            flying: BTreeMap::new(),
            free: DATA,
        };
        driver.start().await;
        let mut next = None;
        loop {
            if driver.cpu.takes_reset() {
                driver.reset().await;
            }
            if driver.hba.is_interrupting() {
                driver.handle_interrupt().await;
            }
            next = next.or_else(|| driver.choose());
            match next.take_if(|(flight, _)| driver.has_room(flight)) {
                Some((flight, data)) => driver.issue(flight, &data).await,
                None => driver.cpu.pause().await,
            }
        }
    }
}

struct Flight {
    id: u64,
    fis: Fis,
    address: u64,
    length: usize,
}

struct Driver {
    hba: Hba,
    cpu: Cpu,
    flying: BTreeMap<u8, Flight>,
    /// The start of the memory that no command in flight uses.
    free: u64,
}

impl Driver {
    async fn read(&self, register: usize) -> u32 {
        self.cpu.read(place(port_register(ROOT, register))).await
    }

    async fn write(&self, register: usize, value: u32) {
        self.cpu
            .write(place(port_register(ROOT, register)), value)
            .await;
    }

    async fn wait_until_clear(&self, register: usize, bits: u32) {
        while self.read(register).await & bits != 0 {
            self.cpu.pause().await;
        }
    }

    async fn start(&self) {
        self.cpu.write(place(GHC), GHC_AE | GHC_IE).await;
        let interrupts = IS_DHRS | IS_PSS | IS_SDBS | IS_TFES;
        let setup = [
            (CLB, LIST as u32),
            (CLBU, 0),
            (FB, FIS_AREA as u32),
            (FBU, 0),
            (IE, interrupts),
        ];
        for (register, value) in setup
            .into_iter()
            .chain([(CMD, CMD_FRE), (CMD, CMD_FRE | CMD_ST)])
        {
            self.write(register, value).await;
        }
    }

    fn choose(&self) -> Option<(Flight, Vec<u8>)> {
        let (id, job, data) = self.cpu.next_job()?;
        // The tag comes later, with the slot.
        let fis = match (job, self.cpu.random().u8(..8)) {
            (Job::Read { lba, sectors }, 0) => Fis::command(READ_SECTORS_EXT, lba, sectors),
            (Job::Read { lba, sectors }, 1) => Fis::command(READ_DMA_EXT, lba, sectors),
            (Job::Read { lba, sectors }, _) => Fis::queued(READ_QUEUED, 0, lba, sectors),
            (Job::Write { lba, sectors, fua }, 0 | 1) => Fis::command(
                if fua {
                    WRITE_DMA_FUA_EXT
                } else {
                    WRITE_DMA_EXT
                },
                lba,
                sectors,
            ),
            (Job::Write { lba, sectors, fua }, _) => {
                Fis::queued(WRITE_QUEUED, 0, lba, sectors).device(0x40 | u8::from(fua) << 7)
            }
            (Job::Trim { blocks }, 0..4) => Fis::trim(blocks),
            (Job::Trim { blocks }, _) => Fis::queued(SEND_QUEUED, 0, 0, blocks),
            (Job::Other(fis), _) => fis,
        };
        Some((
            Flight {
                id,
                fis,
                address: 0,
                length: data.len(),
            },
            data,
        ))
    }

    fn has_room(&self, flight: &Flight) -> bool {
        let mut all = self.flying.values().chain([flight]);
        self.flying.is_empty()
            || (all.all(|flight| flight.fis.tag().is_some())
                && self.flying.len() < 32
                && self.free + flight.length as u64 <= RAM_BYTES)
    }

    async fn issue(&mut self, mut flight: Flight, data: &[u8]) {
        let first = self.cpu.random().u8(..32);
        let mut slots = (first..first + 32).map(|slot| slot % 32);
        let slot = slots
            .find(|slot| !self.flying.contains_key(slot))
            .expect("a free slot");
        flight.address = if self.flying.is_empty() {
            DATA
        } else {
            self.free
        };
        self.free = flight.address + data.len() as u64;
        self.hba.ram.put(flight.address, data);
        if flight.fis.tag().is_some() {
            flight.fis.0[12] = slot << 3;
            self.write(SACT, 1 << slot).await;
        }
        let regions = self.cpu.scatter(flight.address, data.len());
        guest::prepare(&self.hba.ram, slot, flight.fis, &regions);
        self.flying.insert(slot, flight);
        self.write(CI, 1 << slot).await;
    }

    async fn handle_interrupt(&mut self) {
        let status = self.read(IS).await;
        self.write(IS, status).await;
        let busy = self.read(CI).await | self.read(SACT).await;
        for (_, flight) in self.flying.extract_if(.., |slot, _| busy >> slot & 1 == 0) {
            let length = if flight.fis.is_read() {
                flight.length
            } else {
                0
            };
            self.cpu
                .complete(flight.id, Some(self.hba.ram.get(flight.address, length)));
        }
        if status & IS_TFES != 0 {
            self.stop().await;
            self.resume().await;
        }
    }

    async fn reset(&mut self) {
        self.stop().await;
        let kind = self.cpu.random().u8(..4);
        match kind {
            0 => {
                self.write(SCTL, 1).await;
                self.hba.clock.advance(Duration::from_millis(1));
                self.write(SCTL, 0).await;
                self.write(SERR, u32::MAX).await;
            }
            1 => {
                self.cpu.write(place(GHC), GHC_AE | GHC_HR).await;
                return self.start().await;
            }
            2 => {
                self.write(CMD, CMD_FRE | CMD_ST).await;
                self.run_polled(Fis::control(true), &[]).await;
                return self.run_polled(Fis::control(false), &[]).await;
            }
            _ => {}
        }
        self.resume().await;
    }

    /// Takes back every command in flight.
    async fn stop(&mut self) {
        self.write(CMD, CMD_FRE).await;
        self.wait_until_clear(CMD, CMD_CR).await;
        self.write(IS, u32::MAX).await;
        for flight in mem::take(&mut self.flying).into_values() {
            self.cpu.complete(flight.id, None);
        }
    }

    async fn resume(&self) {
        self.write(CMD, CMD_FRE | CMD_ST).await;
        let read_log = Fis::command(READ_LOG_EXT, QUEUE_ERROR_LOG, 1);
        self.run_polled(read_log, &[(LOG, 512)]).await;
    }

    async fn run_polled(&self, fis: Fis, regions: &[(u64, u32)]) {
        guest::prepare(&self.hba.ram, 0, fis, regions);
        self.write(CI, 1).await;
        self.wait_until_clear(CI, 1).await;
        self.write(IS, u32::MAX).await;
    }
}

fn place(offset: usize) -> Place {
    Place {
        window: 0,
        offset,
        width: Width::Dword,
    }
}
