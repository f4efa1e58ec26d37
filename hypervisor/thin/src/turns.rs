//! Sharing one piece of work among CPUs that each lend a moment to it.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use lostwax_hal::Clock;
use lostwax_x86::ipi::ApicId;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::crash;
use crate::machine::clock::Tsc;

/// An idle CPU that polled this recently is still at it, and needs no help.
const SHIFT: Duration = Duration::from_millis(2);

/// A lock at which those who only offer their time step aside for those who must have it.
pub struct Turns<T> {
    work: SpinMutex<T>,
    /// CPUs whose guest is stopped until they get the lock.
    waiters: AtomicU32,
}

impl<T> Turns<T> {
    pub const fn new(work: T) -> Self {
        Self {
            work: SpinMutex::new(work),
            waiters: AtomicU32::new(0),
        }
    }

    pub fn demand(&self) -> SpinMutexGuard<'_, T> {
        self.waiters.fetch_add(1, Relaxed);
        let guard = crash::lock(&self.work);
        self.waiters.fetch_sub(1, Relaxed);
        guard
    }

    pub fn offer(&self) -> Option<SpinMutexGuard<'_, T>> {
        (!self.is_demanded())
            .then(|| self.work.try_lock())
            .flatten()
    }

    pub fn is_demanded(&self) -> bool {
        self.waiters.load(Relaxed) > 0
    }

    /// Keeps every other CPU from it for good. This one may hold the lock already.
    pub fn seize(&self) {
        self.waiters.fetch_add(1, Relaxed);
        crash::seize(&self.work);
    }
}

/// Which idle CPU is at work, so that the others can sleep.
#[derive(Default)]
pub struct Shift(Option<(ApicId, Duration)>);

impl Shift {
    pub fn relieves(&self, cpu: ApicId) -> bool {
        self.0
            .is_some_and(|(other, at)| other != cpu && Tsc.now() < at + SHIFT)
    }

    pub fn worked(&mut self, cpu: ApicId, goes_on: bool) {
        self.0 = goes_on.then(|| (cpu, Tsc.now()));
    }
}
