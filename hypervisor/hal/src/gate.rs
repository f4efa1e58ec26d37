//! How a mediator asks an engine whether a guest's command may reach the disk.

use crate::{DmaLog, NotGuestMemory, Span};

/// Names a guest command from its first [`Gate::admit`] to its verdict or cancellation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ticket(pub u32);

/// What a guest command does to the medium.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read(Span),
    Write {
        span: Span,
        /// Its completion promises durability: it is FUA, or the write cache is off.
        durable: bool,
    },
    /// One range of a Write Zeroes, TRIM or deallocate. It has no payload, and is never
    /// [`Verdict::Served`]. A command's ranges are asked about in turn, under its one ticket, and
    /// the command goes to the disk once all have passed.
    Clear {
        span: Span,
        durable: bool,
    },
    /// Any command whose completion promises that earlier writes are durable.
    Flush,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    /// Ask again later.
    Hold,
    /// Give the command to the disk as it is.
    Pass,
    /// The engine did the work. Complete the command without moving data.
    Served,
    /// Complete the command with an I/O error.
    Fail,
}

/// A guest command's data buffers, by offset into the transfer.
pub trait Payload {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory>;

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory>;
}

/// Decides the fate of guest commands. A completion cannot be held back, so all ordering is here.
pub trait Gate {
    /// Called with the same ticket and access until the verdict is not [`Verdict::Hold`], and the
    /// mediator must act on that verdict before the engine next runs.
    ///
    /// The payload is only touched during this call, so never after a cancellation.
    fn admit(&mut self, ticket: Ticket, access: Access, payload: &dyn Payload) -> Verdict;

    /// The guest has withdrawn a held command, by a reset.
    fn cancel(&mut self, ticket: Ticket);

    /// If there is one, it is told of all buffers that a command may fill, as the command reaches
    /// the controller. That holds for commands that the gate is not asked about, too.
    fn dma_log(&mut self) -> Option<&mut dyn DmaLog> {
        None
    }
}
