//! A controller, its real mediator and a guest's driver, behind one interface for all kinds.

use lostwax_hal::Span;
use lostwax_mediators::storage::Mediator;

use crate::clock::FakeClock;
use crate::medium::Medium;

/// The longest read or write that a [`Rig`] takes.
pub const MAX_TRANSFER_BYTES: u64 = 96 << 10;

/// What a guest asks of its disk.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Read(Span),
    Write {
        offset: u64,
        data: Vec<u8>,
        fua: bool,
    },
    /// Write Zeroes, or a TRIM or deallocate of a disk that then reads as zeros.
    Clear(Vec<Span>),
    Flush,
    SetWriteCache(bool),
    /// Standby or a shutdown, after which the driver starts the disk again.
    Shutdown,
}

/// The guest has learnt how a command ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Completion {
    pub id: u64,
    /// What it read, if anything. `None` is an error, or a command that a reset or another
    /// command's error took back. It may have done any part of its work.
    pub result: Option<Vec<u8>>,
}

/// Nothing here blocks. The caller interleaves the steps, the mediator's and the engine's at will.
pub trait Rig {
    /// A machine that has just been turned on, with its disk probed and no driver yet. The
    /// controller runs by itself until the first [`step_driver`](Self::step_driver).
    fn power_on(medium: Medium, clock: FakeClock, seed: u64) -> Self
    where
        Self: Sized;

    fn mediator(&mut self) -> &mut dyn Mediator;

    /// Hands a command to the driver, which issues it as soon as it can, perhaps beside others.
    fn submit(&mut self, id: u64, command: Command);

    /// Makes the driver reset the device, in one of the ways that it knows, and start it again.
    fn reset(&mut self);

    /// Lets the driver make a few register accesses, all through the mediator. It starts the
    /// controller first, and recovers from errors as a real driver does.
    fn step_driver(&mut self) -> Vec<Completion>;

    /// Lets the controller do a little work, in any order that its manual allows.
    fn step_controller(&mut self);
}
