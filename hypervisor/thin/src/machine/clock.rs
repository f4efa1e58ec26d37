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

    pub fn ticks_in(time: Duration) -> u64 {
        time.as_micros() as u64 * TICKS_PER_MICROSECOND.load(Relaxed)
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

/// The ACPI timer's rate, and the bits that every one has.
const ACPI_HERTZ: u64 = 3_579_545;
const ACPI_MASK: u32 = (1 << 24) - 1;
const FINE_CALIBRATION: Duration = Duration::from_millis(50);

static HERTZ: AtomicU64 = AtomicU64::new(1);
/// What the guest's counter reads more than this machine's.
static GUEST_OFFSET: AtomicU64 = AtomicU64::new(0);
/// This machine's counter when the instance came, and the instance's time then, in nanoseconds.
static ARRIVAL: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

impl InstanceClock {
    /// An OS distrusts its counter if a pause moves that and the chipset's timers by other amounts.
    /// So this is measured against one of those, each reading between two of the counter.
    pub fn calibrate(acpi_timer: Option<impl Fn() -> u32>) {
        let rough = TICKS_PER_MICROSECOND.load(Relaxed) * 1_000_000;
        let fine = acpi_timer.and_then(|timer| {
            let attempt = |_| {
                let (before, count) = (ticks(), timer());
                let took = ticks().saturating_sub(before);
                (took, before + took / 2, count)
            };
            let (_, start, first) = (0..16).map(attempt).min()?;
            Tsc::wait(FINE_CALIBRATION);
            let (_, end, last) = (0..16).map(attempt).min()?;
            let counted = u64::from(last.wrapping_sub(first) & ACPI_MASK);
            (end.saturating_sub(start) * ACPI_HERTZ).checked_div(counted)
        });
        HERTZ.store(fine.unwrap_or(rough).max(1), Relaxed);
    }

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
        let (now, hertz) = (ticks(), u128::from(HERTZ.load(Relaxed)));
        let counter = counter.wrapping_add((elapsed.as_micros() * hertz / 1_000_000) as u64);
        GUEST_OFFSET.store(counter.wrapping_sub(now), Relaxed);
        ARRIVAL[0].store(now, Relaxed);
        ARRIVAL[1].store(time.saturating_add(elapsed).as_nanos() as u64, Relaxed);
    }
}

impl Clock for InstanceClock {
    fn now(&self) -> Duration {
        let [since, then] = ARRIVAL.each_ref().map(|word| word.load(Relaxed));
        let hertz = u128::from(HERTZ.load(Relaxed));
        let nanoseconds = u128::from(ticks().saturating_sub(since)) * 1_000_000_000 / hertz;
        Duration::from_nanos(then) + Duration::from_nanos(nanoseconds as u64)
    }
}
