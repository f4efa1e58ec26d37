//! Mediators for disk controllers.
//!
//! The guest's own driver stays in charge: the controller keeps the guest's queues and raises its
//! own interrupts. So there is nothing to hand back when the hypervisor leaves.

pub mod ahci;
mod ata;
mod ide;
mod movable;
pub mod nvme;

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;

use lostwax_hal::{Clock, Disk, Gate, GuestMemory, PciFunction, Width, Window};

use crate::PciId;
pub use movable::{Movable, Watched};

/// The controllers that [`driver_for`] knows, for an operator who has none of them.
pub const SUPPORTED: &str =
    "SATA disks on an AHCI controller, NVMe disks, and disks on a bus-mastering IDE controller";

/// The mediator has the controller now. The guest must repeat its access after the next poll.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Busy;

/// The place of one guest access. The offset is aligned to the width, and inside the window.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// An index into [`Mediator::windows`].
    pub window: usize,
    pub offset: usize,
    pub width: Width,
}

/// Stands between the guest and the controller of one disk, and lends that disk to an engine.
///
/// Every guest access to its windows comes here. One of 64 bits comes as two, the low half first.
/// No call blocks while there is a guest, whatever that guest has done.
pub trait Mediator: Disk + Movable {
    /// The registers that must be trapped.
    fn windows(&self) -> Vec<Window>;

    /// Whether a write here submits commands or acknowledges completions. It is for statistics.
    fn is_doorbell(&self, place: Place) -> bool;

    fn guest_read(&mut self, place: Place) -> Result<u32, Busy>;

    fn guest_write(&mut self, place: Place, value: u32) -> Result<(), Busy>;

    /// The guest is about to write to the controller's PCI configuration, after which the
    /// controller does or does not answer in all of its windows and master the bus. While it does
    /// not, the mediator leaves its registers alone.
    fn guest_configures(&mut self, usable: bool) -> Result<(), Busy>;

    /// Asks the gate about the held commands, and acts on its verdicts.
    fn release(&mut self, gate: &mut dyn Gate);

    /// Takes the next step in removing whatever of ours the controller still has. It is called
    /// again and again once the disk is no longer used, between calls of `release`.
    fn withdraw(&mut self) {}

    /// Whether the guest could have the controller to itself from this moment on.
    fn is_transparent(&self) -> bool;
}

/// Finds a controller's disks, and writes to none. The firmware must have started the controller
/// and then let go of it. Only one of the mediators may be used, and it works as a [`Disk`] both
/// before and after a guest starts. Dropping one that no guest has used ends all DMA to our memory.
pub type Probe<F, M, C> = fn(&F, M, C) -> Vec<Probed>;

/// A disk's mediator, or why the disk or its controller is refused.
pub type Probed = Result<Box<dyn Mediator>, String>;

pub fn driver_for<F, M, C>(id: PciId) -> Option<Probe<F, M, C>>
where
    F: PciFunction,
    M: GuestMemory + Clone + 'static,
    C: Clock + Clone + 'static,
{
    match (id.class, id.subclass, id.interface) {
        (0x01, 0x01, 0x80..) => Some(ide::probe),
        (0x01, 0x06, 0x01) => Some(ahci::probe),
        (0x01, 0x08, 0x02) => Some(nvme::probe),
        _ => None,
    }
}
