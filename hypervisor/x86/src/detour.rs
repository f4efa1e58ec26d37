//! The page tables on which a CPU steps out of the hypervisor and into its guest.
//!
//! The last instruction of ours must load the guest's CR3, and the one after it must be the guest's
//! own, although we have no code in the guest's address space. So the CPU leaves on a private copy
//! of the guest's tables, changed in two ways. The lowest slot maps the hypervisor. And the page
//! that the guest was running is a copy with `mov cr3, rdx` just before where it stopped. That
//! instruction takes the copy away, and the next is fetched from the guest's real page.
//!
//! Nothing of the guest's is written, and it need not do anything to help.

use lostwax_hal::{GuestMemory, GuestPhys, HostPhys, PAGE_BYTES};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::identity::IdentityMap;
use crate::paging::{self, ENTRIES, Entry, PAGE, PageTable, index};
use crate::state::{Gpr, GuestState};

const MOV_CR3_RDX: [u8; 3] = [0x0F, 0x22, 0xDA];

/// Linux takes a root at an odd page for a user-mode one, should an NMI find it there.
#[repr(C, align(8192))]
pub struct Detour {
    /// From the root down.
    tables: [PageTable; 5],
    code: [u8; PAGE_BYTES],
}

impl Detour {
    pub const EMPTY: Self = Self {
        tables: [PageTable::EMPTY; 5],
        code: [0; PAGE_BYTES],
    };

    /// Whether the guest has stopped where a CPU can leave: in the kernel with interrupts off, and
    /// with nothing that it needs in the slot that we take.
    pub fn is_possible(state: &GuestState) -> bool {
        let levels = paging::levels(state);
        state.bitness() == 64
            && state.cpl == 0
            && !state
                .rflags
                .intersects(RFlags::INTERRUPT_FLAG | RFlags::TRAP_FLAG)
            && state.rip % PAGE >= MOV_CR3_RDX.len() as u64
            && [state.rip, state.gdt.base, state.idt.base]
                .iter()
                .all(|&address| index(address, levels) != 0)
    }

    /// Builds the tables, and returns their root with the state to enter on them.
    ///
    /// The instruction that the guest stopped at must overwrite RDX without reading it.
    pub fn build(
        &mut self,
        state: &GuestState,
        memory: &impl GuestMemory,
        host: &IdentityMap,
    ) -> Option<(HostPhys, GuestState)> {
        if !Self::is_possible(state) {
            return None;
        }
        let levels = paging::levels(state);
        let mut parent = Entry::new(state.cr3, Flags::empty());
        for (depth, level) in (1..=levels).rev().enumerate() {
            self.tables[depth] = match parent.is_leaf(level + 1) {
                // A global entry would outlive the copy in the TLB.
                true => PageTable::splitting(without(parent, Flags::GLOBAL), level + 1),
                false => {
                    let entries: [u64; ENTRIES] = memory.load(GuestPhys(parent.address())).ok()?;
                    PageTable(entries.map(Entry))
                }
            };
            let child = match level {
                1 => self.code.as_ptr().expose_provenance() as u64,
                _ => self.tables[depth + 1].address().0,
            };
            let entry = &mut self.tables[depth].0[index(state.rip, level)];
            parent = paging::present(*entry)?;
            *entry = Entry::new(child, parent.flags() - Flags::HUGE_PAGE - Flags::GLOBAL);
        }
        let page = GuestPhys(parent.address());
        memory.read(page, &mut self.code).ok()?;

        let mut entering = state.clone();
        entering.rip -= MOV_CR3_RDX.len() as u64;
        entering[Gpr::RDX] = state.cr3;
        let patch = &mut self.code[(entering.rip % PAGE) as usize..];
        patch[..MOV_CR3_RDX.len()].copy_from_slice(&MOV_CR3_RDX);

        let ours = match levels {
            5 => host.root(),
            _ => host.lowest_table(),
        };
        self.tables[0].0[0] = Entry::new(ours.0, Flags::PRESENT | Flags::WRITABLE);
        Some((self.tables[0].address(), entering))
    }
}

fn without(entry: Entry, flags: Flags) -> Entry {
    Entry(entry.0 & !flags.bits())
}
