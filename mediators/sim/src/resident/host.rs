//! A machine with a resident hypervisor, which traps either all of the controller or next to none.

use lostwax_hal::{GuestPhys, PAGE_BYTES};
use lostwax_mediators::storage::{Busy, Mediator, Place, Watched};

use super::{DISK_BYTES, Guest};
use crate::clock::FakeClock;
use crate::medium::Medium;
use crate::ram::Ram;

/// A controller with one disk, and the driver for it.
pub trait Board: Clone + 'static {
    /// Machines of one `model` are alike. A `crowded` one has a second device on the controller.
    fn assemble(disk: Medium, clock: FakeClock, model: u64, crowded: bool) -> Self;

    fn mediator(&self) -> Box<dyn Mediator>;

    fn ram(&self) -> &Ram;

    fn load(&self, place: Place) -> u32;

    fn store(&self, place: Place, value: u32);

    fn work(&self, random: &mut fastrand::Rng);

    /// Whether it works by itself, for a caller that blocks.
    fn set_free_running(&self, on: bool);

    fn set_strict(&self, on: bool);

    /// A bit for each vector that has fired since the last call, or whose line is up.
    fn take_interrupts(&self) -> u32;

    /// Takes over what is not the mediator's to move.
    fn configure_like(&self, _other: &Self) {}

    fn cut_power(&self) {}

    /// Never ends.
    fn drive(guest: Guest<Self>) -> impl Future<Output = ()> + 'static;
}

pub struct Host<B: Board> {
    pub board: B,
    pub disk: Medium,
    pub mediator: Box<dyn Mediator>,
    pub is_armed: bool,
    /// How many writes the watch has trapped.
    pub exits: usize,
}

impl<B: Board> Host<B> {
    /// The disk has been probed, and the mediator sleeps.
    pub fn new(clock: &FakeClock, model: u64, crowded: bool) -> Self {
        let disk = Medium::new(DISK_BYTES, 512, true);
        let board = B::assemble(disk.clone(), clock.clone(), model, crowded);
        let mediator = board.mediator();
        board.set_free_running(false);
        Self {
            board,
            disk,
            mediator,
            is_armed: false,
            exits: 0,
        }
    }

    /// For calls that wait for the controller.
    pub fn blocking<T>(&mut self, call: impl FnOnce(&mut dyn Mediator) -> T) -> T {
        self.board.set_free_running(true);
        let result = call(&mut *self.mediator);
        self.board.set_free_running(false);
        result
    }

    pub fn read(&mut self, place: Place) -> Result<u32, Busy> {
        match self.is_armed {
            true => self.mediator.guest_read(place),
            false => Ok(self.board.load(place)),
        }
    }

    pub fn write(&mut self, place: Place, mut value: u32) -> Result<(), Busy> {
        if self.is_armed {
            return self.mediator.guest_write(place, value);
        }
        if place.window == 0 && place.offset < PAGE_BYTES {
            let bytes = place.width.bytes() as u8;
            value = self.watch(Watched::Registers, place.offset, bytes, value.into()) as u32;
        }
        self.board.store(place, value);
        Ok(())
    }

    /// One instruction's write to memory.
    pub fn poke(&mut self, address: u64, value: u64) {
        let offset = address as usize % PAGE_BYTES;
        let page = Watched::Memory(GuestPhys(address - offset as u64));
        let value = self.watch(page, offset, 8, value);
        self.board.ram().put(address, &value.to_le_bytes());
    }

    fn watch(&mut self, at: Watched, offset: usize, bytes: u8, value: u64) -> u64 {
        if self.is_armed || !self.mediator.watched().contains(&at) {
            return value;
        }
        self.exits += 1;
        self.mediator.watch_write(at, offset, bytes, value)
    }
}

/// The power goes before the mediator does.
impl<B: Board> Drop for Host<B> {
    fn drop(&mut self) {
        self.board.cut_power();
    }
}
