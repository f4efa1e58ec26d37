//! Moving a guest's registers into the control structure, and out of it.

use core::arch::asm;

use lostwax_hal::{GuestMemory, GuestPhys};
use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::{Gpr, GuestState, Segment};
use x86_64::instructions::segmentation::{FS, GS, Segment as _};
use x86_64::registers::control::{Cr0Flags, Cr2, Cr4Flags, EferFlags};
use x86_64::registers::debug::Dr6;
use x86_64::registers::rflags::RFlags;

use super::capabilities::{Controls, entry};
use super::operation::forced_cr0;
use super::vmcs::{Blocking, activity, control, guest};
use crate::machine::host;
use crate::machine::memory::Ram;
use crate::machine::msr::Msr;

pub const FS_BASE: Msr = Msr(0xC000_0100);
pub const GS_BASE: Msr = Msr(0xC000_0101);
const SYSENTER: [Msr; 3] = [Msr(0x174), Msr(0x175), Msr(0x176)];
const VMX_ENABLED: Cr4Flags = Cr4Flags::VIRTUAL_MACHINE_EXTENSIONS;
/// The bits of CR3 that name the top entries of 32-bit tables with PAE.
const TOP_ENTRIES: u64 = 0xFFFF_FFE0;

/// What a CPU has that is about to run `state` as its first guest.
pub fn hidden_in_cpu(state: &GuestState) -> HiddenState {
    let mut hidden = HiddenState::after_startup();
    if !state.cr0.contains(Cr0Flags::PROTECTED_MODE_ENABLE) {
        return hidden;
    }
    let (ldt, task): (u16, u16);
    // SAFETY: these only read.
    unsafe { asm!("sldt {:x}", "str {:x}", out(reg) ldt, out(reg) task, options(nomem, nostack)) };
    let segment = |selector| state.gdt.segment(&Ram, selector);
    let based = |selector, base: Msr| Segment {
        base: base.get(),
        ..segment(selector)
    };
    hidden.fs = based(FS::get_reg().0, FS_BASE);
    hidden.gs = based(GS::get_reg().0, GS_BASE);
    hidden.ldt = segment(ldt);
    if segment(task).is_present() {
        hidden.task = segment(task);
        hidden.task.attributes |= Segment::BUSY;
    }
    hidden
}

pub fn read_hidden(controls: &Controls, blocking: Blocking) -> HiddenState {
    for (msr, field) in SYSENTER.into_iter().zip(guest::SYSENTER) {
        // SAFETY: the host makes no system calls.
        let _ = unsafe { msr.write(field.get()) };
    }
    HiddenState {
        fs: guest::FS.get(),
        gs: guest::GS.get(),
        ldt: guest::LDT.get(),
        task: guest::TASK.get(),
        interrupt_shadow: blocking.intersects(Blocking::SHADOW),
        // It stays in the CPU.
        speculation_control: 0,
        shadow_stack: match controls.has_shadow_stack() {
            true => guest::SHADOW_STACK.map(|field| field.get()),
            false => [0; 3],
        },
    }
}

/// Sets what only the guest changes afterwards.
pub fn write_all(state: &GuestState, hidden: &HiddenState, controls: &Controls) {
    guest::CS.set(state.cs);
    // It has the privilege level, also when it is null.
    guest::SS.set(state.ss.with_privilege(state.cpl));
    guest::DS.set(state.ds);
    guest::ES.set(state.es);
    guest::FS.set(hidden.fs);
    guest::GS.set(hidden.gs);
    guest::LDT.set(hidden.ldt);
    guest::TASK.set(hidden.task);
    guest::GDT.set(state.gdt);
    guest::IDT.set(state.idt);

    guest::CR0.set(state.cr0.bits() | forced_cr0());
    control::CR0_SHADOW.set(state.cr0.bits());
    guest::CR3.set(state.cr3);
    guest::CR4.set((state.cr4 | VMX_ENABLED).bits());
    guest::EFER.set(state.efer.bits());
    guest::PAT.set(state.pat);
    // The CPU keeps this control up to date.
    let is_long = state.efer.contains(EferFlags::LONG_MODE_ACTIVE);
    control::ENTRY.set(controls.entry | if is_long { entry::LONG_MODE } else { 0 });
    if !is_long && state.cr0.contains(Cr0Flags::PAGING) {
        let entries = Ram.load::<[u64; 4]>(GuestPhys(state.cr3 & TOP_ENTRIES));
        for (n, entry) in (0..).zip(entries.unwrap_or_default()) {
            guest::TOP_ENTRIES.nth(n).set(entry);
        }
    }

    host::set_fault_status(state.cr2, state.dr6);
    guest::DR7.set(state.dr7);
    guest::DEBUG_CONTROL.set(0_u8);
    guest::DEBUG_TRAPS.set(0_u8);
    guest::ACTIVITY.set(activity::ACTIVE);
    for (msr, field) in SYSENTER.into_iter().zip(guest::SYSENTER) {
        field.set(msr.get());
    }
    for (field, value) in guest::SHADOW_STACK.into_iter().zip(hidden.shadow_stack) {
        field.set(value);
    }
}

/// What the host may have changed since the exit.
pub fn write(state: &GuestState) {
    guest::RIP.set(state.rip);
    guest::RSP.set(state[Gpr::RSP]);
    guest::RFLAGS.set(state.rflags.bits());
}

pub fn read(state: &mut GuestState) {
    (state.rip, state[Gpr::RSP]) = (guest::RIP.get(), guest::RSP.get());
    state.rflags = RFlags::from_bits_retain(guest::RFLAGS.get());
    let forced = control::CR0_MASK.get();
    let cr0 = guest::CR0.get() & !forced | control::CR0_SHADOW.get() & forced;
    state.cr0 = Cr0Flags::from_bits_retain(cr0);
    state.cr4 = Cr4Flags::from_bits_retain(guest::CR4.get()) - VMX_ENABLED;
    state.efer = EferFlags::from_bits_retain(guest::EFER.get());
    (state.cr3, state.pat) = (guest::CR3.get(), guest::PAT.get());
    // An exit leaves these two in the CPU.
    (state.cr2, state.dr6) = (Cr2::read_raw(), Dr6::read_raw());
    state.dr7 = guest::DR7.get();
    (state.cs, state.ss) = (guest::CS.get(), guest::SS.get());
    (state.ds, state.es) = (guest::DS.get(), guest::ES.get());
    (state.gdt, state.idt) = (guest::GDT.get(), guest::IDT.get());
    state.cpl = state.ss.privilege();
}
