//! The guest's I/O queues: holding commands at the doorbell until the gate decides.
//!
//! NVMe promises no order among commands (6.3), so each is passed as soon as it may be, and a held
//! one keeps no other waiting. Commands beyond what we can hold stay unread in the guest's queue.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use lostwax_hal::{Gate, GuestMemory, Registers, Ticket, Verdict};

use super::command::Command;
use super::fills;
use super::identify::Namespace;
use super::io::{self, Context, Request};
use super::regs::{Controller, Doorbell};
use super::ring::Submissions;

/// One bit for each.
type Tickets = u128;

/// The most commands that are held at once. Their tickets are below this.
pub const MAX_HELD: u32 = Tickets::BITS;

/// After this many questions, the rest waits for the next call. That is sure to come: the commands
/// so far are either at the gate, or about to complete.
const BUDGET: usize = 512;

/// A little less than Linux gives a command.
const PATIENCE: Duration = Duration::from_secs(25);

struct Held {
    queue: u16,
    /// When the guest submitted it, or a command that it queued behind.
    since: Duration,
    ticket: Ticket,
    request: Request,
}

#[derive(Default)]
pub struct IoQueues {
    queues: BTreeMap<u16, Submissions>,
    /// The queues with unread commands, in the order of their turns, and since when we have known.
    turns: VecDeque<(u16, Option<Duration>)>,
    /// The oldest first.
    held: Vec<Held>,
    in_use: Tickets,
    /// Those that were taken back, of which the gate has yet to hear.
    withdrawn: Tickets,
    /// The queues with passed commands that the controller has yet to hear of.
    unrung: Vec<u16>,
    now: Duration,
    /// The guest has reset the controller over a command that we held too long. Linux gives the
    /// disk up for good if one times out again then, so they fail first, until a held one passes.
    impatient: bool,
    /// A command has passed whose buffers the gate's log could not be told of.
    pub unlogged: bool,
}

impl IoQueues {
    pub fn exists(&self, queue: u16) -> bool {
        self.queues.contains_key(&queue)
    }

    pub fn queue(&self, queue: u16) -> Option<&Submissions> {
        self.queues.get(&queue)
    }

    pub fn queue_mut(&mut self, queue: u16) -> Option<&mut Submissions> {
        self.queues.get_mut(&queue)
    }

    pub fn held_of(&self, queue: u16) -> impl Iterator<Item = Command> {
        let held = self.held.iter().filter(move |held| held.queue == queue);
        held.map(|held| held.request.command())
    }

    /// The queue has no unread commands any more.
    pub fn end_turn(&mut self, queue: u16) {
        self.turns.retain(|&(other, _)| other != queue);
    }

    pub fn is_empty(&self) -> bool {
        self.turns.is_empty() && self.in_use | self.withdrawn == 0
    }

    pub fn add(&mut self, queue: u16, submissions: Submissions) {
        self.queues.insert(queue, submissions);
    }

    /// Deleting a queue aborts its commands, and they need no completions (5.6).
    pub fn remove(&mut self, which: impl Fn(u16) -> bool) {
        self.queues.retain(|&queue, _| !which(queue));
        self.turns.retain(|&(queue, _)| !which(queue));
        for held in self.held.extract_if(.., |held| which(held.queue)) {
            self.in_use &= !(1 << held.ticket.0);
            self.withdrawn |= 1 << held.ticket.0;
            self.impatient |= self.now >= held.since + PATIENCE;
        }
    }

    /// Takes every held command back from the gate, to be judged afresh.
    pub fn recall(&mut self) {
        for held in &mut self.held {
            self.withdrawn |= Tickets::from(held.request.restart()) << held.ticket.0;
        }
    }

