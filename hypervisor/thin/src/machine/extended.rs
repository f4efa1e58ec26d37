//! The guest's registers that stay in the CPU during an exit: vectors, breakpoints and MSRs.

use alloc::vec::Vec;
use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::ops::RangeInclusive;

use lostwax_hal::DmaBuffer;
use lostwax_x86::snapshot::{HiddenState, LEGACY_VECTOR_BYTES, Snapshot, VectorLimits};
use lostwax_x86::state::GuestState;
use x86_64::registers::control::{Cr4, Cr4Flags};
use x86_64::registers::debug::{DebugAddressRegister, Dr0, Dr1, Dr2, Dr3};
use x86_64::registers::xcontrol::XCr0;

use super::apic;
use super::msr::{self, Msr, Refused};

const HAS_XSAVE: u32 = 1 << 26;
const XSAVE_LEAF: u32 = 0xD;
const MXCSR_MASK_OFFSET: usize = 28;
/// Its low byte counts the machine-check banks, which have four registers each.
const MACHINE_CHECK_CAPABILITIES: Msr = Msr(0x179);
const FIRST_BANK_CONTROL: u32 = 0x400;
const MAX_BANKS: u32 = 32;

/// Those that an OS sets (APM appendix A, and volume 4 of the SDM). A CPU that lacks one passes it over.
const MOVING_MSRS: [RangeInclusive<u32>; 32] = [
    Msr::APIC_BASE.0..=Msr::APIC_BASE.0,
    0x33..=0x33,               // Split locks
    0x48..=0x48,               // Speculation control
    0xC1..=0xC8,               // Intel's performance counters
    0xE1..=0xE1,               // The user's waits
    0x122..=0x123,             // TSX, and microcode's mitigations
    0x140..=0x140,             // Faults on CPUID
    0x174..=0x176,             // SYSENTER
    0x17B..=0x17B,             // Machine-check control
    0x186..=0x18D,             // What those count
    0x1A0..=0x1A0,             // Miscellaneous features
    0x1C4..=0x1C4,             // Vector state that is turned off
    0x200..=0x20F,             // Variable memory types
    0x280..=0x29F,             // Corrected machine checks
    0x309..=0x30B,             // Fixed performance counters
    0x38D..=0x38D,             // Their control
    0x38F..=0x38F,             // All counters' control
    0x6A0..=0x6A0,             // User shadow stacks
    0x6A4..=0x6A7,             // Shadow stack pointers
    0x6E1..=0x6E1,             // The kernel's protection keys
    0xDA0..=0xDA0,             // Supervisor state of XSAVES
    0xC000_0081..=0xC000_0084, // SYSCALL
    0xC000_0102..=0xC000_0103, // The kernel's GS, and RDTSCP's value
    0xC001_0000..=0xC001_0007, // The first performance counters
    0xC001_0200..=0xC001_020B, // Core performance counters
    0xC000_0301..=0xC000_0301, // Their global control
    0xC001_0015..=0xC001_0015, // Hardware configuration
    0xC001_011F..=0xC001_011F, // Store bypass
    0xC001_1019..=0xC001_101B, // Breakpoint masks 1 to 3
    0xC001_1020..=0xC001_1020, // Load-store configuration
    0xC001_1027..=0xC001_1027, // Breakpoint mask 0
    0xC001_1029..=0xC001_1029, // Decode configuration
];

fn moving_msrs() -> impl Iterator<Item = Msr> {
    let banks = MACHINE_CHECK_CAPABILITIES.read().unwrap_or(0) as u8;
    let banks = (0..MAX_BANKS.min(banks.into())).map(|bank| FIRST_BANK_CONTROL + 4 * bank);
    MOVING_MSRS.into_iter().flatten().chain(banks).map(Msr)
}

fn has_xsave() -> bool {
    __cpuid(1).ecx & HAS_XSAVE != 0
}

