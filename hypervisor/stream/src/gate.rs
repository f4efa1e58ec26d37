//! Deciding when a guest command may go ahead.

use lostwax_hal::{Access, Gate, Payload, Span, Ticket, Verdict};
use lostwax_wire::Slot;

use crate::Engine;
use crate::commit::CommitNumber;
use crate::layout::Layout;
use crate::map::FillMap;
use crate::serve::{Direction, Serving};

/// A guest command that is being held.
pub(crate) struct Waiter {
    ticket: Ticket,
    /// What it reads or writes. A flush has none.
    span: Option<Span>,
    /// The commit that it waits for, once that is known.
    commit: Option<CommitNumber>,
}

/// The unfilled slots that the guest waits for, those of its oldest command first.
pub(crate) fn wanted<'a>(
    waiters: &'a [Waiter],
    layout: &'a Layout,
    map: &'a FillMap,
) -> impl Iterator<Item = Slot> + 'a {
    let spans = waiters.iter().filter_map(|waiter| waiter.span);
    let slots = spans.flat_map(|span| layout.slots_in(span));
    slots.filter(|&slot| !map.is_filled(slot))
}

impl Gate for Engine {
    fn admit(&mut self, ticket: Ticket, access: Access, payload: &dyn Payload) -> Verdict {
        self.guest_used_disk = true;
        let known = self.waiters.iter().position(|w| w.ticket == ticket);
        let at = known.unwrap_or_else(|| self.enlist(ticket, access));
        let verdict = match access {
            Access::Flush => match self.has_committed(at, self.owed) {
                true => Verdict::Pass,
                false => Verdict::Hold,
            },
            Access::Read(span) => self.transfer(at, Direction::Read, span, payload),
            Access::Write { span, durable } | Access::Clear { span, durable } => {
                self.transfer(at, Direction::Write { durable }, span, payload)
            }
        };
        if verdict != Verdict::Hold {
            self.cancel(ticket);
        }
        if let Verdict::Pass | Verdict::Served = verdict {
            self.account(access);
        }
        verdict
    }

    fn cancel(&mut self, ticket: Ticket) {
        self.waiters.retain(|waiter| waiter.ticket != ticket);
        self.serving.take_if(|serving| serving.ticket == ticket);
    }
}

impl Engine {
    fn enlist(&mut self, ticket: Ticket, access: Access) -> usize {
        let span = match access {
            Access::Read(span) | Access::Write { span, .. } | Access::Clear { span, .. } => {
                Some(span)
            }
            Access::Flush => None,
        };
        self.waiters.push(Waiter {
            ticket,
            span,
            commit: None,
        });
        self.waiters.len() - 1
    }

    /// A waiter keeps the first commit that it is given, so later writes cannot starve it.
    fn has_committed(&mut self, waiter: usize, commit: CommitNumber) -> bool {
        let commit = *self.waiters[waiter].commit.get_or_insert(commit);
        self.committer.require(commit)
    }

    fn is_durable(&self, span: Span) -> bool {
        let mut slots = self.layout.slots_in(span);
        slots.all(|slot| self.map.is_durable(slot))
    }

    fn transfer(
        &mut self,
        waiter: usize,
        direction: Direction,
        span: Span,
        payload: &dyn Payload,
    ) -> Verdict {
        let in_map = !self.phase.is_map_released() && self.layout.touches_map(span);
        let in_tables = !self.map.is_published() && self.layout.touches_tables(span);
        if span.end() > self.layout.disk_bytes() || (in_map && direction != Direction::Read) {
            return Verdict::Fail;
        }
        if !self.layout.slots_in(span).all(|s| self.map.is_filled(s)) {
            return Verdict::Hold;
        }
        if direction == (Direction::Write { durable: true })
            && !self.is_durable(span)
            && !self.has_committed(waiter, self.committer.upcoming())
        {
            return Verdict::Hold;
        }

        let ticket = self.waiters[waiter].ticket;
        let serving = match &mut self.serving {
            Some(serving) if serving.ticket == ticket => serving,
            _ if !in_map && !in_tables => return Verdict::Pass,
            None if !self.phase.is_moving_tables() => {
                let serving = Serving::new(ticket, direction, span, in_tables);
                self.serving.insert(serving)
            }
            _ => return Verdict::Hold,
        };
        serving
            .advance(&self.layout, payload)
            .unwrap_or(Verdict::Fail)
    }

    fn account(&mut self, access: Access) {
        match access {
            Access::Read(span) => self.status.guest_read_bytes += span.length,
            Access::Write { span, .. } | Access::Clear { span, .. } => {
                self.status.guest_written_bytes += span.length;
                if !self.is_durable(span) {
                    self.owed = self.committer.upcoming();
                }
            }
            Access::Flush => {}
        }
    }
}
