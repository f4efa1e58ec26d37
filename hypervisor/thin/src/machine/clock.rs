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

/// The instance's time, which goes on from one machine to the next.
#[derive(Clone, Copy)]
pub struct InstanceClock;

/// What the guest's counter reads more than this machine's.
static GUEST_OFFSET: AtomicU64 = AtomicU64::new(0);
/// This machine's counter when the instance came, and the instance's time then, in nanoseconds.
static ARRIVAL: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

impl InstanceClock {
    pub fn offset() -> u64 {
        GUEST_OFFSET.load(Relaxed)
    }

    pub fn ticks() -> u64 {
        ticks().wrapping_add(Self::offset())
    }

    pub fn reading() -> (u64, Duration) {
        (Self::ticks(), Self.now())
    }

    /// Goes on from a [`reading`](Self::reading) of that long ago, before any guest runs here.
    pub fn resume((counter, time): (u64, Duration), elapsed: Duration) {
        let (now, rate) = (ticks(), TICKS_PER_MICROSECOND.load(Relaxed));
        let counter = counter.wrapping_add((elapsed.as_micros() as u64).wrapping_mul(rate));
        GUEST_OFFSET.store(counter.wrapping_sub(now), Relaxed);
        ARRIVAL[0].store(now, Relaxed);
        ARRIVAL[1].store(time.saturating_add(elapsed).as_nanos() as u64, Relaxed);
    }
}

impl Clock for InstanceClock {
    fn now(&self) -> Duration {
        let [since, then] = ARRIVAL.each_ref().map(|word| word.load(Relaxed));
        let rate = u128::from(TICKS_PER_MICROSECOND.load(Relaxed));
        let nanoseconds = u128::from(ticks().saturating_sub(since)) * 1000 / rate;
        Duration::from_nanos(then) + Duration::from_nanos(nanoseconds as u64)
    }
}
