//! How each physical address is cached, by the memory type range registers (SDM 12.11).
//!
//! Under Intel's nested paging these do not apply to the guest, so the tables must repeat them.

use alloc::vec::Vec;

use crate::paging::PAGE;

const CAPABILITIES: u32 = 0xFE;
const HAS_FIXED: u64 = 1 << 8;

const DEFAULTS: u32 = 0x2FF;
const FIXED_ENABLED: u64 = 1 << 10;
const ENABLED: u64 = 1 << 11;

/// A base, and then a mask, for each variable range.
const FIRST_VARIABLE: u32 = 0x200;
const MASK_VALID: u64 = 1 << 11;

/// The first register of each kind, how many there are, and the pages of each of their 8 ranges.
const FIXED: [(u32, u32, usize); 3] = [(0x250, 1, 16), (0x258, 2, 4), (0x268, 8, 1)];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryType(pub u8);

impl MemoryType {
    pub const UNCACHED: Self = Self(0);
    pub const WRITE_THROUGH: Self = Self(4);
    pub const WRITE_BACK: Self = Self(6);

    /// Where ranges overlap. What the manual leaves undefined is not cached (12.11.4.1).
    fn meet(self, other: Self) -> Self {
        match [self, other] {
            _ if self == other => self,
            [Self::WRITE_THROUGH, Self::WRITE_BACK] | [Self::WRITE_BACK, Self::WRITE_THROUGH] => {
                Self::WRITE_THROUGH
            }
            _ => Self::UNCACHED,
        }
    }
}

struct Variable {
    base: u64,
    mask: u64,
    kind: MemoryType,
}

pub struct MemoryTypes {
    default: MemoryType,
    /// For each page of the first MiB, or none.
    fixed: Vec<MemoryType>,
    variable: Vec<Variable>,
    end: u64,
}

impl MemoryTypes {
    /// `msr` reads a register. Addresses have this many bits.
    pub fn read(msr: impl Fn(u32) -> u64, address_bits: u32) -> Self {
        let (capabilities, defaults) = (msr(CAPABILITIES), msr(DEFAULTS));
        let mut types = Self {
            default: MemoryType::UNCACHED,
            fixed: Vec::new(),
            variable: Vec::new(),
            end: 1 << address_bits,
        };
        if defaults & ENABLED == 0 {
            return types;
        }
        types.default = MemoryType(defaults as u8);
        if capabilities & HAS_FIXED != 0 && defaults & FIXED_ENABLED != 0 {
            for (first, count, pages) in FIXED {
                for kind in (first..first + count).flat_map(|it| msr(it).to_le_bytes()) {
                    let same = core::iter::repeat_n(MemoryType(kind), pages);
                    types.fixed.extend(same);
                }
            }
        }
        let addresses = types.end - PAGE;
        for register in (0..u32::from(capabilities as u8)).map(|n| FIRST_VARIABLE + 2 * n) {
            let (base, mask) = (msr(register), msr(register + 1));
            // One that lies beyond those bits covers nothing that is mapped.
            if mask & MASK_VALID != 0 && (base & mask) >> address_bits == 0 {
                types.variable.push(Variable {
                    base: base & addresses,
                    mask: mask & addresses,
                    kind: MemoryType(base as u8),
                });
            }
        }
        types
    }

    /// How many variable ranges there are, or `None` if one is in several pieces.
    pub fn ranges(&self) -> Option<usize> {
        let is_whole = |mask: u64| mask == 0 || mask + (mask & mask.wrapping_neg()) == self.end;
        let all = &self.variable;
        all.iter().all(|it| is_whole(it.mask)).then_some(all.len())
    }

    /// The type of a page of any size, or `None` if it may have several.
    pub fn of(&self, start: u64, bytes: u64) -> Option<MemoryType> {
        if let Some(&kind) = self.fixed.get((start / PAGE) as usize) {
            return (bytes == PAGE).then_some(kind);
        }
        let within = bytes - 1;
        let touches = |it: &&Variable| (it.base ^ start) & it.mask & !within == 0;
        let mut touching = self.variable.iter().filter(touches);
        if touching.clone().any(|it| it.mask & within != 0) {
            return None;
        }
        let first = touching.next().map_or(self.default, |it| it.kind);
        Some(touching.fold(first, |kind, it| kind.meet(it.kind)))
    }
}
