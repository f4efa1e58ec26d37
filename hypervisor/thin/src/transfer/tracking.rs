//! Finding the pages that the CPUs have written, by the dirty bits of the nested tables.
//!
//! All but [`soil`] need a halt, after which each CPU flushes its TLB.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use lostwax_hal::{DmaLog, GuestPhys, PAGE_BYTES};
use lostwax_x86::paging::{PAGE, span};

use super::Home;
use crate::machine::memory::pages;
use crate::platform::Platform;

/// Each maps 2 MiB by small pages. A machine with more memory has them where the guest writes.
const MAX_FINE_TABLES: u64 = 8192;

static IS_ON: AtomicBool = AtomicBool::new(false);

/// The tables that tracking may add, for memory that ends there.
fn tables(ram_end: u64) -> usize {
    (ram_end.div_ceil(span(3)) + ram_end.div_ceil(span(2)).min(MAX_FINE_TABLES)) as usize
}

pub fn heap_bytes(ram_end: u64) -> usize {
    // An allocator may lose a page in aligning one.
    2 * tables(ram_end) * PAGE_BYTES
}

fn ram_end(home: &Home) -> u64 {
    home.ram.last().map_or(0, |last| last.end)
}

fn fits_whole(home: &Home) -> bool {
    ram_end(home) <= MAX_FINE_TABLES * span(2)
}

pub fn begin(home: &Home) {
    let (Platform { traps, cpus, .. }, budget) = (Platform::get(), tables(ram_end(home)));
    let level = if fits_whole(home) { 1 } else { 2 };
    for range in &home.ram {
        traps.refine(range.clone(), level, budget);
        // What was written since the boot would use up the tables that are meant for busy memory.
        traps.harvest(range.clone(), &mut |_, _| ());
    }
    IS_ON.store(true, SeqCst);
    cpus.spoil_tlbs();
}

pub fn harvest(home: &Home, log: &mut dyn DmaLog) {
    let Platform { traps, cpus, .. } = Platform::get();
    let mut busy = alloc::vec::Vec::new();
    for range in &home.ram {
        traps.harvest(range.clone(), &mut |start, bytes| {
            log.note(GuestPhys(start), bytes);
            if bytes > PAGE && busy.len() < MAX_FINE_TABLES as usize {
                busy.push(start);
            }
        });
    }
    for start in busy {
        traps.refine(start..start + PAGE, 1, tables(ram_end(home)));
    }
    cpus.spoil_tlbs();
}

/// Gives the guest its large pages back.
pub fn end(home: &Home) {
    let Platform { traps, cpus, .. } = Platform::get();
    if IS_ON.swap(false, SeqCst) {
        traps.coarsen(0..ram_end(home));
        cpus.spoil_tlbs();
    }
}

/// The hypervisor has written to the guest's memory, which it does past the nested tables.
pub fn soil(start: GuestPhys, bytes: usize) {
    if IS_ON.load(SeqCst) {
        for page in pages(start.0..start.plus(bytes as u64).0).step_by(PAGE_BYTES) {
            Platform::get().traps.soil(GuestPhys(page));
        }
    }
}