/// Runs `access` with the vector instructions allowed, and with a zeroed image for them.
fn with_image<T>(access: impl FnOnce(&mut [u8]) -> T) -> T {
    let (host, mut lent, mut bytes) = (Cr4::read(), Cr4Flags::OSFXSR, LEGACY_VECTOR_BYTES);
    if has_xsave() {
        lent |= Cr4Flags::OSXSAVE;
        bytes = __cpuid_count(XSAVE_LEAF, 0).ecx as usize;
    }
    // SAFETY: these bits only allow more instructions, which the CPU has.
    unsafe { Cr4::write(host | lent) };
    let result = access(DmaBuffer::new(bytes).bytes(0, bytes));
    // SAFETY: it is the host's own value.
    unsafe { Cr4::write(host) };
    result
}

/// Carries out a guest's XSETBV.
pub fn set_control(register: u32, value: u64) -> Result<(), Refused> {
    let host = Cr4::read();
    // SAFETY: the guest has set the same bit, or the instruction would not have got here.
    unsafe {
        Cr4::write(host | Cr4Flags::OSXSAVE);
        let result = msr::write_extended_control(register, value);
        Cr4::write(host);
        result
    }
}

pub fn vector_limits() -> VectorLimits {
    let leaf = __cpuid_count(XSAVE_LEAF, 0);
    with_image(|image| {
        // SAFETY: the image is aligned, and long enough.
        unsafe { asm!("fxsave64 [{}]", in(reg) image.as_mut_ptr(), options(nostack)) };
        let mask = image[MXCSR_MASK_OFFSET..].first_chunk();
        VectorLimits {
            components: u64::from(has_xsave()) * (u64::from(leaf.edx) << 32 | u64::from(leaf.eax)),
            image_bytes: image.len(),
            mxcsr_mask: u32::from_le_bytes(*mask.expect("it is in the legacy area")),
        }
    })
}

/// Adds this CPU's registers to what the virtualization extension has of its guest.
pub fn take(state: GuestState, hidden: HiddenState) -> Snapshot {
    let (xcr0, vectors) = with_image(|image| {
        let xcr0 = if has_xsave() { XCr0::read_raw() } else { 0 };
        // SAFETY: the image is aligned, and long enough for all that the CPU has.
        unsafe {
            // An OS that does without XSAVE has SSE in use, and not in XCR0.
            asm!("fxsave64 [{}]", in(reg) image.as_mut_ptr(), options(nostack));
            if xcr0 != 0 {
                asm!("xsave64 [{}]", in(reg) image.as_mut_ptr(), in("eax") u32::MAX, in("edx") u32::MAX, options(nostack));
            }
        }
        (xcr0, Vec::from(image))
    });
    let msrs = moving_msrs().filter_map(|msr| Some((msr.0, msr.read().ok()?)));
    Snapshot {
        state,
        hidden,
        breakpoints: [Dr0::read(), Dr1::read(), Dr2::read(), Dr3::read()],
        msrs: msrs.collect(),
        xcr0,
        vectors,
    }
}

/// Puts those registers in this CPU.
///
/// # Safety
///
/// Its vectors must be [sound](Snapshot::has_sound_vectors) by this CPU's [limits](vector_limits).
pub unsafe fn load(snapshot: &Snapshot) {
    with_image(|image| {
        image[..snapshot.vectors.len()].copy_from_slice(&snapshot.vectors);
        // SAFETY: as the caller promises. The host keeps nothing in these registers.
        unsafe {
            asm!("fxrstor64 [{}]", in(reg) image.as_ptr(), options(nostack));
            if snapshot.xcr0 != 0 {
                XCr0::write_raw(snapshot.xcr0);
                asm!("xrstor64 [{}]", in(reg) image.as_ptr(), in("eax") u32::MAX, in("edx") u32::MAX, options(nostack));
            }
        }
    });
    let [first, second, third, fourth] = snapshot.breakpoints;
    Dr0::write(first);
    Dr1::write(second);
    Dr2::write(third);
    Dr3::write(fourth);
    for msr in moving_msrs() {
        let saved = snapshot.msrs.iter().find(|(number, _)| *number == msr.0);
        let (Some(&(_, value)), Ok(old)) = (saved, msr.read()) else {
            continue;
        };
        if value != old && (msr != Msr::APIC_BASE || apic::page_of(value) == apic::page_of(old)) {
            // SAFETY: a guest may write the same. A refusal leaves this machine's own value.
            let _ = unsafe { msr.write(value) };
        }
    }
}
