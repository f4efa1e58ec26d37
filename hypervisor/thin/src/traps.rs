//! What every CPU traps, besides CPUID and the extension's own instructions and registers.
//!
//! They may change while guests run. A permit that shrinks holds once each CPU has flushed its TLB.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use lostwax_hal::{DmaBuffer, GuestPhys, HostPhys, PAGE_BYTES};
use lostwax_x86::identity::{IdentityMap, NESTED_READABLE};
use lostwax_x86::paging::span;
use spin::mutex::SpinMutex;
use x86_64::structures::paging::PageTableFlags as Flags;

use crate::machine::msr::Msr;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;

/// Both have a bit for each port. The sizes are those of AMD's maps, which are the larger.
const PORT_MAP_BYTES: usize = 3 * PAGE_BYTES;
const MSR_MAP_BYTES: usize = 2 * PAGE_BYTES;

/// What a guest may do with a page. Anything else is an [`Exit::Memory`](crate::vcpu::Exit).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    Nothing,
    Reading,
    Everything,
}

pub struct Traps {
    pub nested_root: HostPhys,
    pub port_map: HostPhys,
    pub msr_map: HostPhys,
    nested: SpinMutex<IdentityMap>,
    max_tables: usize,
    /// Those that [`refine`](Self::refine) has added.
    extra_tables: AtomicUsize,
    ports: SpinMutex<DmaBuffer>,
    msrs: SpinMutex<DmaBuffer>,
}

impl Traps {
    /// The heap that they take, with room to set pages in so many places.
    pub fn heap_bytes(address_bits: u32, places: usize) -> usize {
        let exceptions = places + Vendor::nested_exceptions(address_bits);
        // Twice the size, since an allocator may lose a page in aligning one.
        IdentityMap::bytes(address_bits, exceptions) + 2 * (PORT_MAP_BYTES + MSR_MAP_BYTES)
    }

    /// At first every page is the guest's own.
    pub fn new(address_bits: u32, places: usize) -> Self {
        let mut msrs = DmaBuffer::new(MSR_MAP_BYTES);
        let own = Vendor::own_msrs().iter().copied();
        for bit in own.filter_map(Vendor::msr_bits).flatten() {
            set_bit(&mut msrs, bit, true);
        }
        let nested = Vendor::nested_map(address_bits);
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

    pub fn has_room(&self, pages: Range<u64>) -> bool {
        let nested = self.nested.lock();
        let large_pages = (pages.start / span(2)..pages.end.div_ceil(span(2))).map(|n| n * span(2));
        let whole =
            large_pages.filter(|&start| nested.leaf(start).is_none_or(|(_, level)| level > 1));
        nested.tables() + 2 * whole.count() <= self.max_tables + self.extra_tables.load(Relaxed)
    }

    pub fn set_page(
        &self,
        GuestPhys(page): GuestPhys,
        HostPhys(backing): HostPhys,
        permit: Permit,
    ) {
        let rights = match permit {
            Permit::Nothing => Flags::empty(),
            Permit::Reading => NESTED_READABLE,
            Permit::Everything => NESTED_READABLE | Flags::WRITABLE,
        };
        self.nested.lock().grant(page, backing, rights);
    }

    pub fn set_port(&self, port: u16, trapped: bool) {
        set_bit(&mut self.ports.lock(), port.into(), trapped);
    }

    pub fn set_msr_writes(&self, msr: Msr, trapped: bool) {
        if let Some([_, write]) = Vendor::msr_bits(msr) {
            set_bit(&mut self.msrs.lock(), write, trapped);
        }
    }

    /// Maps memory by pages of this level's size, with tables from a budget of its own. This and
    /// the next two need every CPU stopped, and flushed before it runs on.
    pub fn refine(&self, memory: Range<u64>, level: u32, budget: usize) {
        let mut nested = self.nested.lock();
        let (before, extra) = (nested.tables(), self.extra_tables.load(Relaxed));
        nested.refine(memory, level, before + budget.saturating_sub(extra));
        self.extra_tables
            .store(extra + nested.tables() - before, Relaxed);
    }

    /// Maps it by large pages again, where it has no trap.
    pub fn coarsen(&self, memory: Range<u64>) {
        let mut nested = self.nested.lock();
        let (before, extra) = (nested.tables(), self.extra_tables.load(Relaxed));
        nested.coarsen(memory);
        self.extra_tables
            .store(extra.saturating_sub(before - nested.tables()), Relaxed);
    }

    /// Visits the start and the size of each page that was written since the last call.
    pub fn harvest(&self, memory: Range<u64>, visit: &mut dyn FnMut(u64, u64)) {
        self.nested.lock().harvest(memory, visit);
    }

    /// Makes a page count as written.
    pub fn soil(&self, GuestPhys(page): GuestPhys) {
        self.nested.lock().soil(page);
    }
}

fn set_bit(map: &mut DmaBuffer, bit: usize, on: bool) {
    let others = map.load::<u8>(bit / 8) & !(1 << (bit % 8));
    map.store(bit / 8, others | u8::from(on) << (bit % 8));
}
