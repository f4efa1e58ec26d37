//! This CPU's virtual machine control structure: its fields (SDM appendix B) and their codes.
//!
//! VT-x must be on, with a structure loaded, for any access.

use core::arch::asm;

use bitflags::bitflags;
use lostwax_x86::state::{Segment, Table};
use lostwax_x86::vmx::{access_rights, attributes};

#[derive(Debug, Clone, Copy)]
pub struct Field(pub u64);

impl Field {
    pub fn get(self) -> u64 {
        let value;
        // SAFETY: it touches no memory of ours.
        unsafe { asm!("vmread {}, {}", out(reg) value, in(reg) self.0, options(nomem, nostack)) };
        value
    }

    pub fn set(self, value: impl Into<u64>) {
        // SAFETY: nothing takes effect before the next entry, which is `unsafe` itself.
        unsafe {
            asm!("vmwrite {}, {}", in(reg) self.0, in(reg) value.into(), options(nomem, nostack))
        };
    }

    /// Fields that belong together lie two apart.
    pub const fn nth(self, n: u64) -> Self {
        Self(self.0 + 2 * n)
    }
}

pub mod control {
    use super::Field;

    pub const VPID: Field = Field(0x0000);
    /// Two, for half of the ports each.
    pub const PORT_MAPS: Field = Field(0x2000);
    pub const MSR_MAP: Field = Field(0x2004);
    pub const TIME_OFFSET: Field = Field(0x2010);
    pub const NESTED_TABLES: Field = Field(0x201A);
    pub const PIN: Field = Field(0x4000);
    pub const PRIMARY: Field = Field(0x4002);
    pub const EXIT: Field = Field(0x400C);
    pub const ENTRY: Field = Field(0x4012);
    pub const EVENT: Field = Field(0x4016);
    pub const EVENT_ERROR_CODE: Field = Field(0x4018);
    pub const EVENT_LENGTH: Field = Field(0x401A);
    pub const SECONDARY: Field = Field(0x401E);
    pub const CR0_MASK: Field = Field(0x6000);
    pub const CR4_MASK: Field = Field(0x6002);
    pub const CR0_SHADOW: Field = Field(0x6004);

    /// What a new structure need not have as zeros: the maps of exceptions, XSAVES and PCONFIG, the
    /// page faults' mask and match, four counts, and CR4's shadow.
    pub const UNUSED: [Field; 10] = [
        Field(0x4004),
        Field(0x202C),
        Field(0x203E),
        Field(0x4006),
        Field(0x4008),
        Field(0x400A),
        Field(0x400E),
        Field(0x4010),
        Field(0x4014),
        Field(0x6006),
    ];
}

pub mod info {
    use super::Field;

    pub const ADDRESS: Field = Field(0x2400);
    pub const INSTRUCTION_ERROR: Field = Field(0x4400);
    pub const REASON: Field = Field(0x4402);
    pub const INTERRUPTED_EVENT: Field = Field(0x4408);
    pub const INTERRUPTED_ERROR_CODE: Field = Field(0x440A);
    pub const LENGTH: Field = Field(0x440C);
    pub const QUALIFICATION: Field = Field(0x6400);
}

pub mod guest {
    use super::{Field, SegmentFields, TableFields};

    pub const ES: SegmentFields = SegmentFields(0);
    pub const CS: SegmentFields = SegmentFields(1);
    pub const SS: SegmentFields = SegmentFields(2);
    pub const DS: SegmentFields = SegmentFields(3);
    pub const FS: SegmentFields = SegmentFields(4);
    pub const GS: SegmentFields = SegmentFields(5);
    pub const LDT: SegmentFields = SegmentFields(6);
    pub const TASK: SegmentFields = SegmentFields(7);
    pub const GDT: TableFields = TableFields(8);
    pub const IDT: TableFields = TableFields(9);

    pub const LINK: Field = Field(0x2800);
    pub const DEBUG_CONTROL: Field = Field(0x2802);
    pub const PAT: Field = Field(0x2804);
    pub const EFER: Field = Field(0x2806);
    /// The four top entries of 32-bit tables with PAE.
    pub const TOP_ENTRIES: Field = Field(0x280A);
    pub const BLOCKING: Field = Field(0x4824);
    pub const ACTIVITY: Field = Field(0x4826);
    pub const TIMER: Field = Field(0x482E);
    pub const CR0: Field = Field(0x6800);
    pub const CR3: Field = Field(0x6802);
    pub const CR4: Field = Field(0x6804);
    pub const DR7: Field = Field(0x681A);
    pub const RSP: Field = Field(0x681C);
    pub const RIP: Field = Field(0x681E);
    pub const RFLAGS: Field = Field(0x6820);
    pub const DEBUG_TRAPS: Field = Field(0x6822);
    /// CS, ESP and EIP.
    pub const SYSENTER: [Field; 3] = [Field(0x482A), Field(0x6824), Field(0x6826)];
    /// As in [`HiddenState`](lostwax_x86::snapshot::HiddenState).
    pub const SHADOW_STACK: [Field; 3] = [Field(0x6828), Field(0x682A), Field(0x682C)];
}

