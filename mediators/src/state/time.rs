//! Short waits, and counters that must keep step with the instance's clock.

use core::time::Duration;

use lostwax_hal::Clock;
use serde::{Deserialize, Serialize};

/// Says whether it came true in time. It is asked once more after the limit, in case we were held up.
pub(crate) fn within(clock: &impl Clock, limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = clock.now().saturating_add(limit);
    while clock.now() < deadline {
        if done() {
            return true;
        }
        core::hint::spin_loop();
    }
    done()
}

pub(crate) fn pause(clock: &impl Clock, length: Duration) {
    within(clock, length, || false);
}

/// What a counter held, and when.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Reading {
    pub count: u64,
    nanoseconds: u64,
}

impl Reading {
    /// The quickest of a few, since an OS distrusts its TSC once a counter has slipped against it.
    pub fn take(clock: &impl Clock, read: impl Fn() -> u64) -> Self {
        let attempt = || {
            let (before, count) = (clock.now(), read());
            let took = clock.now().saturating_sub(before);
            let nanoseconds = (before + took / 2).as_nanos() as u64;
            (took, Self { count, nanoseconds })
        };
        let quicker = |a: (Duration, Self), b: (Duration, Self)| if b.0 < a.0 { b } else { a };
        (0..3).map(|_| attempt()).fold(attempt(), quicker).1
    }

    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.nanoseconds)
    }

    /// What the counter holds at a time. It does not run backwards.
    pub fn at(&self, time: Duration, femtoseconds_a_tick: u32) -> u64 {
        let elapsed = time.saturating_sub(self.time()).as_nanos() * 1_000_000;
        let ticks = elapsed / u128::from(femtoseconds_a_tick.max(1));
        self.count.wrapping_add(ticks as u64)
    }
}
