//! A guest's commands, and what the model makes of their ends.

use std::cell::RefCell;

use lostwax_hal::{Access, NotGuestMemory, Payload};
use lostwax_simulator::{Model, WriteId};

/// A command in flight.
pub struct Command {
    pub access: Access,
    pub buffer: RefCell<Vec<u8>>,
    /// Its buffer is not the guest's memory.
    pub stray: bool,
    /// The write that it is, or those that it flushes.
    covers: Vec<WriteId>,
}

impl Command {
    pub fn issue(access: Access, model: &mut Model) -> Self {
        let (buffer, covers) = match access {
            Access::Read(span) => (vec![0xEE; span.length as usize], Vec::new()),
            Access::Write { span, .. } => {
                let (id, bytes) = model.write(span);
                (bytes, vec![id])
            }
            Access::Clear { span, .. } => (Vec::new(), vec![model.clear(span)]),
            Access::Flush => (Vec::new(), model.unflushed()),
        };
        Self {
            access,
            buffer: buffer.into(),
            stray: false,
            covers,
        }
    }

    pub fn succeed(&self, model: &mut Model) {
        match self.access {
            Access::Read(span) => model.check(span, &self.buffer.borrow()).unwrap(),
            Access::Write { durable, .. } | Access::Clear { durable, .. } => {
                model.completed(self.covers[0], durable);
            }
            Access::Flush => model.flushed(&self.covers),
        }
    }

    /// A write that fails must have changed nothing.
    pub fn fail(&self, model: &mut Model) {
        match self.access {
            Access::Flush => model.flush_failed(&self.covers),
            _ => self.covers.iter().for_each(|&id| model.refused(id)),
        }
    }
}

impl Payload for Command {
    fn read(&self, at: u64, into: &mut [u8]) -> Result<(), NotGuestMemory> {
        into.copy_from_slice(&self.buffer.borrow()[at as usize..][..into.len()]);
        (!self.stray).then_some(()).ok_or(NotGuestMemory)
    }

    fn write(&self, at: u64, from: &[u8]) -> Result<(), NotGuestMemory> {
        self.buffer.borrow_mut()[at as usize..][..from.len()].copy_from_slice(from);
        (!self.stray).then_some(()).ok_or(NotGuestMemory)
    }
}
