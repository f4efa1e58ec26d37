//! An IDE driver that moves its data by DMA, and never writes the control register.

use std::mem;

use fastrand::Rng;
use lostwax_hal::Width;
use lostwax_mediators::storage::{Mediator, Place};

use super::work::{IDENTITY, Kind};
use super::{Board, Guest};
use crate::ata::*;
use crate::clock::FakeClock;
use crate::ide::controller::{Controller, Position};
use crate::ide::guest::{self, TABLE};
use crate::ide::regs::*;
use crate::medium::Medium;
use crate::ram::Ram;

/// A controller, and where its disk is.
pub type Cable = (Controller, Position);

impl Board for Cable {
    fn assemble(disk: Medium, clock: FakeClock, model: u64, crowded: bool) -> Self {
        let mut places = Position::ALL;
        Rng::with_seed(model).shuffle(&mut places);
        let drives = [Some(Drive::on(disk, "root")), crowded.then(Drive::optical)];
        let drives = places.into_iter().zip(drives.into_iter().flatten());
        let mut controller = Controller::new(drives, model % 2 == 1);
        controller.clock = clock;
        (controller, places[0])
    }

    fn mediator(&self) -> Box<dyn Mediator> {
        self.0.probe().remove(0)
    }

    fn ram(&self) -> &Ram {
        &self.0.ram
    }

    fn load(&self, place: Place) -> u32 {
        (self.0.channel(self.1.channel)).read(register(place), place.width)
    }

    fn store(&self, place: Place, value: u32) {
        (self.0.channel(self.1.channel)).write(register(place), place.width, value);
    }

    fn work(&self, _: &mut Rng) {
        self.0.step();
    }

    fn set_free_running(&self, on: bool) {
        self.0.set_free_running(on);
    }

    fn set_strict(&self, on: bool) {
        self.0.channel(self.1.channel).strict = on;
    }

    fn take_interrupts(&self) -> u32 {
        mem::take(&mut self.0.channel(self.1.channel).interrupts).min(1) as u32
    }

    async fn drive(guest: Guest<Self>) {
        let (driver, caching) = (Driver(&guest), guest.work().caching);
        driver.write(BM_STATUS, BM_CAPABLE | BM_INTERRUPT).await;
        driver.run(Fis::set_write_cache(caching), None).await;
        let kinds = [
            Kind::Read,
            Kind::Write,
            Kind::Read,
            Kind::Write,
            Kind::Flush,
        ];
        loop {
            guest.pause().await;
            if mem::take(&mut guest.work().wants_identity) {
                driver.run(Fis::command(IDENTIFY, 0, 0), None).await;
            }
            let Some((slot, job)) = guest.work().begin(&guest.ram(), &kinds) else {
                continue;
            };
            let buffer = Some((job.buffer, job.bytes() as u32));
            let transfer = |opcode| (Fis::command(opcode, job.lba, job.sectors), buffer);
            let (fis, buffer) = match job.kind {
                Kind::Read => transfer(READ_DMA_EXT),
                Kind::Write => transfer(WRITE_DMA_EXT),
                _ => (Fis::command(FLUSH_EXT, 0, 0), None),
            };
            driver.run(fis, buffer).await;
            guest.work().end(&guest.ram(), slot);
        }
    }
}

fn register(place: Place) -> usize {
    [place.offset, CONTROL, BM_COMMAND + place.offset % 8][place.window]
}

struct Driver<'a>(&'a Guest<Cable>);

impl Driver<'_> {
    fn place(&self, register: usize, width: Width) -> Place {
        let (controller, at) = &self.0.host().board;
        guest::place(controller, at.channel, register, width)
    }

    async fn read(&self, register: usize) -> u8 {
        self.0.read(self.place(register, Width::Byte)).await as u8
    }

    async fn write(&self, register: usize, value: u8) {
        let place = self.place(register, Width::Byte);
        self.0.write(place, value.into()).await;
    }

    async fn run(&self, fis: Fis, buffer: Option<(u64, u32)>) {
        let (guest, unit) = (self.0, self.0.host().board.1.unit);
        assert_eq!(guest.take_interrupts(), 0, "a stray interrupt");
        for (register, value) in guest::loads(fis, unit) {
            self.write(register, value).await;
        }
        if let Some(buffer) = buffer {
            guest::describe(&guest.host().board.0, &[buffer]);
            let table = self.place(BM_TABLE, Width::Dword);
            guest.write(table, TABLE as u32).await;
            self.write(BM_COMMAND, guest::direction(fis)).await;
        }
        self.write(COMMAND, fis.opcode()).await;
        if buffer.is_some() {
            self.write(BM_COMMAND, guest::direction(fis) | BM_START)
                .await;
        }
        while guest.take_interrupts() == 0 {
            guest.pause().await;
        }
        assert_eq!(self.read(BM_STATUS).await, BM_CAPABLE | BM_INTERRUPT);
        self.write(BM_COMMAND, guest::direction(fis)).await;
        if self.read(STATUS).await & DRQ != 0 {
            for address in (IDENTITY..IDENTITY + 512).step_by(4) {
                let word = guest.read(self.place(DATA, Width::Dword)).await;
                guest.ram().put(address, &word.to_le_bytes());
            }
        }
        assert_eq!(self.read(STATUS).await, IDLE);
        self.write(BM_STATUS, BM_CAPABLE | BM_INTERRUPT).await;
    }
}
