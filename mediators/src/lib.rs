//! Device knowledge, and nothing else: mediators that share a disk controller with the guest, and
//! drivers for a NIC that is ours alone, and the [`state`] of the guest's devices.
//!
//! A new device is one module, and one line in [`storage::driver_for`], [`net::driver_for`] or
//! `net::state_module_for`.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

pub mod net;
mod pci;
mod platform;
mod register;
pub mod state;
pub mod storage;

use core::fmt;

/// What a PCI function says it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PciId {
    pub vendor: u16,
    pub device: u16,
    pub class: u8,
    pub subclass: u8,
    pub interface: u8,
}

impl PciId {
    pub fn is_storage(&self) -> bool {
        self.class == 0x01
    }

    pub fn is_network(&self) -> bool {
        self.class == 0x02
    }
}

impl fmt::Display for PciId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}
