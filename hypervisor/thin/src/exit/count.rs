//! How often the guest has stopped, and why.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lostwax_wire::{Exits, Status};

#[derive(Clone, Copy)]
pub enum Reason {
    Doorbell,
    DiskRegister,
    Apic,
    Sleep,
    Cpuid,
    Msr,
    Pci,
    Other,
}

const REASONS: usize = Reason::Other as usize + 1;

static COUNTS: [AtomicU64; REASONS] = [const { AtomicU64::new(0) }; REASONS];

impl Reason {
    pub fn count(self) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
    }
}

pub fn report(status: &mut Status) {
    let counts = COUNTS.each_ref().map(|count| count.load(Relaxed));
    let [doorbell, disk_register, apic, sleep, cpuid, msr, pci, other] = counts;
    status.exits = counts.iter().sum();
    status.exits_by_reason = Exits {
        doorbell,
        disk_register,
        apic,
        sleep,
        cpuid,
        msr,
        pci,
        other,
    };
}
