//! The few instructions between the host and its guest.

use core::arch::naked_asm;

use super::vmcb::Vmcb;

/// Runs the guest with these registers, and stores them back. The VMCB carries RAX and RSP.
///
/// # Safety
///
/// SVM must be on, and the VMCB valid and at its physical address.
#[unsafe(naked)]
pub unsafe extern "sysv64" fn vmrun(gprs: &mut [u64; 16], vmcb: *mut Vmcb) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15, rdi",
        "    push \\register",
        ".endr",
        "mov rax, rsi",
        "mov rcx, [rdi + 1*8]",
        "mov rdx, [rdi + 2*8]",
        "mov rbx, [rdi + 3*8]",
        "mov rbp, [rdi + 5*8]",
        "mov rsi, [rdi + 6*8]",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "    mov r\\n, [rdi + \\n*8]",
        ".endr",
        "mov rdi, [rdi + 7*8]",
        "vmrun rax",
        "pop rax",
        "mov [rax + 1*8], rcx",
        "mov [rax + 2*8], rdx",
        "mov [rax + 3*8], rbx",
        "mov [rax + 5*8], rbp",
        "mov [rax + 6*8], rsi",
        "mov [rax + 7*8], rdi",
        ".irp n, 8, 9, 10, 11, 12, 13, 14, 15",
        "    mov [rax + \\n*8], r\\n",
        ".endr",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "    pop \\register",
        ".endr",
        "ret",
    )
}
