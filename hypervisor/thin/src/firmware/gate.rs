//! The page of code that stands between the OS and the firmware's runtime services.
//!
//! Each call tells the hypervisor of its start and its end, by a CPUID that does no harm once the
//! hypervisor has left. The page moves with the instance, to any later release: its layout and
//! [`Frame`] are a format.

use core::arch::global_asm;
use core::slice;

use lostwax_hal::{GuestMemory, GuestPhys};
use zerocopy::{FromBytes, IntoBytes};

use crate::hypercall::LEAF;
use crate::machine::memory::Ram;

/// How many services the table has (UEFI 2.10, 4.5).
pub const SERVICES: usize = 14;
/// Subleaves of the hypervisor's CPUID leaf.
pub const CALLING: u32 = 0x100;
pub const RETURNED: u32 = 0x101;

const ENTRY_BYTES: usize = 16;
const UNSUPPORTED: usize = 0x7F0;
const TARGETS: usize = 0x800;

/// What lies at the stack pointer when the gate speaks.
#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
pub struct Frame {
    /// Once the call has returned.
    pub status: u64,
    _callees: [u64; 4],
    fifth: u64,
    pub service: u64,
    /// The last first.
    registers: [u64; 4],
}

impl Frame {
    pub fn arguments(&self) -> [u64; 5] {
        let [fourth, third, second, first] = self.registers;
        [first, second, third, fourth, self.fifth]
    }
}

/// By the physical address of its page.
#[derive(Clone, Copy)]
pub struct Gate(pub u64);

impl Gate {
    pub fn write_code(self) {
        // SAFETY: the symbol starts that much code.
        let code = unsafe { slice::from_raw_parts(&raw const lostwax_gate, TARGETS) };
        self.write(0, code);
    }

    pub fn entry(self, service: usize) -> u64 {
        self.0 + (service * ENTRY_BYTES) as u64
    }

    /// A function that returns `EFI_UNSUPPORTED`.
    pub fn unsupported(self) -> u64 {
        self.0.wrapping_add(UNSUPPORTED as u64)
    }

    /// Sets where each call goes on, by the addresses that the caller has for them.
    pub fn aim(self, targets: [u64; SERVICES]) {
        self.write(TARGETS, targets.as_bytes());
    }

    fn write(self, offset: usize, bytes: &[u8]) {
        // Only an instance that has lied about its gate is hurt by a failure.
        let _ = Ram.write(GuestPhys(self.0).plus(offset as u64), bytes);
    }
}

unsafe extern "C" {
    static lostwax_gate: u8;
}

global_asm!(
    ".globl lostwax_gate",
    ".balign {entry_bytes}",
    "lostwax_gate:",
    ".set .Lservice, 0",
    ".rept {services}",
    "    .balign {entry_bytes}",
    "    movl $.Lservice, %eax",
    "    jmp 2f",
    "    .set .Lservice, .Lservice + 1",
    ".endr",
    "2:",
    ".irp register, rbp, rbx, rcx, rdx, r8, r9, rax",
    "    pushq %\\register",
    ".endr",
    // The fifth argument, past the return address and the caller's four spare words. The callee
    // may change its own copy.
    "    pushq 12*8(%rsp)",
    "    pushq (%rsp)",
    "    subq $4*8, %rsp",
    "    movl ${leaf}, %eax",
    "    movl ${calling}, %ecx",
    "    cpuid",
    "    movq 6*8(%rsp), %rax",
    "    movq 9*8(%rsp), %rdx",
    "    movq 10*8(%rsp), %rcx",
    "    leaq 3f(%rip), %rbx",
    "    call *(%rbx,%rax,8)",
    "    movq %rax, (%rsp)",
    "    movl ${leaf}, %eax",
    "    movl ${returned}, %ecx",
    "    cpuid",
    "    movq (%rsp), %rax",
    "    addq $11*8, %rsp",
    "    popq %rbx",
    "    popq %rbp",
    "    ret",
    ".fill {unsupported} - (. - lostwax_gate), 1, 0xCC",
    "    movabsq $0x8000000000000003, %rax",
    "    ret",
    ".fill {targets} - (. - lostwax_gate), 1, 0xCC",
    "3:",
    services = const SERVICES,
    entry_bytes = const ENTRY_BYTES,
    unsupported = const UNSUPPORTED,
    targets = const TARGETS,
    leaf = const LEAF,
    calling = const CALLING,
    returned = const RETURNED,
    options(att_syntax),
);
