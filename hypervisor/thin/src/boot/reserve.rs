//! Memory that the OS will leave alone.

use core::ops::Range;
use core::ptr::NonNull;

use lostwax_hal::PAGE_BYTES;
use uefi::boot::{self, AllocateType, MemoryAttribute, MemoryType};
use uefi::proto::security::MemoryProtection;

use super::error::{BootError, Doing};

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

/// Firmware that has no such protocol does not protect reserved memory either.
pub fn make_executable(memory: Range<u64>) {
    let protection = boot::get_handle_for_protocol::<MemoryProtection>()
        .and_then(boot::open_protocol_exclusive::<MemoryProtection>);
    if let Ok(protection) = protection {
        let _ = protection.clear_memory_attributes(memory, MemoryAttribute::EXECUTE_PROTECT);
    }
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
