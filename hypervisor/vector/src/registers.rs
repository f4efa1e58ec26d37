//! Keeping the guest's vector registers across a call.
//!
//! The image lies on the stack, so CPUs share nothing, and a panic may seal its last words in the
//! middle of another call. FXSAVE is not used: with AMD's FFXSR it leaves the XMM registers out.
//! The kernels have only integer instructions, which neither read nor change MXCSR.

use core::arch::naked_asm;

/// Bits of XCR0 (volume 1 of the SDM, 13.1).
pub(crate) const SSE_STATE: u32 = 1 << 1;
pub(crate) const AVX_STATE: u32 = 1 << 2;
/// The upper halves of ZMM0 to ZMM15, which a VEX instruction zeros.
pub(crate) const ZMM_STATE: u32 = 1 << 6;

/// XSAVE's image up to the end of that, where Intel has it. AMD's is shorter.
pub(crate) const IMAGE_BYTES: usize = 1664;
const HEADER_OFFSET: usize = 512;

type Work = unsafe extern "sysv64" fn(*mut ());

/// For work with legacy SSE instructions, which leave all but the low 128 bits alone.
///
/// # Safety
///
/// SSE must be on, and `work(data)` sound.
#[unsafe(naked)]
pub(crate) unsafe extern "sysv64" fn keeping_sse(data: *mut (), work: Work) {
    naked_asm!(
        "    push rbp",
        "    mov rbp, rsp",
        "    sub rsp, 16 * 16",
        "    and rsp, -16",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "    movdqa [rsp + 16 * \\n], xmm\\n",
        ".endr",
        "    call rsi",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
        "    movdqa xmm\\n, [rsp + 16 * \\n]",
        ".endr",
        "    leave",
        "    ret",
    )
}

/// For work with VEX instructions.
///
/// Unlike plain moves, XRSTOR also puts an unused half back in its initial state, which spares the
/// guest's SSE code a penalty. The mask leaves out all that the work cannot change, and so all that
/// XFD can turn off.
///
/// # Safety
///
/// AVX must be on, the image must fit [`IMAGE_BYTES`], and `work(data)` must be sound.
#[unsafe(naked)]
pub(crate) unsafe extern "sysv64" fn keeping_avx(data: *mut (), work: Work) {
    naked_asm!(
        "    push rbp",
        "    mov rbp, rsp",
        "    sub rsp, {bytes}",
        "    and rsp, -64",
        // XSAVE writes only its own bits of the header, and XRSTOR faults at any other.
        "    xor edx, edx",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "    mov [rsp + {header} + 8 * \\n], rdx",
        ".endr",
        "    mov eax, {mask}",
        "    xsave64 [rsp]",
        "    call rsi",
        "    xor edx, edx",
        "    mov eax, {mask}",
        "    xrstor64 [rsp]",
        "    leave",
        "    ret",
        bytes = const IMAGE_BYTES,
        header = const HEADER_OFFSET,
        mask = const SSE_STATE | AVX_STATE | ZMM_STATE,
    )
}

#[cfg(test)]
mod tests {
    extern crate std;

    use core::arch::asm;
    use std::is_x86_feature_detected;

    use super::*;

    type Keeper = unsafe extern "sysv64" fn(*mut (), Work);
    type Registers = [[u8; 64]; 16];

    #[unsafe(naked)]
    unsafe extern "sysv64" fn spoil_with_sse(_: *mut ()) {
        naked_asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "    pcmpeqd xmm\\n, xmm\\n",
            ".endr",
            "    ret",
        )
    }

    #[unsafe(naked)]
    unsafe extern "sysv64" fn spoil_with_avx(_: *mut ()) {
        naked_asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "    vpcmpeqd ymm\\n, ymm\\n, ymm\\n",
            ".endr",
            "    ret",
        )
    }

    #[unsafe(naked)]
    unsafe extern "sysv64" fn keeping_nothing(_: *mut (), _: Work) {
        naked_asm!("jmp rsi")
    }

    /// Whether a pattern in the whole width of this CPU's registers outlasts the call.
    fn is_kept(keeper: Keeper, work: Work) -> bool {
        let pattern: Registers =
            core::array::from_fn(|n| core::array::from_fn(|at| (n * 13 + at + 1) as u8));
        let mut found = pattern;
        macro_rules! around_the_call {
            ($load:literal, $store:literal) => {
                asm!(
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                    $load,
                    ".endr",
                    "call rax",
                    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                    $store,
                    ".endr",
                    in("rax") keeper,
                    in("rsi") work,
                    in("r12") &raw mut found,
                    clobber_abi("sysv64"),
                )
            };
        }
        assert!(is_x86_feature_detected!("avx2"), "these tests need AVX2");
        // SAFETY: the CPU has the instructions, and they stay within `found`.
        unsafe {
            match is_x86_feature_detected!("avx512f") {
                true => around_the_call!(
                    "vmovdqu64 zmm\\n, [r12 + 64 * \\n]",
                    "vmovdqu64 [r12 + 64 * \\n], zmm\\n"
                ),
                false => around_the_call!(
                    "vmovdqu ymm\\n, [r12 + 64 * \\n]",
                    "vmovdqu [r12 + 64 * \\n], ymm\\n"
                ),
            }
        }
        found == pattern
    }

    #[test]
    fn every_bit_outlasts_the_work() {
        assert!(is_kept(keeping_sse, spoil_with_sse));
        assert!(is_kept(keeping_avx, spoil_with_avx));
    }

    #[test]
    fn the_check_sees_a_loss_in_either_half() {
        assert!(!is_kept(keeping_nothing, spoil_with_sse));
        assert!(!is_kept(keeping_sse, spoil_with_avx));
    }
}
