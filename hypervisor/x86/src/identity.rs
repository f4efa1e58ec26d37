//! Four-level tables that map every physical address to itself, with exceptions page by page.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;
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

    /// How many tables there are. One exception adds two at most.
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

    /// Maps a range by pages of at most this level's size, until there are `max_tables` tables.
    pub fn refine(&mut self, range: Range<u64>, level: u32, max_tables: usize) {
        let step = span(level + 1);
        for start in (range.start / step..range.end.div_ceil(step)).map(|n| n * step) {
            if self.tables() >= max_tables {
                return;
            }
            self.entry(start, level);
        }
    }

    /// Puts back the 2 MiB pages that have no exception in them. No CPU may be using the map, and
    /// each must flush its TLB before it does.
    pub fn coarsen(&mut self, range: Range<u64>) {
        let (step, flags) = (span(2), self.flags);
        // The first has several memory types.
        for start in ((range.start / step).max(1)..range.end.div_ceil(step)).map(|n| n * step) {
            if self.leaf(start).is_none_or(|(_, level)| level > 1) {
                continue;
            }
            let table = HostPhys(self.entry(start, 2).address());
            let is_plain = |(entry, page): (&Entry, u64)| {
                (
                    entry.address(),
                    entry.flags() - Flags::ACCESSED - Flags::DIRTY,
                ) == (page, flags)
            };
            let pages = (start..).step_by(PAGE as usize);
            if self.table(table).iter().zip(pages).all(is_plain) {
                *self.entry(start, 2) = Entry::new(start, flags | Flags::HUGE_PAGE);
                self.tables.remove(&table);
            }
        }
    }

    /// Sets the dirty bit of the page that has this address, as a CPU would.
    pub fn soil(&mut self, address: u64) {
        if let Some((entry, level)) = self.leaf(address) {
            // A CPU can only set the same bits meanwhile.
            self.entry(address, level).0 = entry.0 | (Flags::ACCESSED | Flags::DIRTY).bits();
        }
    }

    /// Clears the dirty bits of the pages that touch a range, and visits each page that had one by
    /// its start and size. The same holds for the CPUs as in [`coarsen`](Self::coarsen).
    pub fn harvest(&mut self, range: Range<u64>, visit: &mut dyn FnMut(u64, u64)) {
        self.harvest_table(self.root, 4, range, visit);
    }

    fn harvest_table(
        &mut self,
        table: HostPhys,
        level: u32,
        range: Range<u64>,
        visit: &mut dyn FnMut(u64, u64),
    ) {
        let (size, mut below) = (span(level), Vec::new());
        let entries = self.table(table)[index(range.start, level)..].iter_mut();
        for (entry, number) in entries.zip(range.start / size..range.end.div_ceil(size)) {
            if !entry.is_leaf(level) {
                below.push((HostPhys(entry.address()), number * size));
            } else if entry.flags().contains(Flags::DIRTY) {
                entry.0 &= !Flags::DIRTY.bits();
                visit(number * size, size);
            }
        }
        for (table, start) in below {
            let part = start.max(range.start)..(start + size).min(range.end);
            self.harvest_table(table, level - 1, part, visit);
        }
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
