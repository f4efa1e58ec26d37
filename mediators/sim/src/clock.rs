//! Time that the test controls.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::Clock;

/// Each reading takes this long, so that code which spins on the clock comes to an end.
const TICK: Duration = Duration::from_micros(100);

#[derive(Clone, Default)]
pub struct FakeClock(Rc<Cell<Duration>>);

impl FakeClock {
    pub fn advance(&self, by: Duration) {
        self.0.set(self.0.get() + by);
    }

    /// The time, for a device, whose readings cost nothing.
    pub fn peek(&self) -> Duration {
        self.0.get()
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Duration {
        self.advance(TICK);
        self.peek()
    }
}
