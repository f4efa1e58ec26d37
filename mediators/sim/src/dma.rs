//! A device's way into `DmaBuffer`s, and the only unsafe code of these tests.
//!
//! A buffer's address is its pointer. Buffers are the only page-aligned allocations, so the
//! allocator can list them, and a stray or stale address is refused instead of followed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::{ptr, slice};

use lostwax_hal::PAGE_BYTES;

/// A buffer's start and end.
type Bounds = (u64, u64);

const UNUSED: Bounds = (0, 0);

thread_local! {
    static LIVE: RefCell<[Bounds; 16]> = const { RefCell::new([UNUSED; 16]) };
}

/// Lends `length` bytes at `address`, if they lie within one of this thread's buffers.
pub fn access<T>(address: u64, length: usize, with: impl FnOnce(&mut [u8]) -> T) -> Option<T> {
    let last = address.checked_add(length as u64)?;
    let holds = |&(start, end): &Bounds| (start..end).contains(&address) && last <= end;
    LIVE.with_borrow(|live| live.iter().any(holds)).then(|| {
        let start = ptr::with_exposed_provenance_mut(address as usize);
        // SAFETY: the bytes are in a live, zero-initialized buffer that exposed its address. Devices
        // run on its thread, and never while its owner holds a slice of it.
        with(unsafe { slice::from_raw_parts_mut(start, length) })
    })
}

struct Listing;

#[global_allocator]
static ALLOCATOR: Listing = Listing;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Listing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the ones that `System` needs.
        let start = unsafe { System.alloc(layout) };
        if layout.align() == PAGE_BYTES && !start.is_null() {
            relist(UNUSED, bounds(start, layout));
        }
        start
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if layout.align() == PAGE_BYTES {
            relist(bounds(start, layout), UNUSED);
        }
        // SAFETY: as above.
        unsafe { System.dealloc(start, layout) }
    }
}

fn bounds(start: *mut u8, layout: Layout) -> Bounds {
    (start.addr() as u64, (start.addr() + layout.size()) as u64)
}

fn relist(old: Bounds, new: Bounds) {
    LIVE.with_borrow_mut(|live| {
        if let Some(entry) = live.iter_mut().find(|entry| **entry == old) {
            *entry = new;
        }
    });
}
