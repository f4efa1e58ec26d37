//! Drivers for the management NIC.

pub mod e1000;

use alloc::boxed::Box;

use lostwax_hal::{Clock, Nic, PciFunction};

use crate::PciId;

/// The cards that [`driver_for`] knows, for an operator who has none of them.
pub const SUPPORTED: &str = "Intel 82540EM (e1000) and 82574L (e1000e)";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum NicError {
    #[error("the management NIC does not come out of reset; power the machine off and on")]
    ResetTimeout,
    #[error("the firmware has not mapped the management NIC's registers")]
    Unmapped,
}

type Start<F, C> = fn(&F, C, usize) -> Result<Box<dyn Nic>, NicError>;

/// How to use one kind of card. All use only registers that are in memory.
pub struct Driver<F, C> {
    /// Reads the card's address without disturbing it, since it may be the tenant's.
    pub mac: fn(&F) -> Option<[u8; 6]>,
    /// Starts the card, for packets of up to this many bytes (the MTU).
    pub start: Start<F, C>,
}

pub fn driver_for<F: PciFunction, C: Clock + 'static>(id: PciId) -> Option<Driver<F, C>> {
    match (id.vendor, id.device) {
        (0x8086, 0x100E | 0x10D3) => Some(e1000::driver()),
        _ => None,
    }
}