pub mod host {
    use super::Field;

    /// ES, CS, SS, DS, FS, GS and the task register.
    pub const SELECTORS: Field = Field(0x0C00);
    pub const PAT: Field = Field(0x2C00);
    pub const EFER: Field = Field(0x2C02);
    pub const CR0: Field = Field(0x6C00);
    pub const CR3: Field = Field(0x6C02);
    pub const CR4: Field = Field(0x6C04);
    pub const GDT: Field = Field(0x6C0C);
    pub const IDT: Field = Field(0x6C0E);
    pub const RSP: Field = Field(0x6C14);
    pub const RIP: Field = Field(0x6C16);

    /// The bases of FS, GS and the task, and the state of SYSENTER and of shadow stacks.
    pub const UNUSED: [Field; 9] = [
        Field(0x6C06),
        Field(0x6C08),
        Field(0x6C0A),
        Field(0x4C00),
        Field(0x6C10),
        Field(0x6C12),
        Field(0x6C18),
        Field(0x6C1A),
        Field(0x6C1C),
    ];
}

const SELECTORS: Field = Field(0x0800);
const LIMITS: Field = Field(0x4800);
const RIGHTS: Field = Field(0x4814);
const BASES: Field = Field(0x6806);

#[derive(Clone, Copy)]
pub struct SegmentFields(u64);

impl SegmentFields {
    pub fn get(self) -> Segment {
        Segment {
            selector: SELECTORS.nth(self.0).get() as u16,
            attributes: attributes(RIGHTS.nth(self.0).get() as u32),
            limit: LIMITS.nth(self.0).get() as u32,
            base: BASES.nth(self.0).get(),
        }
    }

    pub fn set(self, segment: Segment) {
        SELECTORS.nth(self.0).set(segment.selector);
        RIGHTS.nth(self.0).set(access_rights(segment));
        LIMITS.nth(self.0).set(segment.limit);
        BASES.nth(self.0).set(segment.base);
    }
}

#[derive(Clone, Copy)]
pub struct TableFields(u64);

impl TableFields {
    pub fn get(self) -> Table {
        Table {
            base: BASES.nth(self.0).get(),
            limit: LIMITS.nth(self.0).get() as u16,
        }
    }

    pub fn set(self, table: Table) {
        BASES.nth(self.0).set(table.base);
        LIMITS.nth(self.0).set(table.limit);
    }
}

bitflags! {
    /// What keeps events from the guest (25.4.2).
    #[derive(Clone, Copy)]
    pub struct Blocking: u64 {
        const STI = 1 << 0;
        const MOV_SS = 1 << 1;
        const NMI = 1 << 3;
        const SHADOW = Self::STI.bits() | Self::MOV_SS.bits();
    }
}

pub mod activity {
    pub const ACTIVE: u64 = 0;
    pub const HALTED: u64 = 1;
    pub const AWAITING_STARTUP: u64 = 3;
}

/// SDM appendix C.
pub mod reason {
    /// No exception is intercepted, and so it is an NMI.
    pub const NMI: u16 = 0;
    pub const TRIPLE_FAULT: u16 = 2;
    pub const INIT: u16 = 3;
    pub const STARTUP: u16 = 4;
    pub const NMI_WINDOW: u16 = 8;
    pub const TASK_SWITCH: u16 = 9;
    pub const CPUID: u16 = 10;
    pub const GETSEC: u16 = 11;
    pub const HLT: u16 = 12;
    pub const INVD: u16 = 13;
    pub const RDTSC: u16 = 16;
    pub const VMCALL: u16 = 18;
    pub const VMXON: u16 = 27;
    pub const CONTROL_REGISTER: u16 = 28;
    pub const PORT: u16 = 30;
    pub const RDMSR: u16 = 31;
    pub const WRMSR: u16 = 32;
    pub const INVALID_STATE: u16 = 33;
    pub const MWAIT: u16 = 36;
    pub const MACHINE_CHECK: u16 = 41;
    pub const NESTED_PAGE_FAULT: u16 = 48;
    pub const INVEPT: u16 = 50;
    pub const RDTSCP: u16 = 51;
    pub const TIMER: u16 = 52;
    pub const INVVPID: u16 = 53;
    pub const XSETBV: u16 = 55;
    pub const UMWAIT: u16 = 67;
    pub const TPAUSE: u16 = 68;
    pub const SEAMCALL: u16 = 76;
    /// From the last one up to this, they are of instructions that CPUID does not show the guest.
    pub const WRMSR_IMMEDIATE: u16 = 85;

    /// Above the reason.
    pub const ENTRY_FAILED: u64 = 1 << 31;
}
