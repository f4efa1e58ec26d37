//! What a guest is entitled to find on its disk, given what it did and what it was told.
//!
//! It is a list of writes over the view, and knows nothing of chunks, maps or commits. Commands that
//! overlap must never be in flight together.

use lostwax_hal::Span;
use lostwax_sim::medium::{GARBAGE, Medium};

use crate::view::labelled;
use crate::{CHUNK, SECTOR, View};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WrongData {
    #[error("a write to the 512 bytes at {0:#x} is lost")]
    Lost(u64),
    #[error("the 512 bytes at {0:#x} are neither the view's nor a write's")]
    Foreign(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct WriteId(usize);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Promise {
    /// Any part of it may have happened.
    None,
    /// It must be read back until the power fails.
    Visible,
    /// The disk may have dropped it, and then no flush may succeed before one has failed.
    Dropped,
    Durable,
}

#[derive(Clone)]
struct Write {
    span: Span,
    zeros: bool,
    promise: Promise,
    /// A failing disk may have left its old contents in this write's place.
    spoiled: bool,
    /// A flush of it has failed, so the guest is owed no other word of its loss.
    warned: bool,
}

#[derive(Clone)]
pub struct Model {
    view: &'static View,
    writes: Vec<Write>,
}

impl Model {
    pub fn new(view: &'static View) -> Self {
        let writes = Vec::new();
        Self { view, writes }
    }

    /// The guest issues a write, of these bytes.
    pub fn write(&mut self, span: Span) -> (WriteId, Vec<u8>) {
        let id = self.issue(span, false);
        (id, labelled(span, id.0 as u32 + 1))
    }

    pub fn clear(&mut self, span: Span) -> WriteId {
        self.issue(span, true)
    }

    pub fn completed(&mut self, WriteId(n): WriteId, durable: bool) {
        self.writes[n].promise = match durable {
            true => Promise::Durable,
            false => Promise::Visible,
        };
    }

    /// The write is known to have changed nothing.
    pub fn refused(&mut self, WriteId(n): WriteId) {
        self.writes[n].span.length = 0;
    }

    /// What a flush that is issued now covers.
    pub fn unflushed(&self) -> Vec<WriteId> {
        let is_covered =
            |&n: &usize| matches!(self.writes[n].promise, Promise::Visible | Promise::Dropped);
        let covered = (0..self.writes.len()).filter(is_covered);
        covered.map(WriteId).collect()
    }

    pub fn flushed(&mut self, covered: &[WriteId]) {
        for &WriteId(n) in covered {
            if self.writes[n].promise != Promise::None {
                self.writes[n].promise = Promise::Durable;
            }
        }
    }

    pub fn flush_failed(&mut self, covered: &[WriteId]) {
        self.demote(Promise::Dropped, Promise::None);
        for &WriteId(n) in covered {
            self.writes[n].warned = true;
        }
    }

    pub fn awaits_a_failed_flush(&self) -> bool {
        self.writes.iter().any(|w| w.promise == Promise::Dropped)
    }

    /// The disk has dropped its cache, and the guest has not been told.
    pub fn cache_lost(&mut self) {
        self.demote(Promise::Visible, Promise::Dropped);
        for write in &mut self.writes {
            write.spoiled = true;
            if write.warned && write.promise == Promise::Dropped {
                write.promise = Promise::None;
            }
        }
    }

    pub fn power_cut(&mut self) {
        self.demote(Promise::Visible, Promise::None);
        self.demote(Promise::Dropped, Promise::None);
    }

    /// Checks a part of a disk as a guest would find it with no hypervisor.
    pub fn check_medium(&self, medium: &Medium, span: Span) -> Result<(), WrongData> {
        let offsets = (span.offset..span.end()).step_by(CHUNK as usize);
        let mut pieces = offsets.map(|offset| Span::new(offset, CHUNK.min(span.end() - offset)));
        pieces.try_for_each(|piece| self.check(piece, &medium.peek(piece)))
    }

    pub fn check(&self, span: Span, found: &[u8]) -> Result<(), WrongData> {
        const BYTES: usize = SECTOR as usize;
        let mut expected = self.view.contents.read(span);
        assert_eq!(found.len(), expected.len());
        let mut explained = vec![false; found.len() / BYTES];
        for (n, write) in self.writes.iter().enumerate().rev() {
            let shared = write.span.offset.max(span.offset)..write.span.end().min(span.end());
            for offset in shared.step_by(BYTES) {
                let at = (offset - span.offset) as usize;
                if explained[at / BYTES] {
                    continue;
                }
                let sector = &found[at..][..BYTES];
                let is_this_write = match write.zeros {
                    true => *sector == [0; BYTES],
                    false => *sector == labelled(Span::new(offset, SECTOR), n as u32 + 1),
                };
                let promised = matches!(write.promise, Promise::Visible | Promise::Durable);
                if is_this_write || (!promised && write.spoiled && *sector == [GARBAGE; BYTES]) {
                    explained[at / BYTES] = true;
                    expected[at..][..BYTES].copy_from_slice(sector);
                } else if promised {
                    return Err(WrongData::Lost(offset));
                }
            }
        }
        if found == expected {
            return Ok(());
        }
        let at = found.iter().zip(&expected).take_while(|(a, b)| a == b);
        let sector = at.count() as u64 / SECTOR;
        Err(WrongData::Foreign(span.offset + sector * SECTOR))
    }

    fn issue(&mut self, span: Span, zeros: bool) -> WriteId {
        self.writes.push(Write {
            span,
            zeros,
            promise: Promise::None,
            spoiled: false,
            warned: false,
        });
        WriteId(self.writes.len() - 1)
    }

    fn demote(&mut self, from: Promise, to: Promise) {
        let writes = self.writes.iter_mut().filter(|w| w.promise == from);
        writes.for_each(|write| write.promise = to);
    }
}
