//! An AHCI driver that keeps many queued commands in flight, and starts the empty port too.

use std::mem;

use fastrand::Rng;
use lostwax_hal::{Registers, Width};
use lostwax_mediators::storage::{Mediator, Place};

use super::work::{IDENTITY, Kind, SLOTS};
use super::{Board, Guest};
use crate::ahci::guest::{FIS_AREA, LIST, ROOT, prepare};
use crate::ahci::hba::Hba;
use crate::ahci::regs::*;
use crate::ata::*;
use crate::clock::FakeClock;
use crate::medium::Medium;
use crate::ram::Ram;

impl Board for Hba {
    fn assemble(disk: Medium, clock: FakeClock, _: u64, crowded: bool) -> Self {
        let mut hba = Hba::new([crowded.then(Drive::optical), Some(Drive::on(disk, "root"))]);
        hba.clock = clock;
        hba
    }

    fn mediator(&self) -> Box<dyn Mediator> {
        self.probe().remove(0)
    }

    fn ram(&self) -> &Ram {
        &self.ram
    }

    fn load(&self, place: Place) -> u32 {
        self.read(place.offset)
    }

    fn store(&self, place: Place, value: u32) {
        self.write(place.offset, value);
    }

    fn work(&self, random: &mut Rng) {
        self.port(ROOT).reorder(random);
        self.step();
    }

    fn set_free_running(&self, on: bool) {
        Hba::set_free_running(self, on);
    }

    fn set_strict(&self, on: bool) {
        Hba::set_strict(self, on);
    }

    fn take_interrupts(&self) -> u32 {
        self.is_interrupting().into()
    }

    async fn drive(guest: Guest<Self>) {
        guest.write(host(GHC), GHC_AE | GHC_IE).await;
        let interrupts = IS_DHRS | IS_PSS | IS_SDBS | IS_TFES;
        let empty = [
            (FB, FIS_AREA as u32 + 0x100),
            (IE, interrupts),
            (CMD, CMD_FRE),
        ];
        for (register, value) in empty {
            guest.write(host(port_register(0, register)), value).await;
        }
        let addresses = [(CLB, LIST as u32), (FB, FIS_AREA as u32)];
        let engines = [(IE, interrupts), (CMD, CMD_FRE), (CMD, CMD_FRE | CMD_ST)];
        for (register, value) in addresses.into_iter().chain(engines) {
            guest.write(port(register), value).await;
        }
        let caching = guest.work().caching;
        run_alone(&guest, Fis::set_write_cache(caching), &[]).await;
        loop {
            handle_interrupt(&guest).await;
            if mem::take(&mut guest.work().wants_identity) {
                guest.ram().put(IDENTITY, &[0; 512]);
                run_alone(&guest, Fis::command(IDENTIFY, 0, 0), &[(IDENTITY, 512)]).await;
                let empty = [(FB, FIS_AREA as u32 + 0x100), (IE, interrupts)];
                for (register, value) in empty {
                    assert_eq!(guest.read(host(port_register(0, register))).await, value);
                }
            }
            issue(&guest).await;
        }
    }
}

async fn issue(guest: &Guest<Hba>) {
    let kinds = [Kind::Read, Kind::Read, Kind::Write, Kind::Write, Kind::Trim];
    let ram = guest.ram();
    let Some((slot, job)) = guest.work().begin(&ram, &kinds) else {
        return;
    };
    let queued = |opcode| (Fis::queued(opcode, slot, job.lba, job.sectors), job.bytes());
    let (fis, bytes) = match job.kind {
        Kind::Read => queued(READ_QUEUED),
        Kind::Write => queued(WRITE_QUEUED),
        _ => {
            ram.put(job.buffer, &trim_list(&[(job.lba, job.sectors.into())]));
            (Fis::queued(SEND_QUEUED, slot, 0, 1), 512)
        }
    };
    let regions = [(job.buffer, 256), (job.buffer + 256, bytes as u32 - 256)];
    prepare(&ram, slot, fis, &regions);
    guest.write(port(SACT), 1 << slot).await;
    guest.write(port(CI), 1 << slot).await;
}

/// Says whether there was one.
async fn handle_interrupt(guest: &Guest<Hba>) -> bool {
    guest.pause().await;
    if guest.take_interrupts() == 0 {
        return false;
    }
    let status = guest.read(port(IS)).await;
    assert_eq!(status & IS_TFES, 0, "a command failed");
    guest.write(port(IS), status).await;
    let active = guest.read(port(SACT)).await;
    let ended = guest.work().busy() & !active;
    for slot in (0..SLOTS).filter(|slot| ended >> slot & 1 == 1) {
        guest.work().end(&guest.ram(), slot);
    }
    true
}

async fn run_alone(guest: &Guest<Hba>, fis: Fis, regions: &[(u64, u32)]) {
    while guest.work().busy() != 0 {
        handle_interrupt(guest).await;
    }
    prepare(&guest.ram(), SLOTS, fis, regions);
    guest.write(port(CI), 1 << SLOTS).await;
    while !handle_interrupt(guest).await || guest.read(port(CI)).await != 0 {}
}

fn host(offset: usize) -> Place {
    let (window, width) = (0, Width::Dword);
    Place {
        window,
        offset,
        width,
    }
}

fn port(register: usize) -> Place {
    host(port_register(ROOT, register))
}
