//! Turning VT-x on and off, and what is set once in between.

use core::arch::{asm, naked_asm};

use lostwax_hal::{HostPhys, PAGE_BYTES};
use x86_64::instructions::tables::{sgdt, sidt};
use x86_64::registers::control::{Cr0, Cr0Flags, Cr3, Cr4, Cr4Flags, EferFlags};

use super::capabilities::{
    BASIC, CR0_FIXED, CR4_FIXED, Controls, FEATURE_CONTROL, LOCKED, VMX_ALLOWED,
};
use super::entry;
use super::vmcs::{control, guest, host};
use crate::machine::host::{CODE_64, DATA};
use crate::machine::msr::Msr;
use crate::traps::Traps;
use crate::vcpu::Pages;

const REVISION: u32 = u32::MAX >> 1;
/// Write-back tables of four levels, with accessed and dirty bits (SDM 25.6.11).
const TABLE_SETTINGS: u64 = 6 | 3 << 3 | 1 << 6;
const ALL_CONTEXTS: u64 = 2;
/// It must not be null. An exit does not look it up, and the host needs no task.
const HOST_TASK: u16 = 0x20;

/// The bits of CR0 that are set in the CPU whatever the guest believes.
pub fn forced_cr0() -> u64 {
    CR0_FIXED.get() & !(Cr0Flags::PROTECTED_MODE_ENABLE | Cr0Flags::PAGING).bits()
}

/// # Safety
///
/// As for [`Vcpu::start`](crate::vcpu::Vcpu::start).
pub unsafe fn begin(pages: &'static mut Pages, traps: &Traps, controls: &Controls) {
    let [region, structure] = pages.0.each_mut().map(|page| {
        page.fill(0);
        page[..4].copy_from_slice(&(BASIC.get() as u32 & REVISION).to_le_bytes());
        page.as_mut_ptr() as u64
    });
    let failed: u8;
    // SAFETY: the CPU has VT-x, these bits take nothing from the host, and the pages are ours.
    unsafe {
        let features = FEATURE_CONTROL.get();
        if features & LOCKED == 0 {
            let _ = FEATURE_CONTROL.write(features | LOCKED | VMX_ALLOWED);
        }
        Cr0::write_raw(Cr0::read_raw() | CR0_FIXED.get());
        Cr4::write_raw(Cr4::read_raw() | CR4_FIXED.get());
        asm!(
            "vmxon [{region}]",
            "jbe 2f",
            "vmclear [{structure}]",
            "vmptrld [{structure}]",
            "2: setbe {failed}",
            region = in(reg) &region,
            structure = in(reg) &structure,
            failed = out(reg_byte) failed,
            options(nostack),
        );
    }
    assert!(failed == 0, "VT-x does not start on a CPU that has it");
    set_controls(traps, controls);
    set_host();
}

/// A field that the CPU lacks is not written.
fn set_controls(traps: &Traps, controls: &Controls) {
    control::UNUSED.iter().for_each(|field| field.set(0_u8));
    control::SECONDARY.set(controls.secondary);
    control::EXIT.set(controls.exit);
    control::VPID.set(1_u8);
    let HostPhys(ports) = traps.port_map;
    control::PORT_MAPS.set(ports);
    control::PORT_MAPS.nth(1).set(ports + PAGE_BYTES as u64);
    control::MSR_MAP.set(traps.msr_map.0);
    control::NESTED_TABLES.set(traps.nested_root.0 | TABLE_SETTINGS);
    control::CR0_MASK.set(forced_cr0());
    control::CR4_MASK.set(CR4_FIXED.get());
    guest::LINK.set(u64::MAX);
}

fn set_host() {
    host::UNUSED.iter().for_each(|field| field.set(0_u8));
    for (n, selector) in (0..).zip([DATA, CODE_64, DATA, DATA, 0, 0, HOST_TASK]) {
        host::SELECTORS.nth(n).set(selector);
    }
    host::CR0.set(Cr0::read_raw());
    host::CR3.set(Cr3::read_raw().0.start_address().as_u64());
    host::CR4.set(Cr4::read_raw());
    // The host does without, and a guest can take the feature away.
    host::EFER.set(Msr::EFER.get() & !EferFlags::NO_EXECUTE_ENABLE.bits());
    host::PAT.set(Msr::PAT.get());
    host::GDT.set({ sgdt().base }.as_u64());
    host::IDT.set({ sidt().base }.as_u64());
    host::RIP.set(entry::landing());
}

/// With nested tables, this drops the guest's own translations too, whatever their VPID (29.4.3.1).
pub fn flush_tlb() {
    // SAFETY: it only empties caches.
    unsafe { asm!("invept {}, [{}]", in(reg) ALL_CONTEXTS, in(reg) &[0_u64; 2], options(nostack)) };
}

/// # Safety
///
/// As for [`Vcpu::release`](crate::vcpu::Vcpu::release).
#[unsafe(naked)]
pub unsafe extern "sysv64" fn end() {
    naked_asm!(
        "    mov rax, cr4",
        "    btr rax, {enabled}",
        "    jnc 2f",
        // The CPU may have the structure in a cache of its own (25.11.1).
        "    push rax",
        "    vmptrst [rsp]",
        "    vmclear [rsp]",
        "    pop rcx",
        "    vmxoff",
        "    mov cr4, rax",
        "2:  ret",
        enabled = const Cr4Flags::VIRTUAL_MACHINE_EXTENSIONS.bits().trailing_zeros(),
    )
}
