//! The MSRs that SVM takes over, and AMD's that route memory. The guest sees a CPU that has no SVM.

use lostwax_x86::state::GuestState;
use x86_64::registers::control::{Cr0Flags, EferFlags};

use crate::machine::msr::{Msr, Refused};

pub const SPEC_CTRL: Msr = Msr(0x48);
pub const SYSTEM_CONFIG: Msr = Msr(0xC001_0010);
pub const VM_CR: Msr = Msr(0xC001_0114);
pub const HOST_SAVE_AREA: Msr = Msr(0xC001_0117);

// In `VM_CR`.
const INIT_IS_EXCEPTION: u64 = 1 << 1;
const IGNORES_A20_MASK: u64 = 1 << 2;
pub const SVM_DISABLED: u64 = 1 << 4;

/// The bits of the system configuration that turn the routing on, and memory encryption.
const ROUTING_SWITCHES: u64 = 1 << 18 | 0xF << 20;

/// The last seven say which addresses are memory: the two IORR pairs, the two tops of memory, and
/// where PCI configuration space is (APM 7.9). With them a guest could route ours to a device.
pub const OWN: [Msr; 12] = [
    Msr::EFER,
    Msr::PAT,
    VM_CR,
    HOST_SAVE_AREA,
    SYSTEM_CONFIG,
    Msr(0xC001_0016),
    Msr(0xC001_0017),
    Msr(0xC001_0018),
    Msr(0xC001_0019),
    Msr(0xC001_001A),
    Msr(0xC001_001D),
    Msr(0xC001_0058),
];

/// The map has two bits for each of this many MSRs from each base (APM 15.11).
const BASES: [u32; 3] = [0, 0xC000_0000, 0xC001_0000];
const PER_BASE: u32 = 0x2000;

/// The memory types that exist: UC, WC, WT, WP, WB and UC- (APM 7.8.1).
const MEMORY_TYPES: [u8; 6] = [0, 1, 4, 5, 6, 7];

pub fn bits(Msr(msr): Msr) -> Option<[usize; 2]> {
    (0..).zip(BASES).find_map(|(block, base)| {
        let offset = msr.checked_sub(base).filter(|&n| n < PER_BASE)?;
        let read = 2 * (block * PER_BASE + offset) as usize;
        Some([read, read + 1])
    })
}

/// A secure launch leaves an INIT turned into an exception, and no CPU could start (APM 15.21.8).
pub fn obey_init() {
    let control = VM_CR.get();
    if control & INIT_IS_EXCEPTION != 0 {
        // SAFETY: `smp` expects an INIT to reset a CPU.
        let _ = unsafe { VM_CR.write(control & !INIT_IS_EXCEPTION) };
    }
}

/// For a fenced guest, which must not bend the host's addresses by masking A20. Nor may an INIT
/// reset the boot CPU in the moment when the host lets an NMI in: it is a fault of the host's then.
pub fn ignore_pins(is_boot_cpu: bool) {
    let bits = IGNORES_A20_MASK | (INIT_IS_EXCEPTION * u64::from(is_boot_cpu));
    // SAFETY: the host never masks A20, and sends that CPU no INIT.
    let _ = unsafe { VM_CR.write(VM_CR.get() | bits) };
}

pub fn read(state: &GuestState, msr: Msr) -> Result<u64, Refused> {
    match msr {
        Msr::EFER => Ok(state.efer.bits()),
        Msr::PAT => Ok(state.pat),
        VM_CR | HOST_SAVE_AREA => Err(Refused),
        _ => msr.read(),
    }
}

/// Refuses what the CPU would refuse, since VMRUN fails on a state that cannot be.
pub fn write(state: &mut GuestState, msr: Msr, value: u64) -> Result<(), Refused> {
    match msr {
        Msr::EFER => state.efer = checked_efer(state, EferFlags::from_bits_retain(value))?,
        Msr::PAT if value.to_le_bytes().iter().all(|t| MEMORY_TYPES.contains(t)) => {
            state.pat = value;
        }
        Msr::PAT | VM_CR | HOST_SAVE_AREA => return Err(Refused),
        // SAFETY: the bits that the host relies on stay.
        SYSTEM_CONFIG => unsafe {
            msr.write(value & !ROUTING_SWITCHES | msr.get() & ROUTING_SWITCHES)?
        },
        // The firmware has set the routing, and only writes the same again when it restarts a CPU.
        _ => {}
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
