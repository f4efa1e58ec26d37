//! Moves between a device and an SSE or AVX register.

use core::ops::Range;

use iced_x86::{Instruction, Mnemonic, OpKind, Register};

use super::{Device, Later};

/// A register's bytes, from the lowest.
pub type Vector = [u8; 32];

/// How an instruction names a register.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VectorSize {
    /// 16 bytes. A write leaves the rest alone.
    Sse,
    /// 32 bytes. A write clears the rest.
    Avx,
}

/// The guest's vector registers, which stay in the CPU. Their numbers are below 16.
pub trait Vectors {
    fn read(&mut self, number: u8, size: VectorSize) -> Vector;

    fn write(&mut self, number: u8, size: VectorSize, value: &Vector);
}

pub(super) struct Move {
    number: u8,
    size: VectorSize,
    stores: bool,
    /// The bytes of the register that move.
    bytes: Range<usize>,
    /// Whether a load keeps the others.
    merges: bool,
}

impl Move {
    pub fn of(instruction: &Instruction, width: u8) -> Option<Self> {
        use Mnemonic::*;
        use VectorSize::{Avx, Sse};
        let lane = usize::from(instruction.immediate8()) * usize::from(width);
        let (size, first, merges) =
            match instruction.mnemonic() {
                Movd | Movq | Movss | Movsd | Movaps | Movapd | Movups | Movupd | Movdqa
                | Movdqu | Movntps | Movntpd | Movntdq | Movntdqa => (Sse, 0, false),
                Movlps | Movlpd => (Sse, 0, true),
                Movhps | Movhpd => (Sse, 8, true),
                Vmovd | Vmovq | Vmovss | Vmovsd | Vmovaps | Vmovapd | Vmovups | Vmovupd
                | Vmovdqa | Vmovdqu | Vmovntps | Vmovntpd | Vmovntdq | Vmovntdqa | Vmovlps
                | Vmovlpd => (Avx, 0, false),
                Vmovhps | Vmovhpd => (Avx, 8, false),
                Pextrb | Pextrw | Pextrd | Pextrq | Extractps | Pinsrb | Pinsrw | Pinsrd
                | Pinsrq => (Sse, lane % 16, true),
                Vpextrb | Vpextrw | Vpextrd | Vpextrq | Vextractps => (Avx, lane % 16, false),
                Vextractf128 | Vextracti128 => (Avx, lane % 32, false),
                _ => return None,
            };
        let stores = instruction.op0_kind() == OpKind::Memory;
        let register = instruction.op_register(stores.into()) as u8;
        let numbers =
            [Register::XMM0, Register::YMM0].map(|first| register.wrapping_sub(first as u8));
        // A load that merges with a second register has its memory operand third.
        (stores || instruction.op1_kind() == OpKind::Memory).then_some(Self {
            number: numbers.into_iter().find(|&number| number < 16)?,
            size,
            stores,
            bytes: first..first + usize::from(width),
            merges,
        })
    }

    /// The device gets 8 bytes at a time, from the lowest.
    pub fn execute(
        self,
        at: u64,
        device: &mut dyn Device,
        vectors: &mut dyn Vectors,
    ) -> Result<(), Later> {
        let mut value = match self.stores || self.merges {
            true => vectors.read(self.number, self.size),
            false => Vector::default(),
        };
        for (at, part) in (at..).step_by(8).zip(value[self.bytes].chunks_mut(8)) {
            let width = part.len();
            if self.stores {
                let mut word = [0; 8];
                word[..width].copy_from_slice(part);
                device.store(at, width as u8, u64::from_le_bytes(word))?;
            } else {
                part.copy_from_slice(&device.load(at, width as u8)?.to_le_bytes()[..width]);
            }
        }
        if !self.stores {
            vectors.write(self.number, self.size, &value);
        }
        Ok(())
    }
}
