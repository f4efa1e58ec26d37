//! CPUID: the real CPU's answers, less its virtualization extension.

use core::arch::x86_64::__cpuid_count;

use lostwax_x86::state::{Gpr, GuestState};
use x86_64::registers::control::Cr4Flags;

use crate::hypercall::{self, News};
use crate::platform::Platform;
use crate::residence::Alarm;
use crate::vcpu::Vcpu;
use crate::vendor::Vendor;
use crate::{firmware, runtime};

/// Bits of ECX that mirror CR4, and so must follow the guest's and not ours.
pub const OSXSAVE: u32 = 1 << 27;
pub const OSPKE: u32 = 1 << 4;

/// Both go by the machine's own time-stamp counter, which is not that of an instance that has moved.
const HAS_DEADLINE_TIMER: u32 = 1 << 24;
const HAS_COUNTER_ADJUSTMENT: u32 = 1 << 1;

/// It has four bits for each depth of MWAIT. In those beyond the second, a timer stands still.
const SLEEP_LEAF: u32 = 5;
const DEEP_SLEEPS: u32 = !0xFF;

pub fn handle(state: &mut GuestState) {
    let (leaf, subleaf) = (state[Gpr::RAX] as u32, state[Gpr::RCX] as u32);
    let mut answer = __cpuid_count(leaf, subleaf);
    let mirror = |ecx: u32, bit: u32, flag| match state.cr4.contains(flag) {
        true => ecx | bit,
        false => ecx & !bit,
    };
    let if_resident = |bit| bit * u32::from(Platform::get().is_resident());
    Vendor::mask_cpuid(leaf, subleaf, &mut answer);
    match (leaf, subleaf) {
        (1, _) => {
            answer.ecx = mirror(answer.ecx, OSXSAVE, Cr4Flags::OSXSAVE);
            answer.ecx &= !if_resident(HAS_DEADLINE_TIMER);
        }
        (SLEEP_LEAF, _) if Alarm::is_replaced_by_timer() => answer.edx &= !if_resident(DEEP_SLEEPS),
        (7, 0) => {
            answer.ecx = mirror(answer.ecx, OSPKE, Cr4Flags::PROTECTION_KEY_USER);
            answer.ebx &= !if_resident(HAS_COUNTER_ADJUSTMENT);
        }
        (hypercall::LEAF, _) => {
            answer = hypercall::answer();
            match (state.cpl, News::from_subleaf(subleaf)) {
                (0, Some(news)) => runtime::hear(news),
                (0, None) => firmware::hear(subleaf, state),
                _ => {}
            }
        }
        _ => {}
    }
    state[Gpr::RAX] = answer.eax.into();
    state[Gpr::RBX] = answer.ebx.into();
    state[Gpr::RCX] = answer.ecx.into();
    state[Gpr::RDX] = answer.edx.into();
}
