//! Four-level tables that map every physical address to itself, with exceptions page by page.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use core::sync::atomic::{Ordering, fence};

use lostwax_hal::HostPhys;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::paging::{ENTRIES, Entry, PAGE, PageTable, index, span};

/// All that four levels can map.
pub const MAX_ADDRESS_BITS: u32 = 48;

/// Memory types change often below this, and a page must not straddle two (APM 7.8.4).
const MIXED_MEMORY_END: u64 = 4 << 30;

pub struct IdentityMap {
    root: HostPhys,
    tables: BTreeMap<HostPhys, Box<PageTable>>,
    flags: Flags,
}

impl IdentityMap {
    /// The heap that a map takes, with room for this many exceptions that are far apart.
    pub fn bytes(address_bits: u32, exceptions: usize) -> usize {
        let upper = (1_u64 << address_bits).div_ceil(span(4)) as usize;
        // Twice each table, since an allocator may lose a page in aligning one.
        (6 + upper + 2 * exceptions) * 2 * PAGE as usize
    }

    /// Every entry gets `flags`. Needs 1 GiB pages.
    pub fn new(address_bits: u32, flags: Flags) -> Self {
        let mut map = Self {
            root: HostPhys(0),
            tables: BTreeMap::new(),
            flags,
        };
        let mut root = PageTable::EMPTY;
        let starts = (0..1_u64 << address_bits).step_by(span(4) as usize);
        for (entry, start) in root.0.iter_mut().zip(starts) {
            let whole = Entry::new(start, flags | Flags::HUGE_PAGE);
            *entry = map.adopt(PageTable::splitting(whole, 4));
        }
        map.root = HostPhys(map.adopt(root).address());
        for address in (0..MIXED_MEMORY_END).step_by(span(3) as usize) {
            map.entry(address, 2);
        }
        map.entry(0, 1);
        map
    }

    pub fn root(&self) -> HostPhys {
        self.root
    }

    /// The table that maps the lowest 512 GiB.
    pub fn lowest_table(&self) -> HostPhys {
        HostPhys(self.tables[&self.root].0[0].address())
    }

    /// How many tables there are. One exception adds two at most, and they stay.
    pub fn tables(&self) -> usize {
        self.tables.len()
    }

    /// Changes how one page is mapped. CPUs may be using the map, and keep the old entry until
    /// their TLBs are flushed.
    pub fn set(&mut self, page: u64, entry: Entry) {
        *self.entry(page, 1) = entry;
    }

    /// The leaf that maps an address, and its level.
    pub fn leaf(&self, address: u64) -> Option<(Entry, u32)> {
        let mut table = self.root;
        for level in (1..=4).rev() {
            let entry = self.tables.get(&table)?.0[index(address, level)];
            if entry.is_leaf(level) {
                return Some((entry, level));
            }
            table = HostPhys(entry.address());
        }
        None
    }

    /// The entry of `wanted` level for an address, splitting larger pages on the way.
    fn entry(&mut self, address: u64, wanted: u32) -> &mut Entry {
        let mut table = self.root;
        for level in (wanted + 1..=4).rev() {
            let slot = index(address, level);
            let mut entry = self.table(table)[slot];
            if entry.is_leaf(level) {
                entry = self.adopt(PageTable::splitting(entry, level));
                // A CPU that follows the new entry must find the table whole.
                fence(Ordering::Release);
                self.table(table)[slot] = entry;
            }
            table = HostPhys(entry.address());
        }
        &mut self.table(table)[index(address, wanted)]
    }

    fn table(&mut self, address: HostPhys) -> &mut [Entry; ENTRIES] {
        let table = self.tables.get_mut(&address);
        &mut table.expect("an address that the CPU can form").0
    }

    fn adopt(&mut self, table: PageTable) -> Entry {
        let table = Box::new(table);
        let address = table.address();
        self.tables.insert(address, table);
        Entry::new(address.0, self.flags)
    }
}
