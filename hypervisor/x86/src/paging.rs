//! Page tables, and walking the guest's (APM 5).

use lostwax_hal::{GuestMemory, GuestPhys, HostPhys, PAGE_BYTES};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::state::GuestState;

pub const ENTRIES: usize = 512;
pub const PAGE: u64 = PAGE_BYTES as u64;

const ADDRESS_MASK: u64 = 0x000F_FFFF_FFFF_F000;

/// An entry of a 64-bit page table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Entry(pub u64);

impl Entry {
    pub fn new(address: u64, flags: Flags) -> Self {
        Self(address & ADDRESS_MASK | flags.bits())
    }

    pub fn address(self) -> u64 {
        self.0 & ADDRESS_MASK
    }

    pub fn flags(self) -> Flags {
        Flags::from_bits_retain(self.0 & !ADDRESS_MASK)
    }

    /// Whether this maps memory, and not a table. Level 1 is that of the smallest pages.
    pub fn is_leaf(self, level: u32) -> bool {
        level == 1 || self.flags().contains(Flags::HUGE_PAGE)
    }

    /// The address that a leaf maps `linear` to.
    pub fn target(self, level: u32, linear: u64) -> u64 {
        let within = span(level) - 1;
        self.address() & !within | linear & within
    }
}

/// A 64-bit page table of our own. The heap must be mapped at its physical address.
#[derive(Clone)]
#[repr(C, align(4096))]
pub struct PageTable(pub [Entry; ENTRIES]);

impl PageTable {
    pub const EMPTY: Self = Self([Entry(0); ENTRIES]);

    /// The table of `level - 1` that maps the same as a large page of `level`.
    pub fn splitting(large: Entry, level: u32) -> Self {
        let mut flags = large.flags();
        flags.set(Flags::HUGE_PAGE, level > 2);
        let first = large.target(level, 0);
        Self(core::array::from_fn(|n| {
            Entry::new(first + n as u64 * span(level - 1), flags)
        }))
    }

    pub fn address(&self) -> HostPhys {
        HostPhys(core::ptr::from_ref(self).expose_provenance() as u64)
    }
}

/// How much one entry of a level maps.
pub fn span(level: u32) -> u64 {
    PAGE << (9 * (level - 1))
}

pub fn index(linear: u64, level: u32) -> usize {
    (linear / span(level)) as usize % ENTRIES
}

/// How many levels the guest's tables have in long mode.
pub fn levels(state: &GuestState) -> u32 {
    4 + u32::from(state.cr4.contains(Cr4Flags::L5_PAGING))
}

/// Where a linear address of the guest lies, in any paging mode. Permissions are not checked.
pub fn translate(state: &GuestState, memory: &impl GuestMemory, linear: u64) -> Option<GuestPhys> {
    if !state.cr0.contains(Cr0Flags::PAGING) {
        Some(GuestPhys(linear))
    } else if state.efer.contains(EferFlags::LONG_MODE_ACTIVE) {
        walk(memory, Entry(state.cr3).address(), levels(state), linear)
    } else if state.cr4.contains(Cr4Flags::PHYSICAL_ADDRESS_EXTENSION) {
        walk(memory, state.cr3 & 0xFFFF_FFE0, 3, linear)
    } else {
        walk_legacy(state, memory, linear)
    }
}

fn walk(memory: &impl GuestMemory, mut table: u64, levels: u32, linear: u64) -> Option<GuestPhys> {
    for level in (1..=levels).rev() {
        let address = GuestPhys(table).plus(8 * index(linear, level) as u64);
        let entry = present(Entry(memory.load(address).ok()?))?;
        if entry.is_leaf(level) {
            return Some(GuestPhys(entry.target(level, linear)));
        }
        table = entry.address();
    }
    None
}

/// Two levels of 32-bit entries (APM 5.2).
fn walk_legacy(state: &GuestState, memory: &impl GuestMemory, linear: u64) -> Option<GuestPhys> {
    const LARGE: u64 = 4 << 20;
    let entry = |table: u64, index: u64| {
        let entry: u32 = memory.load(GuestPhys(table + 4 * (index % 1024))).ok()?;
        present(Entry(entry.into()))
    };
    let directory = entry(Entry(state.cr3).address(), linear / LARGE)?;
    if directory.is_leaf(2) && state.cr4.contains(Cr4Flags::PAGE_SIZE_EXTENSION) {
        return Some(GuestPhys(
            directory.address() / LARGE * LARGE + linear % LARGE,
        ));
    }
    let page = entry(directory.address(), linear / PAGE)?;
    Some(GuestPhys(page.target(1, linear)))
}

pub(crate) fn present(entry: Entry) -> Option<Entry> {
    entry.flags().contains(Flags::PRESENT).then_some(entry)
}
