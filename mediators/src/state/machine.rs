//! Which devices a machine has, and where.

use alloc::format;
use alloc::string::String;

use crate::PciId;

/// A PCI function that the guest sees.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Function {
    /// Its bus, device and function.
    pub address: u16,
    pub id: PciId,
    pub fate: Fate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It needs a state module if it is in use.
    Moves,
    /// The operator lets it be left behind. Its like gets its addresses, and neither DMA nor
    /// interrupts.
    Ignored,
    /// Its mediator moves all but its configuration.
    RootDisk,
}

impl Function {
    /// As in `e1000e at 00:04.0`.
    pub(crate) fn name(&self, kind: &str) -> String {
        let [bus, slot] = self.address.to_be_bytes();
        format!("{kind} at {bus:02x}:{:02x}.{}", slot >> 3, slot & 7)
    }
}
