//! A guest CPU's state, in no vendor's format.
//!
//! Whatever is missing here (FS, GS, TR, the system-call and vector registers) stays in the CPU or
//! with its virtualization extension, because no ordinary exit needs it.

use core::ops::{Index, IndexMut};

use lostwax_hal::{GuestMemory, GuestPhys};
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
    /// In a descriptor for code or data, where one for the system has none.
    pub const ACCESSED: u16 = 1 << 0;
    pub const CODE_OR_DATA: u16 = 1 << 4;
    pub const PRESENT: u16 = 1 << 7;
    /// Attributes for data that can be written, an LDT, and a 32- or 64-bit task that is running.
    pub const DATA: u16 = 0x93;
    pub const LDT: u16 = 0x82;
    pub const BUSY_TASK: u16 = 0x8B;
    /// In a task's.
    pub const BUSY: u16 = 1 << 1;

    const PRIVILEGE_SHIFT: u32 = 5;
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

    /// The first word of its descriptor. A 64-bit system segment has the rest of its base in a second.
    pub fn descriptor(self) -> u64 {
        let (attributes, base) = (u64::from(self.attributes), self.base);
        let limit = u64::from(match self.attributes & Self::PAGE_GRANULAR {
            0 => self.limit,
            _ => self.limit >> 12,
        });
        (limit & 0xFFFF | (limit & 0xF_0000) << 32)
            | ((base & 0xFF_FFFF) << 16 | (base & 0xFF00_0000) << 32)
            | ((attributes & 0xFF) << 40 | (attributes & 0xF00) << 44)
    }

    pub fn is_present(self) -> bool {
        self.attributes & Self::PRESENT != 0
    }

    pub fn privilege(self) -> u8 {
        (self.attributes >> Self::PRIVILEGE_SHIFT & 3) as u8
    }

    pub fn with_privilege(mut self, level: u8) -> Self {
        self.attributes &= !(3 << Self::PRIVILEGE_SHIFT);
        self.attributes |= u16::from(level & 3) << Self::PRIVILEGE_SHIFT;
        self
    }

    pub fn real_mode(selector: u16, attributes: u16) -> Self {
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

impl Table {
    /// A segment of a 64-bit GDT that lies at its physical address. It is null if that cannot be read.
    pub fn segment(self, memory: &impl GuestMemory, selector: u16) -> Segment {
        let entry = GuestPhys(self.base).plus((selector & !7).into());
        let words = memory.load(entry).ok().filter(|_| selector > 3);
        let [low, high]: [u64; 2] = words.unwrap_or_default();
        let mut segment = Segment::from_descriptor(selector, low);
        if segment.attributes & Segment::CODE_OR_DATA == 0 {
            segment.base |= high << 32;
        }
        segment
    }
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
            ss: Segment::real_mode(0, Segment::DATA),
            ds: Segment::real_mode(0, Segment::DATA),
            es: Segment::real_mode(0, Segment::DATA),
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
        if self.bitness() != 64 {
            self.rip &= 0xFFFF_FFFF;
        }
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
