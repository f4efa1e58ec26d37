//! The virtual machine control block (APM appendix B), and its codes (appendix C).

use core::arch::asm;
use core::mem::offset_of;

use bitflags::bitflags;
use lostwax_x86::state::{GuestState, Segment, Table};

bitflags! {
    /// Vectors 3 and 4 of the control area, as one value.
    #[derive(Clone, Copy)]
    pub struct Intercepts: u64 {
        const NMI = 1 << 1;
        const INIT = 1 << 3;
        const RDTSC = 1 << 14;
        const CPUID = 1 << 18;
        const IRET = 1 << 20;
        const INVD = 1 << 22;
        const HLT = 1 << 24;
        const INVLPGA = 1 << 26;
        const PORTS = 1 << 27;
        const MSRS = 1 << 28;
        const SHUTDOWN = 1 << 31;
        /// VMRUN, VMMCALL, VMLOAD, VMSAVE, STGI, CLGI and SKINIT.
        const SVM_INSTRUCTIONS = 0x7F << 32;
        const RDTSCP = 1 << 39;
        const MWAIT = 1 << 43;
    }

    /// The first word of information on a port exit (15.10.2).
    pub struct PortExit: u64 {
        const READ = 1 << 0;
        const STRING = 1 << 2;
    }

    /// The first word of information on a nested page fault (15.25.6).
    pub struct NestedFault: u64 {
        const FETCH = 1 << 4;
        const IN_GUEST_TABLES = 1 << 33;
    }
}

pub mod exit {
    pub const NMI: u64 = 0x61;
    pub const INIT: u64 = 0x63;
    pub const RDTSC: u64 = 0x6E;
    pub const CPUID: u64 = 0x72;
    pub const IRET: u64 = 0x74;
    pub const INVD: u64 = 0x76;
    pub const HLT: u64 = 0x78;
    pub const INVLPGA: u64 = 0x7A;
    pub const PORT: u64 = 0x7B;
    pub const MSR: u64 = 0x7C;
    pub const SHUTDOWN: u64 = 0x7F;
    pub const VMRUN: u64 = 0x80;
    pub const SKINIT: u64 = 0x86;
    pub const RDTSCP: u64 = 0x87;
    pub const MWAIT: u64 = 0x8B;
    pub const NESTED_PAGE_FAULT: u64 = 0x400;
    pub const INVALID_STATE: u64 = u64::MAX;
}

/// The fields of an event to inject (15.20).
pub mod event {
    pub const EXCEPTION: u64 = 3 << 8;
    pub const HAS_ERROR_CODE: u64 = 1 << 11;
    pub const VALID: u64 = 1 << 31;

    /// INT n, INT3 or INTO.
    pub fn is_of_instruction(event: u64) -> bool {
        matches!((event >> 8 & 7, event as u8), (4, _) | (3, 3 | 4))
    }
}

pub const FLUSH_WHOLE_TLB: u8 = 1;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct VmcbSegment {
    selector: u16,
    attributes: u16,
    limit: u32,
    base: u64,
}

impl From<Segment> for VmcbSegment {
    fn from(segment: Segment) -> Self {
        Self {
            selector: segment.selector,
            attributes: segment.attributes,
            limit: segment.limit,
            base: segment.base,
        }
    }
}

impl From<VmcbSegment> for Segment {
    fn from(segment: VmcbSegment) -> Self {
        Self {
            selector: segment.selector,
            attributes: segment.attributes,
            limit: segment.limit,
            base: segment.base,
        }
    }
}

impl From<Table> for VmcbSegment {
    fn from(Table { base, limit }: Table) -> Self {
        Self {
            selector: 0,
            attributes: 0,
            limit: limit.into(),
            base,
        }
    }
}

impl From<VmcbSegment> for Table {
    fn from(VmcbSegment { base, limit, .. }: VmcbSegment) -> Self {
        let limit = limit as u16;
        Self { base, limit }
    }
}

