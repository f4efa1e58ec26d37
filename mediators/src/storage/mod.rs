//! Mediators for disk controllers.
//!
//! The guest's own driver stays in charge: the controller keeps the guest's queues and raises its
//! own interrupts. So there is nothing to hand back when the hypervisor leaves.

pub mod ahci;
mod ata;

use alloc::boxed::Box;
use alloc::vec::Vec;

use lostwax_hal::{Clock, Disk, Gate, GuestMemory, Registers};

use crate::PciId;

/// The controllers that [`driver_for`] knows, for an operator who has none of them.
pub const SUPPORTED: &str = "SATA disks on an AHCI controller";

/// The mediator has the controller now. The guest must repeat its access after the next poll.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Busy;

/// Stands between the guest and the controller of one disk, and lends that disk to an engine.
///
/// Every guest access to the controller's registers must come here, as aligned 32-bit words.
pub trait Mediator: Disk {
    /// The disk's number on its controller, as in the firmware's device paths.
    fn unit(&self) -> u32;

    fn guest_read(&mut self, offset: usize) -> u32;

    /// `lanes` has all ones in the bytes of `value` that the guest wrote.
    fn guest_write(&mut self, offset: usize, value: u32, lanes: u32) -> Result<(), Busy>;

    /// The guest is about to change the controller's PCI configuration, after which the controller
    /// does or does not answer at its address and master the bus.
    fn guest_configures(&mut self, usable: bool) -> Result<(), Busy>;

    /// Asks the gate about the held commands, and acts on its verdicts.
    fn release(&mut self, gate: &mut dyn Gate);

    /// Whether the guest could have the controller to itself from this moment on.
    fn is_transparent(&self) -> bool;
}

type Probe<R, M, C> = fn(R, M, C) -> Vec<Box<dyn Mediator>>;

/// How to use one kind of controller.
pub struct Driver<R, M, C> {
    /// Which base address register holds its registers.
    pub bar: u8,
    /// Finds the disks, and writes to none. The firmware must have started the controller and then
    /// let go of it.
    pub probe: Probe<R, M, C>,
}

pub fn driver_for<R, M, C>(id: PciId) -> Option<Driver<R, M, C>>
where
    R: Registers + Clone + 'static,
    M: GuestMemory + Clone + 'static,
    C: Clock + Clone + 'static,
{
    match (id.class, id.subclass, id.interface) {
        (0x01, 0x06, 0x01) => Some(ahci::driver()),
        _ => None,
    }
}
