//! Physical memory: what the guest may name, and devices' registers.
//!
//! The firmware's page tables and ours both map every address to itself.

use alloc::vec::Vec;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use lostwax_hal::{GuestMemory, GuestPhys, NotGuestMemory, Registers, Width};
use lostwax_x86::paging::PAGE;
use lostwax_x86::pci::Space;
use spin::Once;

use crate::platform::Platform;
use crate::transfer::tracking;

/// What the guest finds at addresses that are not simply its own. The disk controller's registers,
/// which may move, are not among them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trap {
    /// Our memory, our NIC and the IOMMU: reads give all ones, and writes are dropped.
    Hidden,
    /// The disk controller's PCI configuration. Only writes are trapped.
    DiskConfig,
    /// A mediated NIC's configuration, and wherever it really answers.
    Nic,
    /// The local APIC. Only writes are trapped.
    Apic,
    /// The firmware's code. Writes are dropped.
    Flash,
    /// The PCI configuration of a function that has a lock. Only writes are trapped.
    LockedConfig,
}

pub struct AddressSpace {
    pub end: u64,
    /// Whole pages.
    pub traps: Vec<(Range<u64>, Trap)>,
}

static SPACE: Once<AddressSpace> = Once::new();

impl AddressSpace {
    /// From here on, [`Ram`] refuses all that the guest cannot reach directly.
    pub fn enforce(self) {
        SPACE.call_once(|| self);
    }

    /// Beyond the end there is nothing, as the guest sees it.
    pub fn trap_at(GuestPhys(address): GuestPhys) -> Option<Trap> {
        let space = SPACE.get()?;
        let found = space
            .traps
            .iter()
            .find(|(range, _)| range.contains(&address));
        found
            .map(|&(_, trap)| trap)
            .or((address >= space.end).then_some(Trap::Hidden))
    }

    /// Whether a range is mapped and has no trap in it.
    pub fn is_free(Range { start, end }: Range<u64>) -> bool {
        let apart = |(range, _): &(Range<u64>, Trap)| end <= range.start || range.end <= start;
        SPACE
            .get()
            .is_none_or(|space| end <= space.end && space.traps.iter().all(apart))
    }
}

/// The whole pages that a range touches.
pub fn pages(range: Range<u64>) -> Range<u64> {
    range.start / PAGE * PAGE..range.end.next_multiple_of(PAGE)
}

/// The guest's memory. Before there is a guest, the addresses come from the firmware's own tables.
#[derive(Clone, Copy)]
pub struct Ram;

impl Ram {
    fn pointer(address: GuestPhys, bytes: usize) -> Result<*mut u8, NotGuestMemory> {
        let range = address.0..address.plus(bytes as u64).0;
        let mediated =
            |platform: &Platform| platform.controller.traps(Space::Memory, range.clone());
        match !Platform::try_get().is_some_and(mediated) && AddressSpace::is_free(range) {
            true => Ok(ptr::with_exposed_provenance_mut(address.0 as usize)),
            false => Err(NotGuestMemory),
        }
    }
}

impl GuestMemory for Ram {
    fn read(&self, address: GuestPhys, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        let from = Self::pointer(address, into.len())?;
        // SAFETY: the source is mapped and is not ours, and the destination is a slice.
        unsafe { copy(from, into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    fn write(&self, address: GuestPhys, from: &[u8]) -> Result<(), NotGuestMemory> {
        let into = Self::pointer(address, from.len())?;
        // SAFETY: the source is a slice, and the destination is mapped and is not ours.
        unsafe { copy(from.as_ptr(), into, from.len()) };
        tracking::soil(address, from.len());
        Ok(())
    }

    fn replace(&self, address: GuestPhys, expected: u64, new: u64) -> Result<bool, NotGuestMemory> {
        let word = Self::pointer(address, size_of::<u64>())?.cast::<u64>();
        if word.is_null() || !word.is_aligned() {
            return Err(NotGuestMemory);
        }
        // SAFETY: the word is mapped, aligned and not ours.
        let word = unsafe { AtomicU64::from_ptr(word) };
        let order = Ordering::SeqCst;
        let is_replaced = word.compare_exchange(expected, new, order, order).is_ok();
        tracking::soil(address, size_of::<u64>());
        Ok(is_replaced)
    }
}

/// In assembly, because the guest's side may be at address 0 and may change under us. Whole words
/// go first, so that a page-table entry is never read half old and half new.
unsafe fn copy(from: *const u8, into: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for both ranges.
    unsafe {
        core::arch::asm!(
            "rep movsq",
            "mov rcx, {rest}",
            "rep movsb",
            rest = in(reg) bytes % 8,
            inout("rcx") bytes / 8 => _,
            inout("rsi") from => _,
            inout("rdi") into => _,
            options(nostack, preserves_flags),
        );
    }
}

/// A device's memory-mapped registers.
#[derive(Clone)]
pub struct Mmio(Range<u64>);

impl Mmio {
    /// # Safety
    ///
    /// The range must hold a device's registers, or nothing at all.
    pub unsafe fn new(range: Range<u64>) -> Self {
        Self(range)
    }

    /// Reads 1, 2, 4 or 8 bytes.
    pub fn load(&self, offset: usize, width: u8) -> u64 {
        let Some(at) = self.pointer(offset, width) else {
            return u64::MAX;
        };
        // SAFETY: the register is inside the range, and aligned.
        unsafe {
            match width {
                1 => at.read_volatile().into(),
                2 => at.cast::<u16>().read_volatile().into(),
                4 => at.cast::<u32>().read_volatile().into(),
                _ => at.cast::<u64>().read_volatile(),
            }
        }
    }

    /// Writes 1, 2, 4 or 8 bytes.
    pub fn store(&self, offset: usize, width: u8, value: u64) {
        let Some(at) = self.pointer(offset, width) else {
            return;
        };
        fence(Ordering::Release);
        // SAFETY: the register is inside the range, and aligned.
        unsafe {
            match width {
                1 => at.write_volatile(value as u8),
                2 => at.cast::<u16>().write_volatile(value as u16),
                4 => at.cast::<u32>().write_volatile(value as u32),
                _ => at.cast::<u64>().write_volatile(value),
            }
        }
    }

    /// Any other access is answered as an absent device would.
    fn pointer(&self, offset: usize, width: u8) -> Option<*mut u8> {
        let address = self.0.start.checked_add(offset as u64)?;
        let sound = address.is_multiple_of(width.into())
            && address.checked_add(width.into())? <= self.0.end;
        sound.then(|| ptr::with_exposed_provenance_mut(address as usize))
    }
}

impl Registers for Mmio {
    fn load(&self, offset: usize, width: Width) -> u32 {
        self.load(offset, width as u8) as u32
    }

    fn store(&self, offset: usize, width: Width, value: u32) {
        self.store(offset, width as u8, value.into());
    }
}
