//! A node and its image service, on a clock that moves only when it is read.

mod console;
mod disk;
mod guest;
mod machine;
mod medium;
mod server;
mod view;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::{Access, Clock, DiskOp, Span};
use lostwax_wire::{CHUNK_BYTES, Milestone};

pub use console::said;
pub use disk::Survivors;
pub use machine::Machine;
pub use server::DEPLOYMENT;
pub use view::{SMALL, View};

pub const SECTOR: u64 = 512;
pub const CHUNK: u64 = CHUNK_BYTES as u64;
pub const SECOND: Duration = Duration::from_secs(1);

/// What the engine did to the disk and to the deployment's record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Act {
    Disk(DiskOp),
    Record(Milestone),
}

pub type Trace = Rc<RefCell<Vec<Act>>>;

#[derive(Default)]
pub struct FakeClock(Cell<Duration>);

impl Clock for FakeClock {
    fn now(&self) -> Duration {
        self.0.update(|now| now + Duration::from_millis(1));
        assert!(self.0.get() < 300 * SECOND, "the wait never ended");
        self.0.get()
    }
}

pub fn chunks(first: u64, count: u64) -> Span {
    Span::new(first * CHUNK, count * CHUNK)
}

/// `count` sectors, from `first` sectors into `chunk`.
pub fn sectors(chunk: u64, first: u64, count: u64) -> Span {
    Span::new(chunk * CHUNK + first * SECTOR, count * SECTOR)
}

pub fn overlap(a: Span, b: Span) -> bool {
    a.offset < b.end() && b.offset < a.end()
}

pub fn write(span: Span) -> Access {
    let durable = false;
    Access::Write { span, durable }
}

pub fn write_fua(span: Span) -> Access {
    let durable = true;
    Access::Write { span, durable }
}
