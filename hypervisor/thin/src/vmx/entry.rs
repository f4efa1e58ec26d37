//! The few instructions between the host and its guest.
//!
//! Nothing holds NMIs back while the host runs. One that came just before an entry would wait for
//! the next exit, perhaps for ever. So the entry looks for them last, and the host's handler
//! [calls it off](recovery) if it interrupts what follows.

use core::arch::global_asm;

use super::vmcs::{host, info};
use crate::machine::held::Held;

const EXITED: u32 = 0;
const CALLED_OFF: u32 = 1;
const FAILED: u32 = 2;

/// Runs the guest with these registers, and stores them back, unless any of `heeded` is held. Says
/// whether it did. The control structure carries RSP.
///
/// # Safety
///
/// That structure must be filled in, with the host's own state and [`landing`].
pub unsafe fn enter(gprs: &mut [u64; 16], held: &Held, heeded: u8, is_launched: bool) -> bool {
    // SAFETY: as the caller promises.
    match unsafe { lostwax_vmx_enter(gprs, held, heeded, is_launched) } {
        EXITED => true,
        CALLED_OFF => false,
        _ => panic!(
            "VT-x refuses an entry: error {}",
            info::INSTRUCTION_ERROR.get()
        ),
    }
}

pub fn landing() -> u64 {
    &raw const lostwax_vmx_landing as u64
}

/// Where the host goes on after it has held an event at `rip`.
pub fn recovery(rip: u64) -> u64 {
    let called_off = &raw const lostwax_vmx_called_off as u64;
    match (&raw const lostwax_vmx_last_look as u64..called_off).contains(&rip) {
        true => called_off,
        false => rip,
    }
}

unsafe extern "sysv64" {
    fn lostwax_vmx_enter(gprs: &mut [u64; 16], held: &Held, heeded: u8, is_launched: bool) -> u32;
    static lostwax_vmx_last_look: u8;
    static lostwax_vmx_called_off: u8;
    static lostwax_vmx_landing: u8;
}

global_asm!(
    ".globl lostwax_vmx_enter, lostwax_vmx_last_look, lostwax_vmx_called_off, lostwax_vmx_landing",
    "lostwax_vmx_enter:",
    ".irp register, rbx, rbp, r12, r13, r14, r15, rdi",
    "    push \\register",
    ".endr",
    "    mov eax, {host_rsp}",
    "    vmwrite rax, rsp",
    "lostwax_vmx_last_look:",
    "    test [rsi], dl",
    "    jnz lostwax_vmx_called_off",
    "    test cl, cl",
    "    mov rax, [rdi]",
    "    mov rcx, [rdi + 1*8]",
    "    mov rdx, [rdi + 2*8]",
    "    mov rbx, [rdi + 3*8]",
    "    mov rbp, [rdi + 5*8]",
    "    mov rsi, [rdi + 6*8]",
    ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
    "    mov r\\n, [rdi + \\n*8]",
    ".endr",
    "    mov rdi, [rdi + 7*8]",
    "    jz 2f",
    "    vmresume",
    "    jmp 3f",
    "2:  vmlaunch",
    "3:  mov eax, {failed}",
    "    jmp 4f",
    "lostwax_vmx_called_off:",
    "    mov eax, {called_off}",
    "    jmp 4f",
    "lostwax_vmx_landing:",
    "    push rax",
    "    mov rax, [rsp + 8]",
    "    pop qword ptr [rax]",
    "    mov [rax + 1*8], rcx",
    "    mov [rax + 2*8], rdx",
    "    mov [rax + 3*8], rbx",
    "    mov [rax + 5*8], rbp",
    "    mov [rax + 6*8], rsi",
    "    mov [rax + 7*8], rdi",
    ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
    "    mov [rax + \\n*8], r\\n",
    ".endr",
    "    mov eax, {exited}",
    "4:",
    ".irp register, rdi, r15, r14, r13, r12, rbp, rbx",
    "    pop \\register",
    ".endr",
    "    ret",
    host_rsp = const host::RSP.0,
    exited = const EXITED,
    called_off = const CALLED_OFF,
    failed = const FAILED,
);
