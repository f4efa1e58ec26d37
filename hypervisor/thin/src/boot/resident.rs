//! Making the resident copy, and calling it.

use core::arch::naked_asm;
use core::mem::offset_of;
use core::ops::Range;
use core::slice;

use lostwax_hal::PAGE_BYTES;
use lostwax_x86::pe;
use uefi::boot;
use uefi::proto::loaded_image::LoadedImage;

use super::error::{BootError, Doing};
use super::reserve::{self, BELOW_4_GIB, HOME};
use super::{Outcome, prepare};
use crate::guard::dma;
use crate::machine::{heap, host};

/// For the NIC's rings, the disk's buffer and chunks in flight. What grows with the machine or the
/// image is reserved later.
const HEAP_BYTES: usize = 10 << 20;

/// The most that the resident copy takes of the firmware's stack.
const USED_STACK_BYTES: u64 = 64 << 10;

/// The place where the firmware's copy goes on, natively or as a guest.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Continuation {
    pub rsp: u64,
    pub rip: u64,
}

/// What the two copies share. It lies on the firmware's stack.
#[repr(C)]
pub struct Handover {
    pub continuation: Continuation,
    /// The resident image, and then its heap.
    pub memory: Range<u64>,
    heap_start: u64,
    pub outcome: Outcome,
}

/// Must be the first thing to run: the copy starts with this image's variables as they are now.
pub fn launch() -> Result<Outcome, BootError> {
    let (base, bytes) = boot::open_protocol_exclusive::<LoadedImage>(boot::image_handle())
        .doing("describe this image")?
        .info();
    let image_bytes = (bytes as usize).next_multiple_of(PAGE_BYTES);
    let memory = reserve::reserve_at(HOME, image_bytes + HEAP_BYTES)
        .or_else(|_| reserve::reserve(image_bytes + HEAP_BYTES, BELOW_4_GIB))?;
    let heap_start = memory.start + image_bytes as u64;
    reserve::make_executable(memory.start..heap_start);

    let copy = memory.start as *mut u8;
    // SAFETY: the firmware has told us where the image is, and the reserved memory is ours.
    let copy = unsafe {
        copy.copy_from_nonoverlapping(base.cast(), bytes as usize);
        slice::from_raw_parts_mut(copy, bytes as usize)
    };
    let delta = memory.start.wrapping_sub(base as u64);
    pe::relocate(copy, delta).ok_or(BootError::Unsupported(
        "lostwax.efi is damaged; install it again",
    ))?;

    let mut handover = Handover {
        continuation: Continuation::default(),
        memory: memory.clone(),
        heap_start,
        outcome: Outcome::HandBack,
    };
    // SAFETY: this is the address of the same function in a faithful copy.
    unsafe {
        call(
            &mut handover,
            (enter as *const () as u64).wrapping_add(delta),
        )
    };
    // SAFETY: the firmware gives an application 128 KiB of stack (UEFI 2.10, 2.3.4).
    unsafe { host::wipe_stack(handover.continuation.rsp - USED_STACK_BYTES) };
    if !matches!(handover.outcome, Outcome::Guest(_)) {
        // SAFETY: the copy has returned, and has stopped the NIC.
        unsafe { reserve::free(memory) };
    }
    Ok(handover.outcome)
}

/// The resident copy's entry point.
extern "sysv64" fn enter(handover: &mut Handover) {
    // SAFETY: this memory was reserved for the heap.
    unsafe { heap::add(handover.heap_start..handover.memory.end) };
    dma::WARDEN.appoint();
    prepare::run(handover);
}

/// Calls `entry`, which may either return, or start a guest at the continuation.
#[unsafe(naked)]
unsafe extern "sysv64" fn call(handover: &mut Handover, entry: u64) {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15",
        "    push \\register",
        ".endr",
        "    pushfq",
        "    lea rax, [rip + 2f]",
        "    mov [rdi + {rip}], rax",
        "    mov [rdi + {rsp}], rsp",
        "    call rsi",
        "2:  popfq",
        ".irp register, r15, r14, r13, r12, rbp, rbx",
        "    pop \\register",
        ".endr",
        "    ret",
        rip = const offset_of!(Handover, continuation.rip),
        rsp = const offset_of!(Handover, continuation.rsp),
    )
}
