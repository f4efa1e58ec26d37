//! The tables that say what traps, which all CPUs share.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lostwax_hal::{DmaBuffer, GuestPhys, HostPhys, PAGE_BYTES};
use lostwax_x86::identity::IdentityMap;
use lostwax_x86::paging::{Entry, span};
use spin::mutex::SpinMutex;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::msrs;
use crate::machine::msr::Msr;
use crate::vcpu::{Permit, Traps};

const PORT_MAP_BYTES: usize = 3 * PAGE_BYTES;
const MSR_MAP_BYTES: usize = 2 * PAGE_BYTES;

/// The map has two bits for each of this many MSRs from each base. All others trap (APM 15.11).
const MSR_BASES: [u32; 3] = [0, 0xC000_0000, 0xC001_0000];
const MSRS_PER_BASE: u32 = 0x2000;

pub const BITMAP_BYTES: usize = PORT_MAP_BYTES + MSR_MAP_BYTES;

pub struct Maps {
    pub nested_root: HostPhys,
    pub port_map: HostPhys,
    pub msr_map: HostPhys,
    nested: SpinMutex<IdentityMap>,
    max_tables: usize,
    /// Those that [`Traps::refine`] has added.
    extra_tables: AtomicUsize,
    ports: SpinMutex<DmaBuffer>,
    msrs: SpinMutex<DmaBuffer>,
}

// Every access through nested tables counts as a user's (APM 15.25.5).
const READABLE: Flags = Flags::PRESENT.union(Flags::USER_ACCESSIBLE);

impl Traps for Maps {
    fn new(address_bits: u32, places: usize) -> Self {
        let mut msrs = DmaBuffer::new(MSR_MAP_BYTES);
        for read in msrs::EMULATED.into_iter().filter_map(read_bit) {
            set_bit(&mut msrs, read, true);
            set_bit(&mut msrs, read + 1, true);
        }
        let nested = IdentityMap::new(address_bits, READABLE | Flags::WRITABLE);
        let ports = DmaBuffer::new(PORT_MAP_BYTES);
        Self {
            nested_root: nested.root(),
            port_map: ports.address(0),
            msr_map: msrs.address(0),
            max_tables: nested.tables() + 2 * places,
            extra_tables: AtomicUsize::new(0),
            nested: nested.into(),
            ports: ports.into(),
            msrs: msrs.into(),
        }
    }

    fn has_room(&self, pages: Range<u64>) -> bool {
        let nested = self.nested.lock();
        let large_pages = (pages.start / span(2)..pages.end.div_ceil(span(2))).map(|n| n * span(2));
        let whole =
            large_pages.filter(|&start| nested.leaf(start).is_none_or(|(_, level)| level > 1));
        nested.tables() + 2 * whole.count() <= self.max_tables + self.extra_tables.load(Relaxed)
    }

    fn set_page(&self, GuestPhys(page): GuestPhys, HostPhys(backing): HostPhys, permit: Permit) {
        let flags = match permit {
            Permit::Nothing => Flags::empty(),
            Permit::Reading => READABLE,
            Permit::Everything => READABLE | Flags::WRITABLE,
        };
        // It may have been written under its last permit.
        self.nested
            .lock()
            .set(page, Entry::new(backing, flags | Flags::DIRTY));
    }

    fn set_port(&self, port: u16, trapped: bool) {
        set_bit(&mut self.ports.lock(), port.into(), trapped);
    }

    fn set_msr_writes(&self, msr: Msr, trapped: bool) {
        if let Some(read) = read_bit(msr) {
            set_bit(&mut self.msrs.lock(), read + 1, trapped);
        }
    }

    fn refine(&self, memory: Range<u64>, level: u32, budget: usize) {
        let mut nested = self.nested.lock();
        let (before, extra) = (nested.tables(), self.extra_tables.load(Relaxed));
        nested.refine(memory, level, before + budget.saturating_sub(extra));
        self.extra_tables
            .store(extra + nested.tables() - before, Relaxed);
    }

    fn coarsen(&self, memory: Range<u64>) {
        let mut nested = self.nested.lock();
        let (before, extra) = (nested.tables(), self.extra_tables.load(Relaxed));
        nested.coarsen(memory);
        self.extra_tables
            .store(extra.saturating_sub(before - nested.tables()), Relaxed);
    }

    fn harvest(&self, memory: Range<u64>, visit: &mut dyn FnMut(u64, u64)) {
        self.nested.lock().harvest(memory, visit);
    }

    fn soil(&self, GuestPhys(page): GuestPhys) {
        self.nested.lock().soil(page);
    }
}

/// The bit that traps reads. The next one traps writes.
fn read_bit(Msr(msr): Msr) -> Option<usize> {
    (0..).zip(MSR_BASES).find_map(|(block, base)| {
        let offset = msr.checked_sub(base).filter(|&n| n < MSRS_PER_BASE)?;
        Some(2 * (block * MSRS_PER_BASE + offset) as usize)
    })
}

fn set_bit(map: &mut DmaBuffer, bit: usize, on: bool) {
    let others = map.load::<u8>(bit / 8) & !(1 << (bit % 8));
    map.store(bit / 8, others | u8::from(on) << (bit % 8));
}
