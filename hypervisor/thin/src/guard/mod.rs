//! Guarding the platform against a resident instance.
//!
//! The nested tables keep the guest's CPUs out of our memory. What is here keeps the guest from
//! going round them: by [`dma`], by moving what we trap, by the firmware's flash or by a sleep.

pub mod dma;

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_wire::Guards;
use lostwax_x86::lock::Lock;
use lostwax_x86::sleep::Sleep;

use crate::crash::Lifeline;
use crate::machine::config::PciAddress;
use crate::machine::host;
use crate::machine::memory::Trap;
use crate::machine::msr::Msr;
use crate::platform::Platform;
use crate::traps::Traps;

/// Their writes are dropped. On AMD's CPUs, they could put SMM's range or a device over our memory
/// (APM 7.9.1, 10.2.5), or run code below us.
const LOCKED_MSRS: [Msr; 7] = [
    // The fixed MTRRs of the memory that has the trampoline.
    Msr(0x250),
    Msr(0x258),
    // The microcode loader.
    Msr(0xC001_0020),
    // SMM's base, range and control.
    Msr(0xC001_0111),
    Msr(0xC001_0112),
    Msr(0xC001_0113),
    Msr(0xC001_0116),
];

pub struct Locked {
    pub address: PciAddress,
    /// Where its configuration is in memory, if anywhere.
    pub page: Option<Range<u64>>,
    pub lock: Lock,
}

pub struct Guard {
    /// Then no CPU may ever run the guest natively.
    pub is_fenced: bool,
    pub locked: Vec<Locked>,
    pub flash: [Range<u64>; 2],
    pub sleep: Option<Sleep>,
    pub has_iommu: bool,
}

impl Guard {
    /// `None` unless the hypervisor is resident.
    pub fn get() -> Option<&'static Self> {
        Platform::try_get()?.guard.as_ref()
    }

    /// The pages that the guest may only read.
    pub fn pages(&self) -> impl Iterator<Item = (Range<u64>, Trap)> {
        let configs = self.locked.iter().filter_map(|it| it.page.clone());
        let flash = self.flash.iter().map(|range| (range.clone(), Trap::Flash));
        flash.chain(configs.map(|page| (page, Trap::LockedConfig)))
    }

    pub fn set_traps(&self, traps: &Traps) {
        for msr in LOCKED_MSRS {
            traps.set_msr_writes(msr, true);
        }
        if let Some(sleep) = self.sleep {
            traps.set_port(sleep.port, true);
        }
    }
}

/// Tells the image service what guards a fenced instance has.
pub fn report(service: &mut Lifeline) {
    if let (Some(guard), Some(status)) = (Guard::get(), service.fence_status()) {
        status.guards = Guards {
            flash: true,
            iommu: guard.has_iommu,
        };
    }
}

pub fn is_fenced() -> bool {
    Guard::get().is_some_and(|guard| guard.is_fenced)
}

pub fn is_locked(msr: Msr) -> bool {
    Guard::get().is_some() && LOCKED_MSRS.contains(&msr)
}

pub fn lock_of(function: PciAddress) -> Option<Lock> {
    let mut locked = Guard::get()?.locked.iter();
    locked.find(|it| it.address == function).map(|it| it.lock)
}

pub fn lock_at(address: u64) -> Option<Lock> {
    let has_it = |it: &&Locked| it.page.as_ref().is_some_and(|it| it.contains(&address));
    Guard::get()?.locked.iter().find(has_it).map(|it| it.lock)
}

pub fn sleep_port() -> Option<u16> {
    Some(Guard::get()?.sleep?.port)
}

/// What to write to a port in place of the guest's value.
pub fn vet_output(port: u16, width: u8, value: u32) -> u32 {
    let Some(sleep) = Guard::get().and_then(|guard| guard.sleep) else {
        return value;
    };
    let vetted = sleep.vet(port, width, value);
    if vetted != Some(value) {
        log::warn!("a resident instance cannot sleep, and is stopped instead");
    }
    vetted.unwrap_or_else(|| host::reset())
}
