//! CPUID: the real CPU's answers, less its virtualization extension.

use core::arch::x86_64::__cpuid_count;

use lostwax_x86::state::{Gpr, GuestState};
use x86_64::registers::control::Cr4Flags;

use crate::hypercall::{self, News};
use crate::vcpu::Vcpu;
use crate::{Vendor, firmware, runtime};

/// Bits of ECX that mirror CR4, and so must follow the guest's and not ours.
pub const OSXSAVE: u32 = 1 << 27;
pub const OSPKE: u32 = 1 << 4;

pub fn handle(state: &mut GuestState) {
    let (leaf, subleaf) = (state[Gpr::RAX] as u32, state[Gpr::RCX] as u32);
    let mut answer = __cpuid_count(leaf, subleaf);
    let mirror = |ecx: u32, bit: u32, flag| match state.cr4.contains(flag) {
        true => ecx | bit,
        false => ecx & !bit,
    };
    match (leaf, subleaf) {
        (1, _) => answer.ecx = mirror(answer.ecx, OSXSAVE, Cr4Flags::OSXSAVE),
        (7, 0) => answer.ecx = mirror(answer.ecx, OSPKE, Cr4Flags::PROTECTION_KEY_USER),
        (hypercall::LEAF, _) => {
            answer = hypercall::answer();
            match (state.cpl, News::from_subleaf(subleaf)) {
                (0, Some(news)) => runtime::hear(news),
                (0, None) => firmware::hear(subleaf, state),
                _ => {}
            }
        }
        _ => Vendor::mask_cpuid(leaf, &mut answer),
    }
    state[Gpr::RAX] = answer.eax.into();
    state[Gpr::RBX] = answer.ebx.into();
    state[Gpr::RCX] = answer.ecx.into();
    state[Gpr::RDX] = answer.edx.into();
}
