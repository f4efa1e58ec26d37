//! The firmware's CPU state, which becomes the guest's first.

use lostwax_x86::state::{Gpr, GuestState, Table};
use x86_64::instructions::segmentation::{CS, DS, ES, SS, Segment as _};
use x86_64::instructions::tables;
use x86_64::registers::control::{Cr0, Cr2, Cr3, Cr4, Efer};
use x86_64::registers::debug::{Dr6, Dr7};
use x86_64::registers::rflags;
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::SegmentSelector;

use super::resident::Continuation;
use crate::machine::memory::Ram;
use crate::machine::msr::Msr;

/// This CPU as it is now, but at the continuation, which restores the registers that matter.
pub fn current_state(continuation: Continuation) -> GuestState {
    let table = |pointer: DescriptorTablePointer| Table {
        base: { pointer.base }.as_u64(),
        limit: pointer.limit,
    };
    let gdt = table(tables::sgdt());
    let segment = |SegmentSelector(selector)| gdt.segment(&Ram, selector);
    let (root, cache_bits) = Cr3::read_raw();
    let mut state = GuestState {
        gprs: [0; 16],
        rip: continuation.rip,
        rflags: rflags::RFlags::from_bits_retain(rflags::read_raw()),
        cpl: 0,
        cr0: Cr0::read(),
        cr2: Cr2::read_raw(),
        cr3: root.start_address().as_u64() | u64::from(cache_bits),
        cr4: Cr4::read(),
        efer: Efer::read(),
        pat: Msr::PAT.get(),
        dr6: Dr6::read_raw(),
        dr7: Dr7::read_raw(),
        cs: segment(CS::get_reg()),
        ss: segment(SS::get_reg()),
        ds: segment(DS::get_reg()),
        es: segment(ES::get_reg()),
        gdt,
        idt: table(tables::sidt()),
    };
    state[Gpr::RSP] = continuation.rsp;
    state
}
