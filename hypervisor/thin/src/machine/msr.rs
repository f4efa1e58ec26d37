//! Model-specific registers, with a fault as an error and not a crash.

use core::arch::global_asm;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Msr(pub u32);

/// The CPU refused the access with a general-protection fault.
#[derive(Debug, Clone, Copy)]
pub struct Refused;

impl Msr {
    pub const APIC_BASE: Self = Self(0x1B);
    pub const PAT: Self = Self(0x277);
    pub const EFER: Self = Self(0xC000_0080);

    /// A fault is only caught once our own IDT is loaded.
    pub fn read(self) -> Result<u64, Refused> {
        let mut value = 0;
        // SAFETY: reading an MSR touches no memory but `value`.
        let done = unsafe { lostwax_read_msr(self.0, &mut value) };
        done.then_some(value).ok_or(Refused)
    }

    /// # Safety
    ///
    /// The write must not change anything that the hypervisor relies on.
    pub unsafe fn write(self, value: u64) -> Result<(), Refused> {
        // SAFETY: as the caller promises.
        let done = unsafe { lostwax_write_msr(self.0, value) };
        done.then_some(()).ok_or(Refused)
    }

    /// For a register that every CPU has.
    pub fn get(self) -> u64 {
        self.read().expect("an architectural MSR")
    }
}

/// XSETBV, which takes its operands as WRMSR does.
///
/// # Safety
///
/// CR4 must allow it.
pub unsafe fn write_extended_control(register: u32, value: u64) -> Result<(), Refused> {
    // SAFETY: as the caller promises. The host uses no register that it governs.
    let done = unsafe { lostwax_write_xcr(register, value) };
    done.then_some(()).ok_or(Refused)
}

/// Where to go on after a general-protection fault at `rip`, if it was one of those above.
pub fn recovery(rip: u64) -> Option<u64> {
    let accesses = [
        &raw const lostwax_rdmsr,
        &raw const lostwax_wrmsr,
        &raw const lostwax_xsetbv,
    ];
    let ours = accesses.iter().any(|&access| access as u64 == rip);
    ours.then_some(&raw const lostwax_msr_refused as u64)
}

unsafe extern "sysv64" {
    fn lostwax_read_msr(msr: u32, value: &mut u64) -> bool;
    fn lostwax_write_msr(msr: u32, value: u64) -> bool;
    fn lostwax_write_xcr(register: u32, value: u64) -> bool;
    static lostwax_xsetbv: u8;
    static lostwax_rdmsr: u8;
    static lostwax_wrmsr: u8;
    static lostwax_msr_refused: u8;
}

global_asm!(
    ".globl lostwax_read_msr, lostwax_rdmsr, lostwax_msr_refused",
    "lostwax_read_msr:",
    "    mov ecx, edi",
    "lostwax_rdmsr:",
    "    rdmsr",
    "    mov [rsi], eax",
    "    mov [rsi + 4], edx",
    "    mov eax, 1",
    "    ret",
    ".macro lostwax_write entry, instruction",
    ".globl \\entry, lostwax_\\instruction",
    "\\entry:",
    "    mov ecx, edi",
    "    mov eax, esi",
    "    mov rdx, rsi",
    "    shr rdx, 32",
    "lostwax_\\instruction:",
    "    \\instruction",
    "    mov eax, 1",
    "    ret",
    ".endm",
    "lostwax_write lostwax_write_msr, wrmsr",
    "lostwax_write lostwax_write_xcr, xsetbv",
    "lostwax_msr_refused:",
    "    xor eax, eax",
    "    ret",
);
