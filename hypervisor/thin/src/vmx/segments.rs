//! Giving a CPU back the segments that its last exit has overwritten.
//!
//! The guest's own descriptors may have changed, or be read-only, and a task's is marked busy. So
//! each register is loaded from a table of one entry, which lies where its selector points.

use core::arch::asm;

use lostwax_x86::snapshot::HiddenState;
use lostwax_x86::state::Segment;
use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{FS, GS, Segment as _};
use x86_64::instructions::tables::{lgdt, load_tss, sgdt};
use x86_64::structures::DescriptorTablePointer;
use x86_64::structures::gdt::SegmentSelector;

use super::state::{FS_BASE, GS_BASE};

const IN_LDT: u16 = 1 << 2;
const REQUESTED_PRIVILEGE: u16 = 3;
const ANY_SELECTOR: u16 = 8;

/// # Safety
///
/// No NMI may come meanwhile, and the guest must have been running with these.
pub unsafe fn load(hidden: &HiddenState) {
    let ours = sgdt();
    // SAFETY: as the caller promises. The host uses none of these registers.
    unsafe {
        load_data(hidden.fs, |selector| FS::set_reg(selector));
        load_data(hidden.gs, |selector| GS::set_reg(selector));
        let _ = FS_BASE.write(hidden.fs.base);
        let _ = GS_BASE.write(hidden.gs.base);
        load_ldt(hidden.ldt);
        let mut task = hidden.task;
        if is_loadable(task) {
            task.attributes = Segment::BUSY_TASK & !Segment::BUSY | task.attributes & 0xF00;
            through_gdt(task, |selector| load_tss(selector));
        }
        lgdt(&ours);
    }
}

fn is_loadable(segment: Segment) -> bool {
    segment.is_present() && segment.selector > REQUESTED_PRIVILEGE
}

/// Where a table begins that has this entry at that selector.
fn base_of(entry: &mut [u64; 2], selector: u16) -> u64 {
    entry.as_mut_ptr().expose_provenance() as u64 - u64::from(selector & !7)
}

unsafe fn through_gdt(segment: Segment, load: impl FnOnce(SegmentSelector)) {
    let mut entry = [segment.descriptor(), segment.base >> 32];
    let table = DescriptorTablePointer {
        limit: u16::MAX,
        base: VirtAddr::new(base_of(&mut entry, segment.selector)),
    };
    // SAFETY: nothing but `load` looks at the table before the next one is loaded.
    unsafe { asm!("lgdt [{}]", in(reg) &table, options(nostack, preserves_flags)) };
    load(SegmentSelector(segment.selector));
    core::hint::black_box(&entry);
}

unsafe fn load_ldt(ldt: Segment) {
    let load = |SegmentSelector(selector)| {
        // SAFETY: it is null, or names an LDT.
        unsafe { asm!("lldt {:x}", in(reg) selector, options(nostack, preserves_flags)) }
    };
    match is_loadable(ldt) {
        // SAFETY: as for this module's `load`.
        true => unsafe { through_gdt(ldt, load) },
        false => load(SegmentSelector(0)),
    }
}

unsafe fn load_data(mut segment: Segment, load: impl FnOnce(SegmentSelector)) {
    if !is_loadable(segment) {
        return load(SegmentSelector(segment.selector & REQUESTED_PRIVILEGE));
    }
    // A selector that was loaded in real mode may ask for less privilege than its segment allows.
    let requested = (segment.selector & REQUESTED_PRIVILEGE) as u8;
    segment = segment.with_privilege(segment.privilege().max(requested));
    // SAFETY: as for this module's `load`.
    unsafe {
        if segment.selector & IN_LDT == 0 {
            return through_gdt(segment, load);
        }
        let mut entry = [segment.descriptor(), 0];
        load_ldt(Segment {
            base: base_of(&mut entry, segment.selector),
            ..Segment::real_mode(ANY_SELECTOR, Segment::LDT)
        });
        load(SegmentSelector(segment.selector));
        core::hint::black_box(&entry);
    }
}
