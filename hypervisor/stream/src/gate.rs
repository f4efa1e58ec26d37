//! Deciding when a guest command may go ahead.

use lostwax_hal::{Access, DiskOp, Gate, Payload, Span, Ticket, Verdict};

use crate::Engine;
use crate::commit::CommitNumber;
use crate::layout::overlap;
use crate::serve::{Direction, Serving};
use crate::waiters::Waiter;

impl Gate for Engine {
    fn admit(&mut self, ticket: Ticket, access: Access, payload: &dyn Payload) -> Verdict {
        let at = match self.waiters.find(ticket) {
            Some(at) => at,
            None => self.enlist(ticket, access),
        };
        let verdict = match access {
            Access::Flush => self.flush(at),
            Access::Read(span) => self.transfer(at, Direction::Read, span, payload),
            Access::Write { span, durable } => {
                self.transfer(at, Direction::Write { durable }, span, payload)
            }
            Access::Clear { span, durable } => {
                self.transfer(at, Direction::Clear { durable }, span, payload)
            }
        };
        if let Verdict::Pass | Verdict::Served = verdict {
            self.account(at);
        }
        if verdict != Verdict::Hold {
            self.dismiss(at);
        }
        verdict
    }

    fn cancel(&mut self, ticket: Ticket) {
        if let Some(at) = self.waiters.find(ticket) {
            self.dismiss(at);
        }
    }
}

impl Engine {
    fn enlist(&mut self, ticket: Ticket, access: Access) -> usize {
        let mut waiter = Waiter::new(ticket, access, &self.layout);
        if self.clearing.take() != Some(ticket) || !matches!(access, Access::Clear { .. }) {
            self.status.guest_commands += 1;
        }
        if let Access::Read(_) = access {
            self.status.guest_reads += 1;
            self.status.guest_reads_waited += u64::from(waiter.lacks_a_chunk(&self.map));
        }
        if let Access::Read(_) | Access::Write { .. } = access {
            self.prefetch.follow(waiter.slots.clone());
            if let Some(recorder) = &mut self.recorder {
                recorder.touch(waiter.slots.clone(), &self.layout);
            }
        }
        self.waiters.push(waiter)
    }

    fn dismiss(&mut self, at: usize) {
        let ticket = self.waiters[at].ticket;
        self.waiters.remove(at);
        if self.serving.take_if(|s| s.ticket == ticket).is_some() {
            self.retries.serving.clear();
        }
    }

    fn flush(&mut self, at: usize) -> Verdict {
        if self.writes.take_error() {
            self.waiters.fail_flushes();
        }
        if self.waiters[at].failed {
            return Verdict::Fail;
        }
        // Beside a flush of ours, the guest's could succeed because ours took the error.
        let ready = self.filler.patches.is_empty()
            && self.has_committed(at, self.writes.owed)
            && self.running_op() != Some(DiskOp::Flush);
        match ready {
            true => Verdict::Pass,
            false => Verdict::Hold,
        }
    }

    /// A waiter keeps the first commit that it is given, so later writes cannot starve it.
    fn has_committed(&mut self, at: usize, commit: CommitNumber) -> bool {
        let commit = *self.waiters[at].commit.get_or_insert(commit);
        self.committer.require(commit)
    }

    fn transfer(
        &mut self,
        at: usize,
        direction: Direction,
        span: Span,
        payload: &dyn Payload,
    ) -> Verdict {
        let in_map = !self.phase.is_map_released() && self.layout.touches_map(span);
        if span.end() > self.layout.disk_bytes() || (in_map && direction != Direction::Read) {
            return Verdict::Fail;
        }
        if self.waiters[at].lacks_a_chunk(&self.map)
            || (direction != Direction::Read && !self.may_write(at, direction, span))
        {
            return Verdict::Hold;
        }

        let in_tables = !self.map.is_published() && self.layout.first_in_tables(span).is_some();
        let ticket = self.waiters[at].ticket;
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

    fn may_write(&mut self, at: usize, direction: Direction, span: Span) -> bool {
        // What we are writing for a command that a reset took back must not land on a later one's.
        if matches!(self.running_op(), Some(DiskOp::Write(ours)) if overlap(ours, span)) {
            return false;
        }
        let waiter = &self.waiters[at];
        let fragile = || self.map.not_durable(waiter.slots.clone(), waiter.kind);
        let needs_commit = waiter.commit.is_some()
            || match direction.is_durable() {
                true => fragile().next().is_some(),
                false => !self.writes.has_room(fragile()),
            };
        !needs_commit || self.has_committed(at, self.committer.upcoming())
    }

    fn account(&mut self, at: usize) {
        let waiter = &self.waiters[at];
        match waiter.access {
            Access::Read(span) => self.status.guest_read_bytes += span.length,
            Access::Flush => self.writes.flushed(self.now),
            Access::Write { span, durable } | Access::Clear { span, durable } => {
                match waiter.access {
                    Access::Clear { .. } => self.clearing = Some(waiter.ticket),
                    _ => self.status.guest_written_bytes += span.length,
                }
                if !durable {
                    self.writes.note_unflushed();
                }
                for slot in self.map.not_durable(waiter.slots.clone(), waiter.kind) {
                    self.writes.note_sectors(slot, span, &self.layout);
                    self.writes.owed = self.committer.upcoming();
                }
            }
        }
    }
}
