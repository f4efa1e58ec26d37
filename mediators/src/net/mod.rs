//! Drivers for the management NIC.

pub mod e1000;

use alloc::boxed::Box;

use lostwax_hal::{Clock, Nic, Registers};

use crate::PciId;

/// The cards that [`driver_for`] knows, for an operator who has none of them.
pub const SUPPORTED: &str = "Intel 82540EM (e1000) and 82574L (e1000e)";

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the management NIC does not come out of reset; power the machine off and on")]
pub struct ResetTimeout;

type Start<R, C> = fn(R, C) -> Result<Box<dyn Nic>, ResetTimeout>;

/// How to use one kind of card.
pub struct Driver<R, C> {
    /// Which base address register holds its registers.
    pub bar: u8,
    /// Reads the card's address without disturbing it, since it may be the tenant's.
    pub mac: fn(R) -> [u8; 6],
    pub start: Start<R, C>,
}

pub fn driver_for<R, C>(id: PciId) -> Option<Driver<R, C>>
where
    R: Registers + 'static,
    C: Clock + 'static,
{
    match (id.vendor, id.device) {
        (0x8086, 0x100E | 0x10D3) => Some(e1000::driver()),
        _ => None,
    }
}
