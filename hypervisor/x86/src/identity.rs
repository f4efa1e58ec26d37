//! Four-level tables that map every physical address to itself, with exceptions page by page.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use lostwax_hal::HostPhys;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::memory_types::MemoryTypes;
use crate::paging::{ENTRIES, Entry, PAGE, PageTable, index, span};

/// All that four levels can map.
pub const MAX_ADDRESS_BITS: u32 = 48;

/// Memory types change often below this, and a page must not straddle two (APM 7.8.4).
const MIXED_MEMORY_END: u64 = 4 << 30;

/// Intel's extended tables have their rights where ordinary ones do, with executing in the place
/// of the user's bit. These are the bits that differ (SDM 29.3.2).
mod extended {
    use super::Flags;

    pub const TYPE_SHIFT: u32 = 3;
    pub const ACCESSED: Flags = Flags::from_bits_retain(1 << 8);
    pub const DIRTY: Flags = Flags::from_bits_retain(1 << 9);
}

/// What nested tables of either kind grant for reading and executing. To AMD's, every access is a
/// user's (APM 15.25.5).
pub const NESTED_READABLE: Flags = Flags::PRESENT.union(Flags::USER_ACCESSIBLE);

pub struct IdentityMap {
    root: HostPhys,
    tables: BTreeMap<HostPhys, Box<PageTable>>,
    flags: Flags,
    /// Only extended tables have them.
    types: Option<MemoryTypes>,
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
            types: None,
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

    /// Intel's extended page tables. Each of the [ranges](MemoryTypes::ranges) is an exception.
    pub fn extended(address_bits: u32, types: MemoryTypes) -> Self {
        let mut map = Self::new(address_bits, NESTED_READABLE | Flags::WRITABLE);
        map.types = Some(types);
        for start in (0..1 << address_bits).step_by(span(3) as usize) {
            map.give_type(start, 3);
        }
        map
    }

    fn give_type(&mut self, start: u64, level: u32) {
        let is_leaf = self.entry(start, level).is_leaf(level);
        match self.type_flags(start, level).filter(|_| is_leaf) {
            Some(kind) => self.entry(start, level).0 |= kind.bits(),
            None => (0..ENTRIES as u64)
                .for_each(|n| self.give_type(start + n * span(level - 1), level - 1)),
        }
    }

    /// What a leaf has besides its rights, or `None` if no one leaf will do.
    fn type_flags(&self, start: u64, level: u32) -> Option<Flags> {
        let Some(types) = &self.types else {
            return Some(Flags::empty());
        };
        let bits = u64::from(types.of(start, span(level))?.0) << extended::TYPE_SHIFT;
        Some(Flags::from_bits_retain(bits))
    }

    /// The accessed bit and the dirty bit.
    fn marks(&self) -> (Flags, Flags) {
        match self.types {
            Some(_) => (extended::ACCESSED, extended::DIRTY),
            None => (Flags::ACCESSED, Flags::DIRTY),
        }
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

    /// As [`set`](Self::set), with the type of the `backing`. The page counts as written, which it
    /// may have been under its last rights.
    pub fn grant(&mut self, page: u64, backing: u64, rights: Flags) {
        let kind = self.type_flags(backing, 1).expect("a page has one type");
        self.set(page, Entry::new(backing, rights | kind | self.marks().1));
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
        let (step, (accessed, dirty)) = (span(2), self.marks());
        // The first has several memory types.
        for start in ((range.start / step).max(1)..range.end.div_ceil(step)).map(|n| n * step) {
            let (Some((_, 1)), Some(kind)) = (self.leaf(start), self.type_flags(start, 2)) else {
                continue;
            };
            let flags = self.flags | kind;
            let table = HostPhys(self.entry(start, 2).address());
            let is_plain = |(entry, page): (&Entry, u64)| {
                (entry.address(), entry.flags() - accessed - dirty) == (page, flags)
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
            let (accessed, dirty) = self.marks();
            self.entry(address, level).0 = entry.0 | (accessed | dirty).bits();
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
        let (size, dirty, mut below) = (span(level), self.marks().1, Vec::new());
        let entries = self.table(table)[index(range.start, level)..].iter_mut();
        for (entry, number) in entries.zip(range.start / size..range.end.div_ceil(size)) {
            if !entry.is_leaf(level) {
                below.push((HostPhys(entry.address()), number * size));
            } else if entry.flags().contains(dirty) {
                entry.0 &= !dirty.bits();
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
