//! A node and its image service, on a clock that moves only when it is read.

mod console;
mod disk;
mod guest;
mod machine;

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Duration;

use lostwax_hal::{Access, Clock, Span};
pub use lostwax_sim::medium::Survivors;
pub use lostwax_simulator::{Act, CHUNK, DEPLOYMENT, SECTOR, SMALL, View, chunks, overlap};

pub use console::said;
pub use machine::Machine;

pub const SECOND: Duration = Duration::from_secs(1);

/// An image of 600 chunks, all of them data.
pub static DENSE: LazyLock<View> = LazyLock::new(|| View::new(600, &Vec::from_iter(0..600)));

pub struct FakeClock {
    now: Cell<Duration>,
    /// How long each reading takes.
    pub tick: Duration,
}

impl Default for FakeClock {
    fn default() -> Self {
        let (now, tick) = (Cell::default(), SECOND / 1000);
        Self { now, tick }
    }
}

impl FakeClock {
    pub fn advance(&self, by: Duration) {
        self.now.update(|now| now + by);
        assert!(self.peek() < 600 * SECOND, "the wait never ended");
    }

    pub fn peek(&self) -> Duration {
        self.now.get()
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Duration {
        self.advance(self.tick);
        self.peek()
    }
}

/// `count` sectors, from `first` sectors into `chunk`.
pub fn sectors(chunk: u64, first: u64, count: u64) -> Span {
    Span::new(chunk * CHUNK + first * SECTOR, count * SECTOR)
}

pub fn clear(span: Span) -> Access {
    let durable = false;
    Access::Clear { span, durable }
}

pub fn write(span: Span) -> Access {
    let durable = false;
    Access::Write { span, durable }
}

pub fn write_fua(span: Span) -> Access {
    let durable = true;
    Access::Write { span, durable }
}
