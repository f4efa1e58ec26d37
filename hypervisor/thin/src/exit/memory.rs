//! The guest's accesses to trapped pages.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lostwax_hal::GuestPhys;
use lostwax_x86::emulate::{self, Device, Later, Stop};
use lostwax_x86::ipi::{ApicId, Ipi};
use lostwax_x86::paging::PAGE;
use lostwax_x86::pci::Space;
use lostwax_x86::state::GuestState;

use super::count::Reason;
use super::nic::NicPage;
use super::{Context, Setback, pci};
use crate::machine::apic::{Apic, Register};
use crate::machine::memory::{AddressSpace, Mmio, Ram, Trap};
use crate::machine::vectors::GuestVectors;
use crate::platform::Platform;
use crate::residence::{errand, watch};
use crate::smp::Cpu;
use crate::vcpu::Fault;
use crate::{guard, nic};

impl Context {
    /// Carries out the instruction, and returns its length.
    pub(super) fn access_memory(
        &mut self,
        state: &mut GuestState,
        address: GuestPhys,
    ) -> Result<u8, Setback> {
        if let Some(watcher) = watch::watcher_of(address) {
            return self.access_watched(state, address, watcher);
        }
        if !is_trapped(address) {
            // The trap has moved away since.
            return Err(Setback::Retry);
        }
        let (rip, mut vectors) = (state.rip, GuestVectors(state.cr4));
        let mut access = |device: &mut dyn Device| {
            emulate::access_memory(state, &Ram, address, device, &mut vectors)
        };
        let page = || Page::at(address);
        let result = match AddressSpace::trap_at(address) {
            None if is_nics(address) => access(&mut NicPage(page())),
            Some(Trap::Nic) => access(&mut NicPage(page())),
            None => self.access_disk(Space::Memory, &mut page(), access),
            Some(Trap::Apic) => {
                self.reason = Reason::Apic;
                access(&mut WatchedApic(self, page()))
            }
            Some(Trap::DiskConfig) => {
                self.reason = Reason::Pci;
                access(&mut DiskConfig(self.cpu, page()))
            }
            Some(Trap::LockedConfig) => {
                self.reason = Reason::Pci;
                access(&mut LockedConfig(page()))
            }
            Some(Trap::Hidden | Trap::Flash) => access(&mut Nothing).or_else(|stop| match stop {
                Stop::Unsupported {
                    length: length @ 1..,
                } => Ok(length),
                _ => Err(stop),
            }),
        };
        result.map_err(|stop| setback(stop, rip, address.0))
    }
}

fn is_trapped(address: GuestPhys) -> bool {
    let controller = &Platform::get().controller;
    AddressSpace::trap_at(address).is_some()
        || controller.traps(Space::Memory, address.0..address.0 + 1)
        || is_nics(address)
}

/// The guest may have moved a mediated NIC's registers.
fn is_nics(address: GuestPhys) -> bool {
    nic::placed_at(address.0).is_some()
}

/// A guest with code, page tables or an interrupt stack on a device is beyond help. But a watched
/// page of memory may have been put to another use.
pub(super) fn stray(address: GuestPhys) -> Setback {
    match watch::watcher_of(address) {
        Some(watcher) => errand::lose_watch(watcher),
        None if is_trapped(address) => return Setback::Fault(Fault::GeneralProtection),
        None => {}
    }
    Setback::Retry
}

/// What becomes of an instruction at `rip` that could not finish with the device `at`.
pub(super) fn setback(stop: Stop, rip: u64, at: u64) -> Setback {
    static TOLD: AtomicBool = AtomicBool::new(false);
    match stop {
        Stop::Again => Setback::Retry,
        Stop::PageFault(fault) => Setback::Fault(Fault::Page(fault)),
        Stop::Unsupported { .. } => {
            if !TOLD.swap(true, Relaxed) {
                log::warn!(
                    "the guest's instruction at {rip:#x} touches the device at {at:#x} in a way \
                     that cannot be emulated, and gets a protection fault"
                );
            }
            Setback::Fault(Fault::GeneralProtection)
        }
    }
}

struct Nothing;

impl Device for Nothing {
    fn load(&mut self, _: u64, _: u8) -> Result<u64, Later> {
        Ok(u64::MAX)
    }

    fn store(&mut self, _: u64, _: u8, _: u64) -> Result<(), Later> {
        Ok(())
    }
}

/// A page of registers, as it is.
pub(super) struct Page(Mmio);

impl Page {
    pub fn at(address: GuestPhys) -> Self {
        let start = address.0 / PAGE * PAGE;
        // SAFETY: all trapped pages but hidden ones and memory hold registers that are the guest's.
        Self(unsafe { Mmio::new(start..start + PAGE) })
    }
}

fn offset(at: u64) -> usize {
    (at % PAGE) as usize
}

impl Device for Page {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        Ok(self.0.load(offset(at), width))
    }

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later> {
        self.0.store(offset(at), width, value);
        Ok(())
    }
}

struct WatchedApic<'a>(&'a mut Context, Page);

impl Device for WatchedApic<'_> {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        self.1.load(at, width)
    }

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later> {
        let Self(context, page) = self;
        // The registers are 16 bytes apart, and some APICs do not look at the rest of the address.
        match Register(offset(at) & !0xF) {
            // CPUs are known by their ids.
            Register::ID => Ok(()),
            Register::COMMAND => {
                let apic = Apic::Xapic(page.0.clone());
                let ipi = Ipi {
                    command: value as u32,
                    destination: ApicId::from_xapic(apic.read(Register::COMMAND_HIGH)),
                };
                // An xAPIC refuses nothing.
                context.send_ipi(&apic, ipi).or(Err(Later))
            }
            register => page
                .store(at, width, value)
                .map(|()| context.wrote_apic(register)),
        }
    }
}

struct LockedConfig(Page);

impl Device for LockedConfig {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        self.0.load(at, width)
    }

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later> {
        let bytes = &value.to_le_bytes()[..width.into()];
        match guard::lock_at(at).is_some_and(|lock| lock.admits(offset(at), bytes)) {
            true => self.0.store(at, width, value),
            false => Ok(()),
        }
    }
}

struct DiskConfig(&'static Cpu, Page);

impl Device for DiskConfig {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later> {
        self.1.load(at, width)
    }

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later> {
        match pci::configure_disk(self.0, offset(at), width, value as u32)? {
            true => Ok(()),
            false => self.1.store(at, width, value),
        }
    }
}
