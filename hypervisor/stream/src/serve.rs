//! Carrying out a guest command ourselves, a chunk at a time.
//!
//! This is for commands that touch the tables or the map partition, where the disk does not hold
//! what the guest must see. They are few, so one at a time is enough.

use alloc::vec;
use alloc::vec::Vec;

use lostwax_hal::{DiskOp, NotGuestMemory, Payload, Span, Ticket, Verdict};
use lostwax_wire::ChunkIndex;

use crate::layout::{CHUNK, Layout};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write {
        durable: bool,
    },
    /// Only the part on the tables is ours to do. The disk then gets the command for the rest.
    Clear {
        durable: bool,
    },
}

impl Direction {
    pub fn is_durable(self) -> bool {
        matches!(
            self,
            Self::Write { durable: true } | Self::Clear { durable: true }
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// The next piece has not been begun.
    Between,
    Queued(DiskOp),
    /// Only an operation that was started for this command may complete it.
    Running(DiskOp),
    Done(DiskOp),
}

pub(crate) struct Serving {
    pub ticket: Ticket,
    direction: Direction,
    span: Span,
    tables_lodged: bool,
    moved: u64,
    step: Step,
    piece: Vec<u8>,
}

impl Serving {
    pub fn new(ticket: Ticket, direction: Direction, span: Span, tables_lodged: bool) -> Self {
        Self {
            ticket,
            direction,
            span,
            tables_lodged,
            moved: 0,
            step: Step::Between,
            piece: vec![],
        }
    }

    /// The guest's side: moves a piece to or from its buffers.
    pub fn advance(
        &mut self,
        layout: &Layout,
        payload: &dyn Payload,
    ) -> Result<Verdict, NotGuestMemory> {
        match self.step {
            Step::Queued(_) | Step::Running(_) => return Ok(Verdict::Hold),
            Step::Done(DiskOp::Flush) => return Ok(self.verdict()),
            Step::Done(_) => self.finish_piece(payload)?,
            Step::Between => {}
        }
        if let Direction::Clear { .. } = self.direction {
            let rest = Span::new(self.span.offset + self.moved, self.span.length - self.moved);
            self.moved = layout.first_in_tables(rest).unwrap_or(rest.end()) - self.span.offset;
        }
        if self.moved < self.span.length {
            self.begin_piece(layout, payload)?;
        } else if self.direction.is_durable() {
            self.step = Step::Queued(DiskOp::Flush);
        } else {
            return Ok(self.verdict());
        }
        Ok(Verdict::Hold)
    }

    /// The disk's side: the next operation, with its data put in `buffer`.
    pub fn next(&mut self, buffer: &mut [u8]) -> Option<DiskOp> {
        let (Step::Queued(op) | Step::Running(op)) = self.step else {
            return None;
        };
        if let DiskOp::Write(_) = op {
            buffer[..self.piece.len()].copy_from_slice(&self.piece);
        }
        self.step = Step::Running(op);
        Some(op)
    }

    pub fn done(&mut self, buffer: &[u8]) {
        if let Step::Running(op) = self.step {
            if let DiskOp::Read(span) = op {
                self.piece.copy_from_slice(&buffer[..span.length as usize]);
            }
            self.step = Step::Done(op);
        }
    }

    /// Starts again, since the pieces so far may have been lost.
    pub fn flush_failed(&mut self) {
        (self.moved, self.step) = (0, Step::Between);
    }

    fn verdict(&self) -> Verdict {
        match self.direction {
            Direction::Clear { .. } => Verdict::Pass,
            Direction::Read | Direction::Write { .. } => Verdict::Served,
        }
    }

    fn begin_piece(
        &mut self,
        layout: &Layout,
        payload: &dyn Payload,
    ) -> Result<(), NotGuestMemory> {
        let start = self.span.offset + self.moved;
        let chunk = ChunkIndex::containing(start);
        let length = (chunk.offset() + CHUNK).min(self.span.end()) - start;
        let base = match self.tables_lodged {
            true => layout.lodging(chunk),
            false => layout.home(chunk),
        };
        let place = Span::new(base.offset + start % CHUNK, length);
        self.piece = vec![0; length as usize];
        self.step = match self.direction {
            Direction::Read if layout.touches_map(Span::new(start, length)) => {
                Step::Done(DiskOp::Read(place))
            }
            Direction::Read => Step::Queued(DiskOp::Read(place)),
            Direction::Write { .. } => {
                payload.read(self.moved, &mut self.piece)?;
                Step::Queued(DiskOp::Write(place))
            }
            // A `Zero` that is cut short may leave anything, and these sectors are the guest's.
            Direction::Clear { .. } => Step::Queued(DiskOp::Write(place)),
        };
        Ok(())
    }

    fn finish_piece(&mut self, payload: &dyn Payload) -> Result<(), NotGuestMemory> {
        if self.direction == Direction::Read {
            payload.write(self.moved, &self.piece)?;
        }
        self.moved += self.piece.len() as u64;
        self.step = Step::Between;
        Ok(())
    }
}
