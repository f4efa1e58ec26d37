//! What Intel's CPUs have that a guest must not.

use core::arch::x86_64::{__cpuid, __cpuid_count, CpuidResult};

use crate::machine::msr::Msr;

// In leaf 1.
pub const HAS_VMX: u32 = 1 << 5;
const HAS_SAFER_MODE: u32 = 1 << 6;
/// The store for branches and precise samples, in ECX and in EDX.
const HAS_DEBUG_STORE: (u32, u32) = (1 << 2 | 1 << 4, 1 << 21);

const POWER_LEAF: u32 = 6;
const HAS_FEEDBACK: u32 = 1 << 19 | 1 << 23;

const EXTENSIONS_LEAF: u32 = 7;
const HAS_TRACE: u32 = 1 << 25;
const HAS_MEMORY_ENCRYPTION: u32 = 1 << 13;
/// Under either, a CPU could not run the host's code at low addresses and IRET into the kernel.
const HAS_LASS_AND_FRED: u32 = 1 << 6 | 1 << 17;
/// Further ways to reach an MSR, in EAX, ECX and EDX.
const HAS_MSR_INSTRUCTIONS: (u32, u32, u32) = (1 << 27, 1 << 5, 1 << 15);

const ENCRYPTION_SETTINGS: Msr = Msr(0x982);

const XSAVE_LEAF: u32 = 0xD;
const TRACE_STATE: u32 = 1 << 8;

/// The bits of each that turn on precise samples, the processor's trace or its feedback table. The
/// CPU would write those past the nested tables, or by the host's. XRSTORS could start the trace too.
pub const OWN_MSRS: [Msr; 4] = [Msr(0x3F1), Msr(0x570), Msr(0x17D0), Msr(0xDA0)];
const FORBIDDEN: [u64; 4] = [u64::MAX, u64::MAX, u64::MAX, TRACE_STATE as u64];

pub fn is_forbidden(msr: Msr, value: u64) -> bool {
    let mut all = OWN_MSRS.into_iter().zip(FORBIDDEN);
    all.any(|(own, bits)| own == msr && value & bits != 0)
}

pub fn mask(leaf: u32, subleaf: u32, answer: &mut CpuidResult) {
    match (leaf, subleaf) {
        (1, _) => {
            answer.ecx &= !(HAS_VMX | HAS_SAFER_MODE | HAS_DEBUG_STORE.0);
            answer.edx &= !HAS_DEBUG_STORE.1;
        }
        (POWER_LEAF, _) => answer.eax &= !HAS_FEEDBACK,
        (EXTENSIONS_LEAF, 0) => answer.ebx &= !HAS_TRACE,
        (EXTENSIONS_LEAF, 1) => {
            answer.eax &= !(HAS_LASS_AND_FRED | HAS_MSR_INSTRUCTIONS.0);
            answer.ecx &= !HAS_MSR_INSTRUCTIONS.1;
            answer.edx &= !HAS_MSR_INSTRUCTIONS.2;
        }
        (XSAVE_LEAF, 1) => answer.ecx &= !TRACE_STATE,
        _ => {}
    }
}

/// The top bits of an address that choose a key for memory encryption.
pub fn key_bits() -> u32 {
    let has_keys = __cpuid(0).eax >= EXTENSIONS_LEAF
        && __cpuid_count(EXTENSIONS_LEAF, 0).ecx & HAS_MEMORY_ENCRYPTION != 0;
    match has_keys {
        true => (ENCRYPTION_SETTINGS.get() >> 32 & 0xF) as u32,
        false => 0,
    }
}