    /// Completes a command that the controller has not seen, with an error.
    ///
    /// Linux resets a controller that ignores an Abort, and gives up on it for good if the command
    /// then times out once more. This way it tries again, and at worst fails that one command.
    pub fn abort(
        &mut self,
        guest: &impl GuestMemory,
        controller: &Controller<impl Registers>,
        namespace: Namespace,
        queue: u16,
        id: u16,
    ) {
        let Some(submissions) = self.queues.get_mut(&queue) else {
            return;
        };
        let is_meant = |held: &Held| held.queue == queue && held.request.command().id == id;
        let command = if let Some(at) = self.held.iter().position(is_meant) {
            let held = self.held.remove(at);
            self.in_use &= !(1 << held.ticket.0);
            self.withdrawn |= 1 << held.ticket.0;
            held.request.command()
        } else if let Some(command) = submissions.take_by_id(guest, id) {
            self.turns
                .retain(|&(other, _)| other != queue || submissions.has_new());
            command
        } else {
            return;
        };
        let stand_in = io::aborted(namespace, &command);
        if submissions.pass(guest, &stand_in).is_ok() {
            controller.ring(Doorbell::Submitted(queue), submissions.passed);
        }
    }

    pub fn submit(&mut self, queue: u16, tail: u32) {
        if let Some(submissions) = self.queues.get_mut(&queue) {
            let had_turn = submissions.has_new();
            submissions.submit(tail);
            if submissions.has_new() && !had_turn {
                self.turns.push_back((queue, None));
            }
        }
    }

    pub fn cancel_withdrawn(&mut self, gate: &mut dyn Gate) {
        while self.withdrawn != 0 {
            gate.cancel(Ticket(self.withdrawn.trailing_zeros()));
            self.withdrawn &= self.withdrawn - 1;
        }
    }

    pub fn release(
        &mut self,
        context: &Context<impl GuestMemory>,
        controller: &Controller<impl Registers>,
        gate: &mut dyn Gate,
        now: Duration,
    ) {
        self.now = now;
        let mut budget = BUDGET;
        let mut held = mem::take(&mut self.held);
        held.retain_mut(|held| budget == 0 || self.judge(held, context, gate, &mut budget));
        self.held = held;
        self.take_turns(context, gate, budget);
        for queue in self.unrung.drain(..) {
            controller.ring(Doorbell::Submitted(queue), self.queues[&queue].passed);
        }
    }

    /// Reads one command from each queue in turn.
    fn take_turns(
        &mut self,
        context: &Context<impl GuestMemory>,
        gate: &mut dyn Gate,
        mut budget: usize,
    ) {
        let mut passed_over = Vec::new();
        while budget > 0
            && let Some((queue, since)) = self.turns.pop_front()
            && let Some(submissions) = self.queues.get_mut(&queue)
        {
            let since = since.unwrap_or(self.now);
            // No queue holds more than is left free, so there is room for one that comes late.
            if submissions.held() >= self.in_use.count_zeros() as usize {
                passed_over.push((queue, Some(since)));
                continue;
            }
            let Some(command) = submissions.take(context.guest) else {
                continue;
            };
            if submissions.has_new() {
                self.turns.push_back((queue, Some(since)));
            }
            let mut held = Held {
                queue,
                since,
                ticket: Ticket(self.in_use.trailing_ones()),
                request: Request::new(command),
            };
            if self.judge(&mut held, context, gate, &mut budget) {
                self.in_use |= 1 << held.ticket.0;
                self.held.push(held);
            }
        }
        for turn in passed_over.into_iter().rev() {
            self.turns.push_front(turn);
        }
    }

    /// Acts on the gate's verdict, and says whether the command is still held.
    fn judge(
        &mut self,
        held: &mut Held,
        context: &Context<impl GuestMemory>,
        gate: &mut dyn Gate,
        budget: &mut usize,
    ) -> bool {
        let was_held = self.in_use >> held.ticket.0 & 1 == 1;
        let verdict = match held.request.judge(context, held.ticket, gate, budget) {
            Verdict::Hold if self.impatient && self.now >= held.since + PATIENCE => {
                gate.cancel(held.ticket);
                Verdict::Fail
            }
            Verdict::Hold => return true,
            verdict => verdict,
        };
        self.impatient &= !was_held || verdict == Verdict::Fail;
        self.in_use &= !(1 << held.ticket.0);
        let command = held.request.outcome(context, verdict);
        if let Some(log) = gate.dma_log().filter(|_| verdict == Verdict::Pass) {
            let passed = (held.queue, &command);
            self.unlogged |= !fills::log(context.guest, context.namespace, passed, log);
        }
        if let Some(submissions) = self.queues.get_mut(&held.queue)
            && submissions.pass(context.guest, &command).is_ok()
            && !self.unrung.contains(&held.queue)
        {
            self.unrung.push(held.queue);
        }
        false
    }
}
