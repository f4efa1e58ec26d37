//! What is fixed once the guest runs, and so is read by every CPU without a lock.

use core::ops::Range;

use lostwax_x86::identity::IdentityMap;
use spin::Once;

use crate::Vendor;
use crate::smp::Cpus;
use crate::vcpu::Vcpu;

static PLATFORM: Once<Platform> = Once::new();

/// A function's place in PCI segment 0: bus, device and function, in 8, 5 and 3 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PciAddress(pub u16);

/// The root disk's controller.
pub struct Controller {
    pub address: PciAddress,
    /// Which base address register places its registers.
    pub bar: u8,
    pub registers: Range<u64>,
}

pub struct Platform {
    pub host_tables: IdentityMap,
    pub vendor: <Vendor as Vcpu>::Shared,
    pub cpus: Cpus,
    pub controller: Controller,
    pub nic: PciAddress,
}

impl Platform {
    pub fn install(self) -> &'static Self {
        PLATFORM.call_once(|| self)
    }

    pub fn get() -> &'static Self {
        PLATFORM.get().expect("no guest runs before the install")
    }
}
