//! The firmware's memory map, as far as a migration needs it.

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_x86::paging::PAGE;
use uefi::boot::{self, MemoryAttribute, MemoryType};
use uefi::mem::memory_map::MemoryMap;

use super::error::{BootError, Doing};

const RUNTIME: [MemoryType; 2] = [
    MemoryType::RUNTIME_SERVICES_CODE,
    MemoryType::RUNTIME_SERVICES_DATA,
];

/// All else that an OS may use or read. What is reserved belongs to the machine, or to us.
const OTHER_RAM: [MemoryType; 7] = [
    MemoryType::CONVENTIONAL,
    MemoryType::LOADER_CODE,
    MemoryType::LOADER_DATA,
    MemoryType::BOOT_SERVICES_CODE,
    MemoryType::BOOT_SERVICES_DATA,
    MemoryType::ACPI_RECLAIM,
    MemoryType::ACPI_NON_VOLATILE,
];

/// Each list ascends, and no two of its ranges touch.
pub struct Memory {
    pub ram: Vec<Range<u64>>,
    /// The part of that which the runtime services have.
    pub runtime: Vec<Range<u64>>,
}

impl Memory {
    pub fn read() -> Result<Self, BootError> {
        let map = boot::memory_map(MemoryType::LOADER_DATA).doing("give its memory map")?;
        let ranges = |is_wanted: fn(&MemoryType) -> bool| {
            let cached = map
                .entries()
                .filter(|it| it.att.contains(MemoryAttribute::WRITE_BACK));
            let wanted = cached.filter(|it| is_wanted(&it.ty));
            merge(
                wanted
                    .map(|it| it.phys_start..it.phys_start + it.page_count * PAGE)
                    .collect(),
            )
        };
        Ok(Self {
            ram: ranges(|kind| RUNTIME.contains(kind) || OTHER_RAM.contains(kind)),
            runtime: ranges(|kind| RUNTIME.contains(kind)),
        })
    }

    pub fn end(&self) -> u64 {
        self.ram.last().map_or(0, |last| last.end)
    }
}

fn merge(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    ranges
}
