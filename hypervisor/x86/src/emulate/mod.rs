//! Carrying out a guest's instruction that touched a trapped device.
//!
//! It covers what compilers make of an access to a register: every form of move, vector and string
//! moves included, and the arithmetic into which they fold one.

mod arithmetic;
mod plain;
mod strings;
mod vectors;

use iced_x86::{Instruction, MemorySize, Mnemonic, OpKind};
use lostwax_hal::{GuestMemory, GuestPhys};

use crate::decode::{MAX_INSTRUCTION_BYTES, decode, fetch};
use crate::operand::{Operand, mask};
use crate::paging::{PAGE, PageFault};
use crate::state::GuestState;
use arithmetic::Operation;
pub use vectors::{Vector, VectorSize, Vectors};

/// The device cannot take the access now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Later;

/// What an instruction reaches, by physical address or port. A width is 1, 2, 4 or 8 bytes.
pub trait Device {
    fn load(&mut self, at: u64, width: u8) -> Result<u64, Later>;

    fn store(&mut self, at: u64, width: u8, value: u64) -> Result<(), Later>;
}

/// Why the guest is still at its instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// It is to run it again. A string instruction goes on from where it got to.
    Again,
    PageFault(PageFault),
    /// It is none that we know. The length is 0 if it cannot even be read.
    Unsupported {
        length: u8,
    },
}

impl From<Later> for Stop {
    fn from(_: Later) -> Self {
        Self::Again
    }
}

/// As [`Emulation::access_memory`], but much faster for the usual instructions.
pub fn access_memory(
    state: &mut GuestState,
    memory: &impl GuestMemory,
    address: GuestPhys,
    device: &mut dyn Device,
    vectors: &mut dyn Vectors,
) -> Result<u8, Stop> {
    let mut code = [0; MAX_INSTRUCTION_BYTES];
    let fetched = fetch(state, memory, &mut code);
    match plain::Move::of(&code[..fetched], state, address.0) {
        Some(plain) => plain.execute(state, address.0, device),
        None => Emulation::new(state, memory)?.access_memory(address, device, vectors),
    }
}

/// The instruction that a guest has stopped at.
pub struct Emulation<'a, M> {
    state: &'a mut GuestState,
    memory: &'a M,
    instruction: Instruction,
}

impl<'a, M: GuestMemory> Emulation<'a, M> {
    pub fn new(state: &'a mut GuestState, memory: &'a M) -> Result<Self, Stop> {
        let instruction = decode(state, memory).ok_or(Stop::Unsupported { length: 0 })?;
        Ok(Self {
            state,
            memory,
            instruction,
        })
    }

    /// Carries out an access that faulted at `address`, and returns the instruction's length.
    pub fn access_memory(
        &mut self,
        GuestPhys(address): GuestPhys,
        device: &mut dyn Device,
        vectors: &mut dyn Vectors,
    ) -> Result<u8, Stop> {
        let width = self
            .width()
            .filter(|&width| address % PAGE + u64::from(width) <= PAGE);
        let width = width.ok_or(self.unsupported())?;
        if let Some(string) = strings::Kind::of(&self.instruction) {
            self.repeat_in_memory(string, address, width, device)?;
        } else if let Some(vector) = vectors::Move::of(&self.instruction, width) {
            vector.execute(address, device, vectors)?;
        } else if width <= 8 {
            self.execute(address, width, device)?;
        } else {
            return Err(self.unsupported());
        }
        Ok(self.length())
    }

    /// Carries out an `INS` or an `OUTS`, and returns its length.
    pub fn access_port(&mut self, port: u16, device: &mut dyn Device) -> Result<u8, Stop> {
        let string = strings::Kind::of(&self.instruction).zip(self.width());
        let (string, width) = string.ok_or(self.unsupported())?;
        self.repeat_at_port(string, port, width, device)?;
        Ok(self.length())
    }

    fn execute(&mut self, at: u64, width: u8, device: &mut dyn Device) -> Result<(), Stop> {
        use Mnemonic::{Mov, Movbe, Movnti, Movsx, Movsxd, Movzx, Xchg};
        let mnemonic = self.instruction.mnemonic();
        let unused_bits = 64 - 8 * u32::from(width);
        let convert = |value: u64| match mnemonic {
            Movbe => value.swap_bytes() >> unused_bits,
            Movsx | Movsxd => ((value << unused_bits).cast_signed() >> unused_bits).cast_unsigned(),
            _ => value & mask(width),
        };
        match (mnemonic, self.instruction.op0_kind()) {
            (Mov | Movbe | Movnti, OpKind::Memory) => {
                device.store(at, width, convert(self.source()?))?;
            }
            (Mov | Movbe | Movzx | Movsx | Movsxd, _) => {
                let register = self.register(0)?;
                register.set(self.state, convert(device.load(at, width)?));
            }
            (Xchg, OpKind::Memory) => {
                let register = self.register(1)?;
                let loaded = device.load(at, width)?;
                device.store(at, width, register.get(self.state))?;
                register.set(self.state, loaded);
            }
            _ => {
                let operation = Operation::of(mnemonic).ok_or(self.unsupported())?;
                self.compute(operation, at, width, device)?;
            }
        }
        Ok(())
    }

    fn compute(
        &mut self,
        operation: Operation,
        at: u64,
        width: u8,
        device: &mut dyn Device,
    ) -> Result<(), Stop> {
        let mut flags = self.state.rflags;
        if self.instruction.op0_kind() == OpKind::Memory {
            let source = match self.instruction.op_count() {
                1 => 0,
                _ => self.source()?,
            };
            if let Some(result) =
                operation.apply(device.load(at, width)?, source, width, &mut flags)
            {
                device.store(at, width, result)?;
            }
        } else {
            let register = self.register(0)?;
            let (first, second) = (register.get(self.state), device.load(at, width)?);
            if let Some(result) = operation.apply(first, second, width, &mut flags) {
                register.set(self.state, result);
            }
        }
        self.state.rflags = flags;
        Ok(())
    }

    /// The second operand, which is a register or a constant.
    fn source(&self) -> Result<u64, Stop> {
        match self.instruction.try_immediate(1) {
            Ok(value) => Ok(value),
            Err(_) => Ok(self.register(1)?.get(self.state)),
        }
    }

    fn register(&self, operand: u32) -> Result<Operand, Stop> {
        Operand::of(self.instruction.op_register(operand)).ok_or(self.unsupported())
    }

    fn width(&self) -> Option<u8> {
        use MemorySize::*;
        Some(match self.instruction.memory_size() {
            UInt8 | Int8 => 1,
            UInt16 | Int16 => 2,
            UInt32 | Int32 | Float32 => 4,
            UInt64 | Int64 | Float64 | Packed64_Float32 => 8,
            UInt128 | Int128 | Float128 | Packed128_UInt32 | Packed128_Float32
            | Packed128_Float64 => 16,
            Packed256_UInt32 | Packed256_Float32 | Packed256_Float64 => 32,
            _ => return None,
        })
    }

    fn length(&self) -> u8 {
        self.instruction.len() as u8
    }

    fn unsupported(&self) -> Stop {
        Stop::Unsupported {
            length: self.length(),
        }
    }
}
