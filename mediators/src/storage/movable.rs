//! Taking the root disk's controller along when an instance moves.
//!
//! A resident hypervisor leaves the controller to the guest. For a transfer it arms the mediator
//! again, copies the disk through it, and saves it at a moment when the controller's state is no
//! more than registers, positions and held commands.

use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Clock, DmaLog, GuestPhys, Part};

use crate::state::StateError;

/// How long the stopped guest waits for the next of its commands in flight to end.
pub(super) const PATIENCE: Duration = Duration::from_millis(100);

/// A page whose writes a mediator must see while the guest has the controller to itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Watched {
    /// The first page of window 0.
    Registers,
    Memory(GuestPhys),
}

/// The mediator is *asleep* from the probe, or from when it became transparent, until
/// [`rearm`](Self::rearm). The gate of one that was armed again passes or holds, and no more.
pub trait Movable {
    /// The pages to watch while asleep. It may change with each of the next three calls.
    fn watched(&self) -> Vec<Watched> {
        Vec::new()
    }

    /// The guest is about to write to a watched page. Returns the value to store in its place.
    fn watch_write(&mut self, _at: Watched, _offset: usize, _bytes: u8, value: u64) -> u64 {
        value
    }

    /// A write went unseen, or the guest has reset or reconfigured the function. What depends on
    /// the watch cannot move until the guest next starts the controller.
    fn lose_watch(&mut self) {}

    /// The firmware is done. It leaves its queues behind in memory that the OS uses for other
    /// things, so only those that are made from now on are watched. It is told asleep or awake.
    fn os_started(&mut self) {}

    /// Whether this is a moment to [`rearm`](Self::rearm), or to hear why that cannot be. The CPUs
    /// must be stopped, and run between two tries. It waits for the commands in flight.
    fn can_rearm(&mut self) -> bool;

    /// Wakes the mediator, before the CPUs have run again. From then on all windows are trapped,
    /// unless it refuses. Commands may be left in flight until the disk is first available.
    fn rearm(&mut self) -> Result<(), StateError>;

    /// Whether the controller has no command of the guest's. Only then have all buffers been
    /// filled that the gate's log was told of, and all writes landed that the gate has passed.
    fn is_drained(&mut self) -> bool;

    /// Whether, besides, the guest has acknowledged everything and nothing of ours is under way.
    fn is_quiet(&mut self) -> bool;

    /// Notes the memory that the controller writes apart from commands' buffers.
    fn log_dma(&mut self, log: &mut dyn DmaLog);

    /// The name and the version of what [`save`](Self::save) makes.
    fn part(&self) -> (String, u16);

    /// The CPUs must be stopped, and the mediator quiet. It goes on working afterwards, but the
    /// state is good only until the next `release`.
    fn save(&mut self) -> Result<Part, StateError>;

    /// Whether the part is sound and fits this controller. It changes nothing.
    fn check(&self, part: &Part) -> Result<(), StateError>;

    /// Rebuilds a controller that no guest has used, and mediates from then on. The CPUs must be
    /// stopped, with memory, PCI configuration and interrupt controllers in place.
    fn restore(&mut self, part: &Part) -> Result<(), StateError>;
}

pub(super) fn unmovable(device: &str, reason: impl Into<String>) -> StateError {
    StateError::Unmovable {
        device: device.into(),
        reason: reason.into(),
    }
}

/// Spins until `done`, and says whether that came in time.
pub(super) fn wait(clock: &impl Clock, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = clock.now() + limit;
    loop {
        let late = clock.now() > deadline;
        if done() {
            return true;
        }
        if late {
            return false;
        }
    }
}
