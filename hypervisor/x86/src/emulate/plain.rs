//! The 32-bit moves that make up nearly all accesses to registers.
//!
//! An exit runs on cold caches, so walking the full decoder's tables costs more than all the rest
//! of a timer tick or a doorbell.

use super::{Device, Stop};
use crate::operand::Operand;
use crate::paging::PAGE;
use crate::state::{Gpr, GuestState};

const WIDTH: u8 = 4;

const STORE_REGISTER: u8 = 0x89;
const LOAD_REGISTER: u8 = 0x8B;
const STORE_CONSTANT: u8 = 0xC7;

enum Kind {
    Load(Operand),
    Store(u64),
}

pub(super) struct Move {
    kind: Kind,
    length: u8,
}

impl Move {
    /// `None` leaves the instruction to the full decoder. The encoding is in APM 3, 1.2.7 and 1.4.
    pub fn of(code: &[u8], state: &GuestState, address: u64) -> Option<Self> {
        if state.bitness() != 64 || address % PAGE + u64::from(WIDTH) > PAGE {
            return None;
        }
        let (rex, rest) = match code {
            // Without the bit that widens the operand.
            [rex @ 0x40..0x48, rest @ ..] => (*rex, rest),
            _ => (0, code),
        };
        let (&[opcode, modrm], rest) = rest.split_first_chunk()?;
        let mut rest = rest.get(address_bytes(modrm, rest.first().copied())?..)?;
        let number = modrm >> 3 & 7;
        let register = Operand::low(Gpr(number | (rex & 0b100) << 1), WIDTH);
        let kind = match opcode {
            LOAD_REGISTER => Kind::Load(register),
            STORE_REGISTER => Kind::Store(register.get(state)),
            STORE_CONSTANT if number == 0 => {
                let constant;
                (constant, rest) = rest.split_first_chunk()?;
                Kind::Store(u32::from_le_bytes(*constant).into())
            }
            _ => return None,
        };
        let length = (code.len() - rest.len()) as u8;
        Some(Self { kind, length })
    }

    pub fn execute(
        self,
        state: &mut GuestState,
        address: u64,
        device: &mut dyn Device,
    ) -> Result<u8, Stop> {
        match self.kind {
            Kind::Load(register) => register.set(state, device.load(address, WIDTH)?),
            Kind::Store(value) => device.store(address, WIDTH, value)?,
        }
        Ok(self.length)
    }
}

/// How long the SIB byte and the displacement are, if the operand is in memory.
fn address_bytes(modrm: u8, next: Option<u8>) -> Option<usize> {
    let has_sib = modrm & 7 == 0b100;
    let base = if has_sib { next? } else { modrm } & 7;
    let displacement = match (modrm >> 6, base) {
        (0b00, 0b101) | (0b10, _) => 4,
        (0b00, _) => 0,
        (0b01, _) => 1,
        _ => return None,
    };
    Some(usize::from(has_sib) + displacement)
}
