//! General-purpose registers, as instructions name them.

use iced_x86::Register;

use crate::state::{Gpr, GuestState};

/// The bytes of a register that an instruction names.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Operand {
    register: Gpr,
    bytes: u8,
    /// 8 for AH, CH, DH and BH.
    shift: u8,
}

impl Operand {
    /// AL, AX, EAX or RAX.
    pub fn accumulator(bytes: u8) -> Self {
        Self::low(Gpr::RAX, bytes)
    }

    pub(crate) fn low(register: Gpr, bytes: u8) -> Self {
        Self {
            register,
            bytes,
            shift: 0,
        }
    }

    pub fn get(self, state: &GuestState) -> u64 {
        state[self.register] >> self.shift & mask(self.bytes)
    }

    /// A 32-bit result clears the upper half. Narrower ones keep the rest.
    pub fn set(self, state: &mut GuestState, value: u64) {
        let kept = match self.bytes {
            4 | 8 => 0,
            _ => state[self.register] & !(mask(self.bytes) << self.shift),
        };
        state[self.register] = kept | (value & mask(self.bytes)) << self.shift;
    }

    pub(crate) fn of(register: Register) -> Option<Self> {
        let from = |first: Register| (register as u8).wrapping_sub(first as u8);
        let (number, bytes, shift) = match from(Register::AL) {
            n @ 0..4 => (n, 1, 0),
            n @ 4..8 => (n - 4, 1, 8),
            n @ 8..20 => (n - 4, 1, 0),
            _ if from(Register::AX) < 16 => (from(Register::AX), 2, 0),
            _ if from(Register::EAX) < 16 => (from(Register::EAX), 4, 0),
            _ if from(Register::RAX) < 16 => (from(Register::RAX), 8, 0),
            _ => return None,
        };
        Some(Self {
            register: Gpr(number),
            bytes,
            shift,
        })
    }
}

/// All ones in the low `bytes` bytes, of which there are 1 to 8.
pub fn mask(bytes: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(bytes))
}
