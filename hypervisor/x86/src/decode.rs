//! Working out what a guest's access to a trapped page was meant to do.

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use lostwax_hal::GuestMemory;

use crate::paging::{self, PAGE};
use crate::state::{Gpr, GuestState};

const MAX_INSTRUCTION_BYTES: usize = 15;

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
        Self {
            register: Gpr::RAX,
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

    fn of(register: Register) -> Option<Self> {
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

/// An instruction that moves `width` bytes to or from memory, or both.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Move {
    pub width: u8,
    /// The value that it writes, after any read.
    pub store: Option<u64>,
    load: Option<Operand>,
    sign_extends: bool,
}

impl Move {
    pub fn loads(&self) -> bool {
        self.load.is_some()
    }

    /// Gives the instruction the value that it read.
    pub fn deliver(&self, state: &mut GuestState, mut value: u64) {
        value &= mask(self.width);
        if self.sign_extends && value >> (8 * self.width - 1) == 1 {
            value |= !mask(self.width);
        }
        if let Some(operand) = self.load {
            operand.set(state, value);
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Decoded {
    pub length: u8,
    /// `None` for any other kind of instruction.
    pub access: Option<Move>,
}

/// Decodes the instruction that the guest stopped at.
pub fn decode(state: &GuestState, memory: &impl GuestMemory) -> Option<Decoded> {
    let mut bytes = [0; MAX_INSTRUCTION_BYTES];
    let fetched = fetch(state, memory, &mut bytes);
    let decoder = Decoder::try_new(state.bitness(), &bytes[..fetched], DecoderOptions::AMD);
    let instruction = decoder.ok()?.decode();
    (!instruction.is_invalid()).then(|| Decoded {
        length: instruction.len() as u8,
        access: interpret(&instruction, state),
    })
}

/// Builds the decoder's tables now, so that the first exit need not.
pub fn prepare() {
    let _ = Decoder::try_new(64, &[], DecoderOptions::AMD);
}

/// All ones in the low `bytes` bytes, of which there are 1 to 8.
pub fn mask(bytes: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(bytes))
}

/// Returns how many bytes could be read: a short instruction may end just before an unmapped page.
fn fetch(state: &GuestState, memory: &impl GuestMemory, bytes: &mut [u8]) -> usize {
    let start = state.linear_rip();
    let (first, second) = bytes.split_at_mut(bytes.len().min((PAGE - start % PAGE) as usize));
    let mut fetched = 0;
    for part in [first, second].into_iter().filter(|part| !part.is_empty()) {
        let address = paging::translate(state, memory, start.wrapping_add(fetched as u64));
        if address.is_none_or(|address| memory.read(address, part).is_err()) {
            break;
        }
        fetched += part.len();
    }
    fetched
}

fn interpret(instruction: &Instruction, state: &GuestState) -> Option<Move> {
    use Mnemonic::{Mov, Movnti, Movsx, Movsxd, Movzx, Xchg};
    let register = |n| Operand::of(instruction.op_register(n));
    let (store, load) = match (instruction.mnemonic(), instruction.op0_kind()) {
        (Mov | Movnti, OpKind::Memory) if instruction.op1_kind() == OpKind::Register => {
            (Some(register(1)?.get(state)), None)
        }
        (Mov, OpKind::Memory) => (Some(instruction.try_immediate(1).ok()?), None),
        (Xchg, OpKind::Memory) => (Some(register(1)?.get(state)), Some(register(1)?)),
        (Mov | Movzx | Movsx | Movsxd, _) if instruction.op1_kind() == OpKind::Memory => {
            (None, Some(register(0)?))
        }
        _ => return None,
    };
    let width = width(instruction)?;
    Some(Move {
        width,
        store: store.map(|value| value & mask(width)),
        load,
        sign_extends: matches!(instruction.mnemonic(), Movsx | Movsxd),
    })
}

fn width(instruction: &Instruction) -> Option<u8> {
    use iced_x86::MemorySize::{Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64};
    match instruction.memory_size() {
        UInt8 | Int8 => Some(1),
        UInt16 | Int16 => Some(2),
        UInt32 | Int32 => Some(4),
        UInt64 | Int64 => Some(8),
        _ => None,
    }
}
