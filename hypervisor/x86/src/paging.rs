//! Page tables, and walking the guest's (APM 5).

use lostwax_hal::{GuestMemory, GuestPhys, HostPhys, PAGE_BYTES};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::structures::idt::PageFaultErrorCode;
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

/// The fault that the guest's own tables give an access.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PageFault {
    pub linear: u64,
    pub code: PageFaultErrorCode,
}

struct Mapping {
    target: GuestPhys,
    /// The rights that every level grants.
    rights: Flags,
    /// Where the leaf is. There is none with paging off.
    leaf: Option<GuestPhys>,
}

/// Where a linear address of the guest lies, in any paging mode. Permissions are not checked.
pub fn translate(state: &GuestState, memory: &impl GuestMemory, linear: u64) -> Option<GuestPhys> {
    mapping(state, memory, linear).map(|mapping| mapping.target)
}

/// Reads the guest's memory by linear address. Permissions are not checked.
pub fn read(
    state: &GuestState,
    memory: &impl GuestMemory,
    mut linear: u64,
    mut into: &mut [u8],
) -> Option<()> {
    while !into.is_empty() {
        let length = into.len().min((PAGE - linear % PAGE) as usize);
        let (piece, rest) = into.split_at_mut(length);
        memory.read(translate(state, memory, linear)?, piece).ok()?;
        (linear, into) = (linear.wrapping_add(length as u64), rest);
    }
    Some(())
}

/// As [`translate`], for data that we move for the guest: the access must be allowed, and the page
/// is marked as the CPU would mark it.
pub fn touch(
    state: &GuestState,
    memory: &impl GuestMemory,
    linear: u64,
    write: bool,
) -> Result<GuestPhys, PageFault> {
    let user = state.cpl == 3;
    let mut code = PageFaultErrorCode::empty();
    code.set(PageFaultErrorCode::CAUSED_BY_WRITE, write);
    code.set(PageFaultErrorCode::USER_MODE, user);
    let mapping = mapping(state, memory, linear).ok_or(PageFault { linear, code })?;

    let mut needed = Flags::empty();
    needed.set(Flags::USER_ACCESSIBLE, user);
    let protected = user || state.cr0.contains(Cr0Flags::WRITE_PROTECT);
    needed.set(Flags::WRITABLE, write && protected);
    if !mapping.rights.contains(needed) {
        let code = code | PageFaultErrorCode::PROTECTION_VIOLATION;
        return Err(PageFault { linear, code });
    }
    if let Some(GuestPhys(leaf)) = mapping.leaf {
        let mut marks = Flags::ACCESSED;
        marks.set(Flags::DIRTY, write);
        // A 32-bit entry may be the upper half of its word.
        let (word, marks) = (GuestPhys(leaf / 8 * 8), marks.bits() << (leaf % 8 * 8));
        if let Ok(old) = memory.load::<u64>(word) {
            // If another CPU has changed the entry, it has yet to flush this one's TLB.
            let _ = memory.replace(word, old, old | marks);
        }
    }
    Ok(mapping.target)
}

/// Takes the no-execute bit off every entry that leads to a page, in four-level tables.
pub fn allow_executing(memory: &impl GuestMemory, root: u64, page: u64) -> Option<()> {
    let mut table = Entry(root).address();
    for level in (1..=4).rev() {
        let address = GuestPhys(table).plus(8 * index(page, level) as u64);
        let entry = present(Entry(memory.load(address).ok()?))?;
        if entry.flags().contains(Flags::NO_EXECUTE) {
            let allowed = entry.0 & !Flags::NO_EXECUTE.bits();
            memory.write(address, &allowed.to_le_bytes()).ok()?;
        }
        if entry.is_leaf(level) {
            break;
        }
        table = entry.address();
    }
    Some(())
}

fn mapping(state: &GuestState, memory: &impl GuestMemory, linear: u64) -> Option<Mapping> {
    if !state.cr0.contains(Cr0Flags::PAGING) {
        Some(Mapping {
            target: GuestPhys(linear),
            rights: Flags::all(),
            leaf: None,
        })
    } else if state.efer.contains(EferFlags::LONG_MODE_ACTIVE) {
        walk(memory, Entry(state.cr3).address(), levels(state), linear)
    } else if state.cr4.contains(Cr4Flags::PHYSICAL_ADDRESS_EXTENSION) {
        // The top level has four entries, and they carry no rights.
        let top = GuestPhys(state.cr3 & 0xFFFF_FFE0).plus(8 * index(linear, 3) as u64);
        walk(
            memory,
            present(Entry(memory.load(top).ok()?))?.address(),
            2,
            linear,
        )
    } else {
        walk_legacy(state, memory, linear)
    }
}

fn walk(memory: &impl GuestMemory, mut table: u64, levels: u32, linear: u64) -> Option<Mapping> {
    let mut rights = Flags::all();
    for level in (1..=levels).rev() {
        let address = GuestPhys(table).plus(8 * index(linear, level) as u64);
        let entry = present(Entry(memory.load(address).ok()?))?;
        rights &= entry.flags();
        if entry.is_leaf(level) {
            return Some(Mapping {
                target: GuestPhys(entry.target(level, linear)),
                rights,
                leaf: Some(address),
            });
        }
        table = entry.address();
    }
    None
}

/// Two levels of 32-bit entries (APM 5.2).
fn walk_legacy(state: &GuestState, memory: &impl GuestMemory, linear: u64) -> Option<Mapping> {
    const LARGE: u64 = 4 << 20;
    let entry = |table: u64, index: u64| {
        let address = GuestPhys(table + 4 * (index % 1024));
        let entry: u32 = memory.load(address).ok()?;
        Some((present(Entry(entry.into()))?, Some(address)))
    };
    let (directory, leaf) = entry(Entry(state.cr3).address(), linear / LARGE)?;
    if directory.is_leaf(2) && state.cr4.contains(Cr4Flags::PAGE_SIZE_EXTENSION) {
        let target = GuestPhys(directory.address() / LARGE * LARGE + linear % LARGE);
        return Some(Mapping {
            target,
            rights: directory.flags(),
            leaf,
        });
    }
    let (page, leaf) = entry(directory.address(), linear / PAGE)?;
    Some(Mapping {
        target: GuestPhys(page.target(1, linear)),
        rights: directory.flags() & page.flags(),
        leaf,
    })
}

pub(crate) fn present(entry: Entry) -> Option<Entry> {
    entry.flags().contains(Flags::PRESENT).then_some(entry)
}
