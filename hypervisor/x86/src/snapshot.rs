//! All of a CPU's state, to carry it to another machine. The order of the fields is the format.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use crate::state::{GuestState, Segment};

/// The legacy area of an XSAVE image, which is all that FXSAVE writes (APM 11.5.6).
pub const LEGACY_VECTOR_BYTES: usize = 512;
const HEADER_BYTES: usize = 64;
const MXCSR_OFFSET: usize = 24;

const X87: u64 = 1 << 0;
const SSE: u64 = 1 << 1;
const AVX: u64 = 1 << 2;
const AVX_512: u64 = 0b111 << 5;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub state: GuestState,
    pub hidden: HiddenState,
    /// DR0 to DR3.
    pub breakpoints: [u64; 4],
    pub msrs: Vec<(u32, u64)>,
    /// 0 on a CPU without XSAVE.
    pub xcr0: u64,
    /// An XSAVE image in the standard form, or else an FXSAVE one.
    pub vectors: Vec<u8>,
}

/// What only the virtualization extension can read or write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct HiddenState {
    pub fs: Segment,
    pub gs: Segment,
    pub ldt: Segment,
    pub task: Segment,
    pub interrupt_shadow: bool,
    pub speculation_control: u64,
    /// The supervisor's settings, the pointer, and the address of the interrupt table.
    pub shadow_stack: [u64; 3],
}

impl HiddenState {
    /// As [`GuestState::after_startup`].
    pub fn after_startup() -> Self {
        Self {
            fs: Segment::real_mode(0, Segment::DATA),
            gs: Segment::real_mode(0, Segment::DATA),
            ldt: Segment::real_mode(0, Segment::LDT),
            task: Segment::real_mode(0, Segment::BUSY_TASK),
            interrupt_shadow: false,
            speculation_control: 0,
            shadow_stack: [0; 3],
        }
    }

    /// Whether the kernel's calls and returns are checked against a second stack.
    pub fn has_kernel_shadow_stack(&self) -> bool {
        self.shadow_stack[0] & 1 != 0
    }
}

/// What a CPU can load into its vector registers.
#[derive(Debug, Clone, Copy)]
pub struct VectorLimits {
    /// The bits that XCR0 may have.
    pub components: u64,
    pub image_bytes: usize,
    pub mxcsr_mask: u32,
}

impl Snapshot {
    /// Whether XSETBV and XRSTOR would take it without a fault.
    pub fn has_sound_vectors(&self, limits: VectorLimits) -> bool {
        let (xcr0, image) = (self.xcr0, &self.vectors);
        let mxcsr = image.get(MXCSR_OFFSET..).and_then(<[u8]>::first_chunk);
        let is_sound = mxcsr.is_some_and(|&it| u32::from_le_bytes(it) & !limits.mxcsr_mask == 0);
        if !is_sound || image.len() > limits.image_bytes || xcr0 & !limits.components != 0 {
            return false;
        }
        if xcr0 == 0 {
            return image.len() == LEGACY_VECTOR_BYTES;
        }
        let header = image.get(LEGACY_VECTOR_BYTES..LEGACY_VECTOR_BYTES + HEADER_BYTES);
        let Some((&present, rest)) = header.and_then(<[u8]>::split_first_chunk) else {
            return false;
        };
        let needs = |bits: u64, others: u64| xcr0 & bits == 0 || xcr0 & others == others;
        xcr0 & X87 != 0
            && needs(AVX, SSE)
            && needs(AVX_512, AVX_512 | AVX)
            && u64::from_le_bytes(present) & !xcr0 == 0
            && rest.iter().all(|&byte| byte == 0)
    }
}

/// A register of flags as its bits, named or not.
pub(crate) mod as_bits {
    use bitflags::Flags;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(
        flags: &impl Flags<Bits = u64>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.serialize_u64(flags.bits())
    }

    pub fn deserialize<'a, D: Deserializer<'a>, F: Flags<Bits = u64>>(
        from: D,
    ) -> Result<F, D::Error> {
        u64::deserialize(from).map(F::from_bits_retain)
    }
}
