//! What AMD's CPUs have: that we need, and that a guest must not see.

use alloc::vec;
use alloc::vec::Vec;
use core::arch::x86_64::{__cpuid, CpuidResult};
use core::ops::Range;

use super::msrs;
use crate::vcpu::Requirement;

const FEATURES_LEAF: u32 = 0x8000_0001;
const HAS_SVM: u32 = 1 << 2;
const HAS_SKINIT: u32 = 1 << 12;

const SIZES_LEAF: u32 = 0x8000_0008;
/// A broadcast flush would miss the CPUs that have left, whose TLBs are tagged differently.
const HAS_INVLPGB: u32 = 1 << 3;

const MEMORY_ENCRYPTION_LEAF: u32 = 0x8000_001F;
/// In the system configuration register.
const MEMORY_ENCRYPTION_ON: u64 = 1 << 23;

const SVM_LEAF: u32 = 0x8000_000A;
const HAS_NESTED_PAGING: u32 = 1 << 0;
const HAS_NEXT_RIP: u32 = 1 << 3;
const HAS_GUEST_SPEC_CTRL: u32 = 1 << 20;

pub fn requirements() -> Vec<Requirement> {
    if __cpuid(FEATURES_LEAF).ecx & HAS_SVM == 0 {
        let lack = "this CPU has no AMD-V (SVM), or the firmware's settings hide it";
        return vec![Requirement::new("AMD-V", false, lack)];
    }
    let enabled = msrs::VM_CR.get() & msrs::SVM_DISABLED == 0;
    let nested = __cpuid(SVM_LEAF).edx & HAS_NESTED_PAGING != 0;
    vec![
        Requirement::new(
            "AMD-V",
            enabled,
            "AMD-V is turned off; enable SVM in the firmware's settings",
        ),
        Requirement::new(
            "nested paging",
            nested,
            "this CPU's AMD-V has no nested paging",
        ),
    ]
}

/// Memory encryption takes some, once the firmware has turned it on (APM 7.10.1).
pub fn key_bits() -> u32 {
    match msrs::SYSTEM_CONFIG.get() & MEMORY_ENCRYPTION_ON {
        0 => 0,
        _ => __cpuid(MEMORY_ENCRYPTION_LEAF).ebx >> 6 & 0x3F,
    }
}

/// HyperTransport's 12 GiB, which lay just below 1 TiB before family 17h.
pub fn unusable_addresses(address_bits: u32) -> Range<u64> {
    let family = 0xF + (__cpuid(1).eax >> 20 & 0xFF);
    let end: u64 = 1 << if family < 0x17 { 40 } else { address_bits };
    end - (12 << 30)..end
}

pub fn mask(leaf: u32, answer: &mut CpuidResult) {
    match leaf {
        FEATURES_LEAF => answer.ecx &= !(HAS_SVM | HAS_SKINIT),
        SIZES_LEAF => answer.ebx &= !HAS_INVLPGB,
        SVM_LEAF | MEMORY_ENCRYPTION_LEAF => {
            (answer.eax, answer.ebx, answer.ecx, answer.edx) = (0, 0, 0, 0);
        }
        _ => {}
    }
}

pub fn has_next_rip() -> bool {
    __cpuid(SVM_LEAF).edx & HAS_NEXT_RIP != 0
}

pub fn has_guest_speculation_control() -> bool {
    __cpuid(SVM_LEAF).edx & HAS_GUEST_SPEC_CTRL != 0
}