/// The fields that we use. All zeros is a valid value.
#[repr(C, align(4096))]
pub struct Vmcb {
    _000: [u8; 0x0C],
    intercepts: [u32; 2],
    _014: [u8; 0x2C],
    pub port_map: u64,
    pub msr_map: u64,
    pub time_offset: u64,
    pub asid: u32,
    pub tlb_control: u8,
    _05d: [u8; 0x0B],
    pub interrupt_shadow: u64,
    pub exit_code: u64,
    pub exit_info: [u64; 2],
    pub interrupted_event: u64,
    pub nested_paging: u64,
    _098: [u8; 0x10],
    pub injected_event: u64,
    pub nested_cr3: u64,
    _0b8: [u8; 0x10],
    pub next_rip: u64,
    _0d0: [u8; 0x330],

    pub es: VmcbSegment,
    pub cs: VmcbSegment,
    pub ss: VmcbSegment,
    pub ds: VmcbSegment,
    /// These two, the LDT and the task register are only for VMSAVE and VMLOAD.
    pub fs: VmcbSegment,
    pub gs: VmcbSegment,
    pub gdt: VmcbSegment,
    pub ldt: VmcbSegment,
    pub idt: VmcbSegment,
    pub task: VmcbSegment,
    _4a0: [u8; 0x2B],
    pub cpl: u8,
    _4cc: u32,
    pub efer: u64,
    _4d8: [u8; 0x70],
    pub cr4: u64,
    pub cr3: u64,
    pub cr0: u64,
    pub dr7: u64,
    pub dr6: u64,
    pub rflags: u64,
    pub rip: u64,
    _580: [u8; 0x58],
    pub rsp: u64,
    pub shadow_stack: [u64; 3],
    pub rax: u64,
    _600: [u8; 0x40],
    pub cr2: u64,
    _648: [u8; 0x20],
    pub pat: u64,
    _670: [u8; 0x70],
    pub spec_ctrl: u64,
}

const _: () = {
    assert!(size_of::<Vmcb>() == lostwax_hal::PAGE_BYTES);
    assert!(offset_of!(Vmcb, exit_code) == 0x070);
    assert!(offset_of!(Vmcb, next_rip) == 0x0C8);
    assert!(offset_of!(Vmcb, es) == 0x400);
    assert!(offset_of!(Vmcb, efer) == 0x4D0);
    assert!(offset_of!(Vmcb, rax) == 0x5F8);
    assert!(offset_of!(Vmcb, pat) == 0x668);
    assert!(offset_of!(Vmcb, spec_ctrl) == 0x6E0);
};

impl Vmcb {
    /// Sets what only the guest changes afterwards.
    pub fn begin_with(&mut self, state: &GuestState) {
        self.tlb_control = FLUSH_WHOLE_TLB;
        (self.cs, self.ss) = (state.cs.into(), state.ss.into());
        (self.ds, self.es) = (state.ds.into(), state.es.into());
        (self.gdt, self.idt) = (state.gdt.into(), state.idt.into());
        (self.cr0, self.cr4) = (state.cr0.bits(), state.cr4.bits());
        (self.cr2, self.cr3) = (state.cr2, state.cr3);
        (self.dr6, self.dr7) = (state.dr6, state.dr7);
        (self.rip, self.cpl) = (state.rip, state.cpl);
    }

    /// Fills in the registers that stay in the CPU across an exit.
    pub fn save_unswitched(&mut self) {
        // SAFETY: SVM is on, and this is at its physical address.
        unsafe { asm!("vmsave rax", in("rax") &raw mut *self, options(nostack, preserves_flags)) };
    }

    pub fn load_unswitched(&self) {
        // SAFETY: as above, and the host uses none of them.
        unsafe {
            asm!("vmload rax", in("rax") &raw const *self, options(nostack, preserves_flags))
        };
    }

    pub fn set_intercepts(&mut self, intercepts: Intercepts) {
        self.intercepts = [intercepts.bits() as u32, (intercepts.bits() >> 32) as u32];
    }
}
