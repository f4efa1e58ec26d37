//! VT-d's registers (11.4), root and context tables (9.1, 9.3) and queued commands (6.5.2).

use alloc::vec::Vec;

use lostwax_hal::{Clock, DmaBuffer, HostPhys, PAGE_BYTES, Registers};

use super::Context;
use super::unit::{Command, DONE, Silent, Unit};

const ABILITIES: usize = 0x08;
const ABILITIES_HIGH: usize = 0x0C;
const MORE_ABILITIES: usize = 0x10;
const COMMAND: usize = 0x18;
const STATUS: usize = 0x1C;
const ROOT_TABLE: usize = 0x20;
pub const QUEUE_TAIL: usize = 0x88;
const QUEUE: usize = 0x90;

const THREE_LEVELS: u32 = 1 << 9;
const FOUR_LEVELS: u32 = 1 << 10;
/// Of 2 MiB and of 1 GiB.
const LARGE_PAGES: u32 = 0b11 << 2;
const HAS_QUEUE: u32 = 1 << 1;

// In the command, and in the status.
const TRANSLATE: u32 = 1 << 31;
const TAKE_ROOT: u32 = 1 << 30;
const RUN_QUEUE: u32 = 1 << 26;
/// The bits that a command repeats. The others act once (11.4.4.1).
const LASTING: u32 = 0x96FF_FFFF;

/// Of either table.
type Entry = [u64; 2];
const ENTRIES: usize = PAGE_BYTES / size_of::<Entry>();
const PRESENT: u64 = 1 << 0;
/// Nobody would read them.
const NO_FAULT_RECORDS: u64 = 1 << 1;
const DOMAIN_SHIFT: u32 = 8;

const GLOBAL: u64 = 1 << 4;
const INVALIDATE_CONTEXTS: u64 = 1 | GLOBAL;
/// It also waits for the reads and the writes that are under way.
const INVALIDATE_PAGES: u64 = 2 | GLOBAL | 0b11 << 6;
const WAIT_AND_STORE: u64 = 5 | 1 << 5;

pub fn levels(registers: &impl Registers) -> Result<u32, &'static str> {
    if registers.read(ABILITIES_HIGH) & LARGE_PAGES != LARGE_PAGES {
        return Err("its VT-d has no 1 GiB pages");
    }
    if registers.read(MORE_ABILITIES) & HAS_QUEUE == 0 {
        return Err("its VT-d has no queued invalidation");
    }
    match registers.read(ABILITIES) {
        abilities if abilities & FOUR_LEVELS != 0 => Ok(4),
        abilities if abilities & THREE_LEVELS != 0 => Ok(3),
        _ => Err("its VT-d walks neither three nor four levels of tables"),
    }
}

/// The root table, a context table for all buses without a member, and one for each that has one.
pub fn directory(others: Context, members: &[(u16, Context)]) -> DmaBuffer {
    let mut buses: Vec<_> = members.iter().map(|(it, _)| it >> 8).collect();
    buses.sort_unstable();
    buses.dedup();
    let table_of = |bus| PAGE_BYTES * buses.binary_search(&bus).map_or(1, |n| n + 2);
    let entry = |Context { id, root, levels }| -> Entry {
        let width = u64::from(levels - 2);
        [
            root | PRESENT | NO_FAULT_RECORDS,
            id << DOMAIN_SHIFT | width,
        ]
    };
    let bytes = (2 + buses.len()) * PAGE_BYTES;
    let mut tables = DmaBuffer::new(bytes);
    for bus in 0..ENTRIES {
        let HostPhys(table) = tables.address(table_of(bus as u16));
        tables.store::<Entry>(bus * size_of::<Entry>(), [table | PRESENT, 0]);
    }
    for offset in (PAGE_BYTES..bytes).step_by(size_of::<Entry>()) {
        tables.store(offset, entry(others));
    }
    for &(function, context) in members {
        let within = usize::from(function) % ENTRIES * size_of::<Entry>();
        tables.store(table_of(function >> 8) + within, entry(context));
    }
    tables
}

pub fn flush(HostPhys(receipt): HostPhys) -> [Command; 3] {
    [
        [INVALIDATE_CONTEXTS, 0],
        [INVALIDATE_PAGES, 0],
        [WAIT_AND_STORE | DONE << 32, receipt],
    ]
}

pub fn start(
    unit: &mut Unit<impl Registers, impl Clock>,
    HostPhys(directory): HostPhys,
) -> Result<(), Silent> {
    // Firmware that remaps interrupts may have left a queue of its own.
    switch(unit, RUN_QUEUE, false)?;
    unit.write_wide(QUEUE_TAIL, 0);
    unit.write_wide(QUEUE, unit.queue().0);
    switch(unit, RUN_QUEUE, true)?;
    unit.write_wide(ROOT_TABLE, directory);
    switch(unit, TAKE_ROOT, true)?;
    unit.flush()?;
    switch(unit, TRANSLATE, true)
}

pub fn stop(unit: &Unit<impl Registers, impl Clock>) -> Result<(), Silent> {
    switch(unit, TRANSLATE, false)?;
    switch(unit, RUN_QUEUE, false)
}

fn switch(unit: &Unit<impl Registers, impl Clock>, bit: u32, on: bool) -> Result<(), Silent> {
    let (status, wanted) = (|| unit.registers.read(STATUS), if on { bit } else { 0 });
    let others = status() & LASTING & !bit;
    unit.registers.write(COMMAND, others | wanted);
    unit.wait(|| status() & bit == wanted)
}
