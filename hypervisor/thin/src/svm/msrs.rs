//! The MSRs that SVM takes over. The guest sees a CPU that has no SVM.

use lostwax_x86::state::GuestState;
use x86_64::registers::control::{Cr0Flags, EferFlags};

use crate::machine::msr::{Msr, Refused};

pub const SPEC_CTRL: Msr = Msr(0x48);
pub const VM_CR: Msr = Msr(0xC001_0114);
pub const HOST_SAVE_AREA: Msr = Msr(0xC001_0117);

/// In [`VM_CR`].
pub const SVM_DISABLED: u64 = 1 << 4;

pub const EMULATED: [Msr; 4] = [Msr::EFER, Msr::PAT, VM_CR, HOST_SAVE_AREA];

/// The memory types that exist: UC, WC, WT, WP, WB and UC- (APM 7.8.1).
const MEMORY_TYPES: [u8; 6] = [0, 1, 4, 5, 6, 7];

pub fn read(state: &GuestState, msr: Msr) -> Result<u64, Refused> {
    match msr {
        Msr::EFER => Ok(state.efer.bits()),
        Msr::PAT => Ok(state.pat),
        _ => Err(Refused),
    }
}

/// Refuses what the CPU would refuse, since VMRUN fails on a state that cannot be.
pub fn write(state: &mut GuestState, msr: Msr, value: u64) -> Result<(), Refused> {
    match msr {
        Msr::EFER => state.efer = checked_efer(state, EferFlags::from_bits_retain(value))?,
        Msr::PAT if value.to_le_bytes().iter().all(|t| MEMORY_TYPES.contains(t)) => {
            state.pat = value;
        }
        _ => return Err(Refused),
    }
    Ok(())
}

fn checked_efer(state: &GuestState, wanted: EferFlags) -> Result<EferFlags, Refused> {
    let changes_mode = (wanted ^ state.efer).contains(EferFlags::LONG_MODE_ENABLE);
    if wanted.contains(EferFlags::SECURE_VIRTUAL_MACHINE_ENABLE)
        || (changes_mode && state.cr0.contains(Cr0Flags::PAGING))
    {
        return Err(Refused);
    }
    // Which other bits exist differs by model, so the CPU itself is asked.
    let host = Msr::EFER.get();
    // SAFETY: the host relies on no bit of EFER being clear, and it gets its own value back.
    let kept = unsafe {
        Msr::EFER.write(host | wanted.bits())?;
        let kept = Msr::EFER.get();
        Msr::EFER.write(host)?;
        kept
    };
    if kept != host | wanted.bits() {
        return Err(Refused);
    }
    let active = EferFlags::LONG_MODE_ACTIVE;
    Ok((wanted - active) | (state.efer & active))
}
