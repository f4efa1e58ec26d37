//! What is fixed once the guest runs, and so is read by every CPU without a lock.

use alloc::vec::Vec;

use lostwax_hal::HostPhys;
use lostwax_x86::identity::IdentityMap;
use spin::Once;

use crate::controller::Controller;
use crate::guard::Guard;
use crate::machine::config::PciAddress;
use crate::smp::Cpus;
use crate::transfer::Home;
use crate::traps::Traps;

static PLATFORM: Once<Platform> = Once::new();

/// A PCI function that the guest must not find.
pub struct HiddenFunction {
    pub address: PciAddress,
    /// What the guest reads as its configuration space.
    pub page: &'static [u8],
    pub backing: HostPhys,
}

pub struct Platform {
    pub host_tables: IdentityMap,
    pub traps: Traps,
    pub cpus: Cpus,
    pub controller: Controller,
    pub hidden: Vec<HiddenFunction>,
    /// `None` unless the hypervisor is to stay once the disk is whole.
    pub home: Option<Home>,
    /// A hypervisor that has a home has one.
    pub guard: Option<Guard>,
}

impl Platform {
    pub fn install(self) -> &'static Self {
        PLATFORM.call_once(|| self)
    }

    pub fn is_resident(&self) -> bool {
        self.home.is_some()
    }

    pub fn try_get() -> Option<&'static Self> {
        PLATFORM.get()
    }

    pub fn get() -> &'static Self {
        Self::try_get().expect("no guest runs before the install")
    }
}
