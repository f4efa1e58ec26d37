//! A guest CPU's state, in no vendor's format.
//!
//! Whatever is missing here (FS, GS, TR, the system-call and vector registers) stays in the CPU,
//! because the hypervisor never touches it.

use core::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::registers::rflags::RFlags;

use crate::snapshot::as_bits;

/// A general-purpose register, by its number in instruction encodings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gpr(pub(crate) u8);

impl Gpr {
    pub const RAX: Self = Self(0);
    pub const RCX: Self = Self(1);
    pub const RDX: Self = Self(2);
    pub const RBX: Self = Self(3);
    pub const RSP: Self = Self(4);
    pub const RSI: Self = Self(6);
    pub const RDI: Self = Self(7);
}

/// A segment register with its hidden part.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub selector: u16,
    /// Bits 40 to 47 and 52 to 55 of the descriptor, packed together.
    pub attributes: u16,
    pub limit: u32,
    pub base: u64,
}

impl Segment {
    const LONG: u16 = 1 << 9;
    const DEFAULT_32: u16 = 1 << 10;
    const PAGE_GRANULAR: u16 = 1 << 11;

    /// APM 4.7.
    pub fn from_descriptor(selector: u16, descriptor: u64) -> Self {
        let attributes = (descriptor >> 40 & 0xFF | descriptor >> 44 & 0xF00) as u16;
        let limit = (descriptor & 0xFFFF | descriptor >> 32 & 0xF_0000) as u32;
        Self {
            selector,
            attributes,
            limit: match attributes & Self::PAGE_GRANULAR {
                0 => limit,
                _ => limit << 12 | 0xFFF,
            },
            base: descriptor >> 16 & 0xFF_FFFF | descriptor >> 32 & 0xFF00_0000,
        }
    }

    fn real_mode(selector: u16, attributes: u16) -> Self {
        Self {
            selector,
            attributes,
            limit: 0xFFFF,
            base: u64::from(selector) << 4,
        }
    }
}

/// The GDT or IDT register.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Table {
    pub base: u64,
    pub limit: u16,
}

/// The order of its fields is part of a [snapshot](crate::snapshot)'s format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestState {
    pub gprs: [u64; 16],
    pub rip: u64,
    #[serde(with = "as_bits")]
    pub rflags: RFlags,
    pub cpl: u8,
    #[serde(with = "as_bits")]
    pub cr0: Cr0Flags,
    pub cr2: u64,
    pub cr3: u64,
    #[serde(with = "as_bits")]
    pub cr4: Cr4Flags,
    /// As the guest believes it to be, without any bit that virtualization needs.
    #[serde(with = "as_bits")]
    pub efer: EferFlags,
    pub pat: u64,
    pub dr6: u64,
    pub dr7: u64,
    pub cs: Segment,
    pub ss: Segment,
    pub ds: Segment,
    pub es: Segment,
    pub gdt: Table,
    pub idt: Table,
}

impl GuestState {
    /// A CPU that has had an INIT and a start-up IPI (APM 14.1.3). INIT leaves the PAT alone.
    pub fn after_startup(vector: u8, signature: u32, pat: u64) -> Self {
        const CODE: u16 = 0x9B;
        const DATA: u16 = 0x93;
        let table = Table {
            base: 0,
            limit: 0xFFFF,
        };
        let mut state = Self {
            gprs: [0; 16],
            rip: 0,
            rflags: RFlags::from_bits_retain(0x2),
            cpl: 0,
            cr0: Cr0Flags::EXTENSION_TYPE,
            cr2: 0,
            cr3: 0,
            cr4: Cr4Flags::empty(),
            efer: EferFlags::empty(),
            pat,
            dr6: 0xFFFF_0FF0,
            dr7: 0x400,
            cs: Segment::real_mode(u16::from(vector) << 8, CODE),
            ss: Segment::real_mode(0, DATA),
            ds: Segment::real_mode(0, DATA),
            es: Segment::real_mode(0, DATA),
            gdt: table,
            idt: table,
        };
        state[Gpr::RDX] = signature.into();
        state
    }

    /// Whether 16-, 32- or 64-bit code is running.
    pub fn bitness(&self) -> u32 {
        let long_mode = self.efer.contains(EferFlags::LONG_MODE_ACTIVE);
        if long_mode && self.cs.attributes & Segment::LONG != 0 {
            64
        } else if self.cs.attributes & Segment::DEFAULT_32 != 0 {
            32
        } else {
            16
        }
    }

    pub fn linear_rip(&self) -> u64 {
        self.linear(self.cs, self.rip)
    }

    pub fn linear(&self, segment: Segment, offset: u64) -> u64 {
        match self.bitness() {
            64 => offset,
            _ => segment.base.wrapping_add(offset) & 0xFFFF_FFFF,
        }
    }

    pub fn takes_interrupts(&self) -> bool {
        self.rflags.contains(RFlags::INTERRUPT_FLAG)
    }

    pub fn skip(&mut self, instruction_bytes: u8) {
        self.rip = self.rip.wrapping_add(instruction_bytes.into());
    }

    pub fn edx_eax(&self) -> u64 {
        self[Gpr::RDX] << 32 | self[Gpr::RAX] & 0xFFFF_FFFF
    }

    pub fn set_edx_eax(&mut self, value: u64) {
        self[Gpr::RDX] = value >> 32;
        self[Gpr::RAX] = value & 0xFFFF_FFFF;
    }
}

impl Index<Gpr> for GuestState {
    type Output = u64;

    fn index(&self, Gpr(number): Gpr) -> &u64 {
        &self.gprs[usize::from(number)]
    }
}

impl IndexMut<Gpr> for GuestState {
    fn index_mut(&mut self, Gpr(number): Gpr) -> &mut u64 {
        &mut self.gprs[usize::from(number)]
    }
}
