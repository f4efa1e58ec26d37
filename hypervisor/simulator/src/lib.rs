//! The world around an engine under test: a disk view, an image service that serves it, and a model
//! of what the guest may find on its disk.
//!
//! The engine's own tests use it, and so does the seeded simulator in `tests/schedules`.

mod cable;
mod model;
mod rack;
mod server;
mod view;

use std::cell::RefCell;
use std::rc::Rc;

use lostwax_hal::{DiskOp, Span};
use lostwax_wire::{CHUNK_BYTES, Milestone};

pub use cable::Cable;
pub use model::{Model, WriteId, WrongData};
pub use rack::{Forger, Port, Rack};
pub use server::{DEPLOYMENT, Server, credentials};
pub use view::{SMALL, SMALL_4KN, View};

/// The smallest sector.
pub const SECTOR: u64 = 512;
pub const CHUNK: u64 = CHUNK_BYTES as u64;

/// What the engine did to the disk and to the deployment's record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Act {
    Disk(DiskOp),
    Record(Milestone),
}

pub type Trace = Rc<RefCell<Vec<Act>>>;

pub fn chunks(first: u64, count: u64) -> Span {
    Span::new(first * CHUNK, count * CHUNK)
}

pub fn overlap(a: Span, b: Span) -> bool {
    a.offset < b.end() && b.offset < a.end()
}
