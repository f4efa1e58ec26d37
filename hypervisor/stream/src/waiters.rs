//! The guest commands that are being held, and the chunks that they wait for.

use alloc::vec::Vec;
use core::ops::{Index, IndexMut, Range};

use lostwax_hal::{Access, Ticket};

use crate::commit::CommitNumber;
use crate::fill::{Need, Source};
use crate::layout::Layout;
use crate::map::{FillMap, Kind};

/// How many of a command's slots are looked at in one poll. A TRIM may cover millions.
const LOOKAHEAD: u64 = 1024;

pub(crate) struct Waiter {
    pub ticket: Ticket,
    pub access: Access,
    /// The commit that it waits for, once that is known.
    pub commit: Option<CommitNumber>,
    /// It is a flush, and ours failed in its place.
    pub failed: bool,
    pub slots: Range<u64>,
    /// Which of those matter. A hole reads as zeros whether or not it was cleared.
    pub kind: Kind,
    /// The slots whose data it clears to the last sector, so that nothing need be fetched.
    erased: Range<u64>,
    /// All that it needs before this slot is filled.
    next: u64,
}

impl Waiter {
    pub fn new(ticket: Ticket, access: Access, layout: &Layout) -> Self {
        let (slots, kind, erased) = match access {
            Access::Read(span) | Access::Write { span, .. } => {
                (layout.slots_in(span), Kind::Any, 0..0)
            }
            Access::Clear { span, .. } => {
                (layout.slots_in(span), Kind::Data, layout.slots_within(span))
            }
            Access::Flush => (0..0, Kind::Any, 0..0),
        };
        Self {
            ticket,
            access,
            commit: None,
            failed: false,
            next: slots.start,
            slots,
            kind,
            erased,
        }
    }

    pub fn lacks_a_chunk(&mut self, map: &FillMap) -> bool {
        let first = map.unfilled(self.next..self.slots.end, self.kind).next();
        self.next = first.map_or(self.slots.end, |slot| slot.0);
        first.is_some()
    }

    fn needs(&self, map: &FillMap) -> impl Iterator<Item = Need> {
        let slots = self.next..self.slots.end.min(self.next + LOOKAHEAD);
        let unfilled = map.unfilled(slots, self.kind);
        unfilled.map(|slot| match self.erased.contains(&slot.0) {
            true => Need {
                slot,
                source: Source::Erased,
            },
            false => Need::of(slot, map),
        })
    }
}

/// Oldest first.
#[derive(Default)]
pub(crate) struct Waiters {
    list: Vec<Waiter>,
    /// Mediators ask about their commands in turn, so a search from the last find is short.
    last_found: usize,
}

impl Waiters {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn find(&mut self, ticket: Ticket) -> Option<usize> {
        let start = self.last_found.min(self.list.len());
        let mut round = (start..self.list.len()).chain(0..start);
        self.last_found = round.find(|&at| self.list[at].ticket == ticket)?;
        Some(self.last_found)
    }

    pub fn push(&mut self, waiter: Waiter) -> usize {
        self.list.push(waiter);
        self.list.len() - 1
    }

    pub fn remove(&mut self, at: usize) {
        self.list.remove(at);
    }

    pub fn needs(&self, map: &FillMap) -> impl Iterator<Item = Need> {
        self.list.iter().flat_map(|waiter| waiter.needs(map))
    }

    /// Each may be another writer's, who must hear of the error too.
    pub fn fail_flushes(&mut self) {
        for waiter in &mut self.list {
            waiter.failed |= waiter.access == Access::Flush;
        }
    }

    /// The map has taken back some of its word.
    pub fn start_over(&mut self) {
        for waiter in &mut self.list {
            (waiter.next, waiter.commit) = (waiter.slots.start, None);
        }
    }
}

impl Index<usize> for Waiters {
    type Output = Waiter;

    fn index(&self, at: usize) -> &Waiter {
        &self.list[at]
    }
}

impl IndexMut<usize> for Waiters {
    fn index_mut(&mut self, at: usize) -> &mut Waiter {
        &mut self.list[at]
    }
}
