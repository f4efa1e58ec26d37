//! Keeping devices out of the hypervisor's memory, with VT-d or AMD-Vi.
//!
//! Every address still means itself. A device is in one of four domains: the guest's, which has
//! the guest's memory, or that of a [`Pool`], which has that pool's buffers. "VT-d" is Intel's
//! specification 4.1, and "AMD-Vi" is AMD's I/O Virtualization Technology 3.07.

mod amd;
mod domain;
mod intel;
mod unit;

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_hal::{Clock, DmaBuffer, PAGE_BYTES, Pool, Registers};

use crate::acpi::Iommu;
use domain::Domain;
pub use unit::Silent;
use unit::Unit;

/// The tables of the domains: a few for each end of each range that they have.
const DOMAIN_TABLES: usize = 64;
const FOUR_GIB: u64 = 1 << 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Amd,
    Intel,
}

impl Kind {
    pub fn of(iommu: Iommu) -> Self {
        match iommu {
            Iommu::Amd { .. } => Self::Amd,
            Iommu::Intel { .. } => Self::Intel,
        }
    }

    /// How many levels of tables to give a unit, or why it cannot be used.
    pub fn levels(self, registers: &impl Registers) -> Result<u32, &'static str> {
        match self {
            Self::Amd => amd::levels(registers),
            Self::Intel => intel::levels(registers),
        }
    }

    /// The heap that a [`Remapper`] takes. An allocator may lose a page in aligning one.
    pub fn heap_bytes(self, last_bus: u8) -> usize {
        let directory = match self {
            Self::Amd => amd::directory_bytes(last_bus),
            Self::Intel => 0,
        };
        directory + 2 * DOMAIN_TABLES * PAGE_BYTES
    }
}

/// Who may reach what.
pub struct Plan {
    pub kind: Kind,
    pub levels: u32,
    pub last_bus: u8,
    /// Whole pages, as are `ours`, which are taken out of them.
    pub guest: Vec<Range<u64>>,
    pub ours: Vec<Range<u64>>,
    /// By bus, device and function. All others are in the guest's domain.
    pub members: Vec<(u16, Pool)>,
}

/// From the first address to the last of `ram`, less the hole for devices below 4 GiB. What the
/// firmware has reserved in between, it may use for DMA.
pub fn spans(ram: &[Range<u64>]) -> [Range<u64>; 2] {
    let ends = || ram.iter().map(|range| range.end);
    let low = ends().filter(|&end| end <= FOUR_GIB).max();
    [
        0..low.unwrap_or(0),
        FOUR_GIB..ends().fold(FOUR_GIB, u64::max),
    ]
}

/// What a unit needs to know of a domain.
#[derive(Clone, Copy)]
struct Context {
    /// Never 0, which a unit may keep for itself.
    id: u64,
    root: u64,
    levels: u32,
}

/// A machine's units, which share one set of tables.
pub struct Remapper<R, C> {
    units: Vec<Unit<R, C>>,
    /// The guest's, and then one for each pool.
    domains: [Domain; 4],
    directory: DmaBuffer,
    /// Some units read their tables past the CPUs' caches.
    write_back: fn(),
}

fn domain_of(pool: Option<Pool>) -> usize {
    match pool {
        None => 0,
        Some(Pool::Management) => 1,
        Some(Pool::Disk) => 2,
        Some(Pool::Tenant) => 3,
    }
}

impl<R: Registers, C: Clock> Remapper<R, C> {
    /// Builds the tables. No unit uses them yet.
    pub fn new(plan: &Plan, write_back: fn()) -> Self {
        let mut domains = [(); 4].map(|()| Domain::new(plan.kind));
        for pool in [None, Some(Pool::Disk)] {
            let domain = &mut domains[domain_of(pool)];
            plan.guest.iter().for_each(|it| domain.set(it, true));
            plan.ours.iter().for_each(|it| domain.set(it, false));
        }
        let context = |pool| Context {
            id: domain_of(pool) as u64 + 1,
            root: domains[domain_of(pool)].root(plan.levels),
            levels: plan.levels,
        };
        let members = plan.members.iter();
        let members: Vec<_> = members.map(|&(at, it)| (at, context(Some(it)))).collect();
        let directory = match plan.kind {
            Kind::Amd => amd::directory(context(None), &members, plan.last_bus),
            Kind::Intel => intel::directory(context(None), &members),
        };
        Self {
            units: Vec::new(),
            domains,
            directory,
            write_back,
        }
    }

    /// Turns a unit on. The buffers that are in use must have been allowed.
    pub fn start(&mut self, plan: &Plan, registers: R, clock: C) -> Result<(), Silent> {
        (self.write_back)();
        let mut unit = Unit::new(plan.kind, registers, clock);
        let directory = self.directory.address(0);
        match plan.kind {
            Kind::Amd => amd::start(&mut unit, directory, plan.last_bus)?,
            Kind::Intel => intel::start(&mut unit, directory)?,
        }
        self.units.push(unit);
        Ok(())
    }

    /// Lets a pool's devices reach some pages, or not. It holds once this has returned.
    pub fn allow(
        &mut self,
        pool: Pool,
        pages: &Range<u64>,
        is_allowed: bool,
    ) -> Result<(), Silent> {
        self.domains[domain_of(Some(pool))].set(pages, is_allowed);
        if !self.units.is_empty() {
            (self.write_back)();
        }
        self.units.iter_mut().try_for_each(Unit::flush)
    }

    /// Leaves the units as the firmware did.
    pub fn stop(&mut self) -> Result<(), Silent> {
        self.units.drain(..).try_for_each(|unit| unit.stop())
    }
}
