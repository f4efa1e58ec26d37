//! A device's way into `DmaBuffer`s, and the only unsafe code of these tests.
//!
//! A buffer's address is its pointer. Buffers are the only page-aligned allocations, so the
//! allocator can list them, and a stray or stale address is refused instead of followed. It puts
//! them below 4 GiB, as the hypervisor does, since some devices have only 32 address bits.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::RefCell;
use std::{ptr, slice};

use lostwax_hal::PAGE_BYTES;

/// A buffer's start and end.
type Bounds = (u64, u64);

const UNUSED: Bounds = (0, 0);

thread_local! {
    static LIVE: RefCell<[Bounds; 32]> = const { RefCell::new([UNUSED; 32]) };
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

// SAFETY: a buffer is a fresh mapping of its size, which is page-aligned and zeroed. Every other
// request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Listing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        match layout.align() {
            PAGE_BYTES => map(layout),
            // SAFETY: the caller's promises are the ones that `System` needs.
            _ => unsafe { System.alloc(layout) },
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        match layout.align() {
            PAGE_BYTES => map(layout),
            // SAFETY: as above.
            _ => unsafe { System.alloc_zeroed(layout) },
        }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if layout.align() == PAGE_BYTES {
            relist(bounds(start, layout), UNUSED);
            // SAFETY: `map` made this mapping, and its owner is done with it.
            unsafe { libc::munmap(start.cast(), layout.size()) };
        } else {
            // SAFETY: as above.
            unsafe { System.dealloc(start, layout) }
        }
    }
}

fn map(layout: Layout) -> *mut u8 {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
    // SAFETY: a new anonymous mapping, at a place of the kernel's choice, disturbs nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), layout.size(), access, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return ptr::null_mut();
    }
    relist(UNUSED, bounds(start.cast(), layout));
    start.cast()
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
