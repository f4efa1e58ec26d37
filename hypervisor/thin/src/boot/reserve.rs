//! Memory that the OS will leave alone.

use core::ops::Range;
use core::ptr::NonNull;

use lostwax_hal::PAGE_BYTES;
use lostwax_x86::paging;
use uefi::boot::{self, AllocateType, MemoryAttribute, MemoryType};
use uefi::proto::security::MemoryProtection;
use x86_64::VirtAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::tlb;
use x86_64::registers::control::{Cr0, Cr0Flags, Cr3, Cr4, Cr4Flags};

use super::error::{BootError, Doing};
use crate::machine::memory::Ram;

/// Real-mode code must be able to name all of our memory, and so must 32-bit DMA.
pub const BELOW_4_GIB: u64 = 0xFFFF_FFFF;

/// Where the hypervisor lies if it can, on every machine and in every release. Firmware allocates
/// from the top, and kernels are loaded at the bottom.
pub const HOME: u64 = 256 << 20;

pub fn reserve(bytes: usize, highest: u64) -> Result<Range<u64>, BootError> {
    allocate(AllocateType::MaxAddress(highest), bytes)
}

pub fn reserve_at(start: u64, bytes: usize) -> Result<Range<u64>, BootError> {
    allocate(AllocateType::Address(start), bytes)
}

fn allocate(place: AllocateType, bytes: usize) -> Result<Range<u64>, BootError> {
    let pages = bytes.div_ceil(PAGE_BYTES);
    let start = boot::allocate_pages(place, MemoryType::RESERVED, pages);
    let start = start.doing("reserve memory")?.as_ptr().expose_provenance() as u64;
    Ok(start..start + (pages * PAGE_BYTES) as u64)
}

/// Some firmware protects reserved memory, and has no protocol with which to undo that.
pub fn make_executable(memory: Range<u64>) {
    let protection = boot::get_handle_for_protocol::<MemoryProtection>()
        .and_then(boot::open_protocol_exclusive::<MemoryProtection>);
    let attribute = MemoryAttribute::EXECUTE_PROTECT;
    let cleared = protection.and_then(|it| it.clear_memory_attributes(memory.clone(), attribute));
    // A machine with five levels is refused later.
    if cleared.is_ok() || Cr4::read().contains(Cr4Flags::L5_PAGING) {
        return;
    }
    let (cr0, root) = (Cr0::read(), Cr3::read_raw().0.start_address().as_u64());
    // SAFETY: the firmware's tables, which it may keep read-only, only lose a restriction.
    without_interrupts(|| unsafe {
        Cr0::write(cr0 - Cr0Flags::WRITE_PROTECT);
        for page in memory.step_by(PAGE_BYTES) {
            paging::allow_executing(&Ram, root, page);
            tlb::flush(VirtAddr::new(page));
        }
        Cr0::write(cr0);
    });
}

/// Wipes reserved memory and gives it back.
///
/// # Safety
///
/// Nothing may use it any more, no device either.
pub unsafe fn free(memory: Range<u64>) {
    let bytes = (memory.end - memory.start) as usize;
    if let Some(start) = NonNull::new(memory.start as *mut u8) {
        // SAFETY: as the caller promises. Memory that the firmware keeps is merely lost.
        unsafe {
            start.write_bytes(0, bytes);
            let _ = boot::free_pages(start, bytes / PAGE_BYTES);
        }
    }
}
