//! Time, from the time-stamp counter.

use core::arch::x86_64::_rdtsc;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use lostwax_hal::Clock;

const CALIBRATION: Duration = Duration::from_millis(5);

/// A longer gap between two readings counts as this long.
const MAX_STEP: Duration = Duration::from_secs(10);

static TICKS_PER_MICROSECOND: AtomicU64 = AtomicU64::new(1);
static LAST_READING: AtomicU64 = AtomicU64::new(0);
static ELAPSED: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy)]
pub struct Tsc;

impl Tsc {
    /// A wait can only overrun, so the shortest of a few is the best.
    pub fn calibrate(wait: impl Fn(Duration)) {
        let sample = |_| {
            let start = ticks();
            wait(CALIBRATION);
            (ticks() - start) / CALIBRATION.as_micros() as u64
        };
        let rate = (0..4).map(sample).min().unwrap_or(1);
        TICKS_PER_MICROSECOND.store(rate.max(1), Relaxed);
    }

    pub fn wait(time: Duration) {
        let until = Self.now() + time;
        while Self.now() < until {
            core::hint::spin_loop();
        }
    }
}

impl Clock for Tsc {
    /// The guest may set the counter to anything, so only its steps forwards are added up.
    fn now(&self) -> Duration {
        let (reading, rate) = (ticks(), TICKS_PER_MICROSECOND.load(Relaxed));
        let step = reading.saturating_sub(LAST_READING.swap(reading, Relaxed));
        let step = step.min(MAX_STEP.as_micros() as u64 * rate);
        Duration::from_micros((ELAPSED.fetch_add(step, Relaxed) + step) / rate)
    }
}

pub fn ticks() -> u64 {
    // SAFETY: RDTSC has no effects, and every x86-64 CPU has it.
    unsafe { _rdtsc() }
}
