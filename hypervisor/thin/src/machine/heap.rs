//! The resident copy's heap. The firmware's copy has none, and allocates nothing.

use core::ops::Range;

use spin::mutex::SpinMutex;
use talc::TalcLock;
use talc::source::Manual;

#[global_allocator]
static HEAP: TalcLock<SpinMutex<()>, Manual> = TalcLock::new(Manual);

/// # Safety
///
/// The memory must be mapped at its physical address, and be the heap's alone from now on.
pub unsafe fn add(memory: Range<u64>) {
    let bytes = (memory.end - memory.start) as usize;
    // SAFETY: as the caller promises.
    let claimed = unsafe { HEAP.lock().claim(memory.start as *mut u8, bytes) };
    assert!(claimed.is_some(), "the heap refused {bytes} bytes");
}
