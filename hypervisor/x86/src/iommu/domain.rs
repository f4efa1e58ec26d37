//! A domain's page tables (VT-d 9.8, AMD-Vi 2.2.3). A page is mapped to itself, or not at all.

use alloc::collections::BTreeMap;
use core::ops::Range;
use core::sync::atomic::{Ordering, fence};

use lostwax_hal::{DmaBuffer, PAGE_BYTES};

use super::Kind;
use crate::paging::{ENTRIES, Entry, span};

const TOP_LEVEL: u32 = 4;
const ABSENT: u64 = 0;

const INTEL_RIGHTS: u64 = 0b11;
const INTEL_LARGE: u64 = 1 << 7;

/// Present, readable and writable.
pub const AMD_RIGHTS: u64 = 1 | 0b11 << 61;
/// The level of the table that an entry names, or 0 if it names a page.
pub const AMD_LEVEL_SHIFT: u32 = 9;

pub struct Domain {
    kind: Kind,
    top: u64,
    tables: BTreeMap<u64, DmaBuffer>,
}

impl Domain {
    /// It has no page.
    pub fn new(kind: Kind) -> Self {
        let tables = BTreeMap::new();
        let mut domain = Self {
            kind,
            top: 0,
            tables,
        };
        domain.top = domain.add_table();
        domain.descend(domain.top, TOP_LEVEL, 0);
        domain
    }

    /// A unit that walks three levels has only the lowest 512 GiB.
    pub fn root(&self, levels: u32) -> u64 {
        match levels {
            TOP_LEVEL => self.top,
            _ => Entry(self.entry(self.top, TOP_LEVEL, 0)).address(),
        }
    }

    /// Units may be using the tables, and keep the old entries until they are flushed.
    pub fn set(&mut self, pages: &Range<u64>, is_allowed: bool) {
        if !pages.is_empty() {
            self.set_in(self.top, TOP_LEVEL, pages, is_allowed);
        }
    }

    fn set_in(&mut self, table: u64, level: u32, pages: &Range<u64>, is_allowed: bool) {
        let size = span(level);
        for start in (pages.start / size..pages.end.div_ceil(size)).map(|n| n * size) {
            let part = pages.start.max(start)..pages.end.min(start + size);
            let is_whole = level == 1 || (level < TOP_LEVEL && part == (start..start + size));
            if is_whole && !self.is_table(self.entry(table, level, start), level) {
                let entry = is_allowed.then(|| self.leaf(start, level));
                self.store(table, level, start, entry.unwrap_or(ABSENT));
            } else {
                let below = self.descend(table, level, start);
                self.set_in(below, level - 1, &part, is_allowed);
            }
        }
    }

    /// The table below the entry for `start`. A new one maps what that entry did.
    fn descend(&mut self, table: u64, level: u32, start: u64) -> u64 {
        let entry = self.entry(table, level, start);
        if self.is_table(entry, level) {
            return Entry(entry).address();
        }
        let below = self.add_table();
        if entry != ABSENT {
            for page in (0..ENTRIES as u64).map(|n| start + n * span(level - 1)) {
                self.store(below, level - 1, page, self.leaf(page, level - 1));
            }
        }
        // A unit that follows the new entry must find the table whole.
        fence(Ordering::Release);
        let link = match self.kind {
            Kind::Amd => AMD_RIGHTS | u64::from(level - 1) << AMD_LEVEL_SHIFT,
            Kind::Intel => INTEL_RIGHTS,
        };
        self.store(table, level, start, below | link);
        below
    }

    fn leaf(&self, page: u64, level: u32) -> u64 {
        page | match self.kind {
            Kind::Amd => AMD_RIGHTS,
            Kind::Intel if level == 1 => INTEL_RIGHTS,
            Kind::Intel => INTEL_RIGHTS | INTEL_LARGE,
        }
    }

    fn is_table(&self, entry: u64, level: u32) -> bool {
        match self.kind {
            Kind::Amd => entry >> AMD_LEVEL_SHIFT & 0b111 != 0,
            Kind::Intel => entry != ABSENT && level > 1 && entry & INTEL_LARGE == 0,
        }
    }

    fn add_table(&mut self) -> u64 {
        let table = DmaBuffer::new(PAGE_BYTES);
        let address = table.address(0).0;
        self.tables.insert(address, table);
        address
    }

    fn entry(&self, table: u64, level: u32, address: u64) -> u64 {
        self.tables[&table].load(offset(level, address))
    }

    fn store(&mut self, table: u64, level: u32, address: u64, entry: u64) {
        let table = self.tables.get_mut(&table).expect("an entry names it");
        table.store(offset(level, address), entry);
    }
}

fn offset(level: u32, address: u64) -> usize {
    crate::paging::index(address, level) * size_of::<u64>()
}
