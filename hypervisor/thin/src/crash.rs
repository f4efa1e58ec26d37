//! Stopping on a fault of our own.
//!
//! No command reaches the disk after a panic, and the disk is consistent between any two commands.
//! So a restart resumes as after a power cut.

use alloc::boxed::Box;
use alloc::format;
use alloc::vec;
use core::ops::{Deref, DerefMut};
use core::panic::PanicInfo;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use core::time::Duration;
use core::{hint, mem};

use lostwax_hal::Clock;
use lostwax_stream::Service;
use lostwax_udp::Udp;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::machine::clock::Tsc;
use crate::machine::{console, host};
use crate::{residence, runtime};

/// How long the image service gets to hear of it.
const PATIENCE: Duration = Duration::from_secs(60);

/// No CPU holds a lock for this long, unless it has stopped.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

/// Freed for the report, since the heap may be what has run out.
const SPARE_HEAP_BYTES: usize = 256 << 10;

static CRASHED: AtomicBool = AtomicBool::new(false);
static SERVICE: AtomicPtr<Service<Udp>> = AtomicPtr::new(ptr::null_mut());
static SPARE_HEAP: SpinMutex<Option<Box<[u8]>>> = SpinMutex::new(None);

/// The one connection to the image service, which a panic can take over.
pub struct Lifeline(NonNull<Service<Udp>>);

impl Lifeline {
    pub fn new(service: Service<Udp>) -> Self {
        *SPARE_HEAP.lock() = Some(vec![0; SPARE_HEAP_BYTES].into());
        let service = NonNull::from(Box::leak(Box::new(service)));
        SERVICE.store(service.as_ptr(), SeqCst);
        Self(service)
    }

    /// Wipes the keys and stops the NIC.
    pub fn close(self) {
        SERVICE.store(ptr::null_mut(), SeqCst);
        // SAFETY: it came from a box, and no other pointer to it is left.
        unsafe { Box::from_raw(self.0.as_ptr()) }.close().close();
    }
}

impl Deref for Lifeline {
    type Target = Service<Udp>;

    fn deref(&self) -> &Service<Udp> {
        // SAFETY: the other pointer is only used once this one's user has stopped for good.
        unsafe { self.0.as_ref() }
    }
}

impl DerefMut for Lifeline {
    fn deref_mut(&mut self) -> &mut Service<Udp> {
        // SAFETY: as above.
        unsafe { self.0.as_mut() }
    }
}

/// Stops this CPU if another has panicked.
pub fn heed() {
    if CRASHED.load(SeqCst) {
        host::halt();
    }
}

/// Waits for a lock that a panic may keep for ever.
pub fn lock<T>(mutex: &SpinMutex<T>) -> SpinMutexGuard<'_, T> {
    loop {
        heed();
        match mutex.try_lock() {
            Some(guard) => return guard,
            None => hint::spin_loop(),
        }
    }
}

/// Keeps every other CPU from it for good. This one may hold the lock already.
pub fn seize<T>(mutex: &SpinMutex<T>) {
    let deadline = Tsc.now() + LONGEST_HOLD;
    while mutex.try_lock().map(mem::forget).is_none() && Tsc.now() < deadline {
        hint::spin_loop();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let cause = format_args!("internal error, please report it: {info}");
    console::last_words(cause);
    if !CRASHED.swap(true, SeqCst) {
        runtime::seize();
        residence::seize();
        drop(SPARE_HEAP.lock().take());
        // SAFETY: every other user needs one of those locks, or was this CPU and never goes on.
        if let Some(service) = unsafe { SERVICE.load(SeqCst).as_mut() } {
            service.last_words(&Tsc, format!("{cause}"), PATIENCE);
        }
    }
    host::halt()
}
