//! Multiplexing: sending admin commands of our own through the guest's admin queue.
//!
//! There is only one admin queue, and its indices and phase tag cannot be set. So our commands are
//! padded with harmless ones until both rings have gone round a whole number of times, and stand
//! where the guest believes them to. Its interrupt must be masked, and its doorbells kept off.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::task::Poll;

use lostwax_hal::{GuestMemory, NotGuestMemory, Registers};

use super::command::{Command, Completion, feature};
use super::regs::{ADMIN, Controller, Doorbell};
use super::ring::{Completions, Submissions};

/// The most completions that one call takes.
const BUDGET: usize = 64;

/// Twice what the largest queues take if they are of one size. Coprime sizes could take millions.
pub const LONGEST: u32 = 16384;

/// Admin commands that run one after the other, and their completions so far.
#[derive(Default)]
pub struct Script {
    commands: Vec<Command>,
    pub answers: Vec<Completion>,
}

impl Script {
    pub fn new(commands: impl IntoIterator<Item = Command>) -> Self {
        let (commands, answers) = (commands.into_iter().collect(), Vec::new());
        Self { commands, answers }
    }

    pub fn next(&self) -> Option<Command> {
        self.commands.get(self.answers.len()).copied()
    }

    /// A command that succeeds, changes nothing and moves no data.
    pub fn padding() -> Command {
        Command::get_feature(feature::ARBITRATION)
    }
}

/// The entry of the submission queue that holds our command now.
struct Loan {
    index: u32,
    ours: Command,
    /// The guest may have written a command there, and not rung yet.
    guests: Command,
}

pub struct Laps {
    submissions: Submissions,
    completions: Completions,
    /// Of all our commands, and of none of the guest's that are outstanding.
    id: u16,
    /// How many commands it takes, which is at least four.
    length: u32,
    sent: u32,
    /// Completions so far, the guest's too.
    pub received: u32,
    loan: Option<Loan>,
    /// Completions of the guest's event requests. Each pushes one of ours past the end of the
    /// laps, into an entry that the guest will read, and then takes its place.
    events: VecDeque<Completion>,
    /// Of the event requests that are still outstanding.
    event_ids: Vec<u16>,
}

impl Laps {
    /// The guest must have acknowledged every completion, and have nothing outstanding but the
    /// event requests with these ids.
    pub fn new(submissions: Submissions, completions: Completions, event_ids: &[u16]) -> Self {
        let (ring, phases) = (submissions.entries, 2 * completions.cursor.entries);
        let mut ids = (0..u16::MAX).rev();
        Self {
            submissions,
            completions,
            id: ids.find(|id| !event_ids.contains(id)).unwrap_or(0),
            length: ring / greatest_common_divisor(ring, phases) * phases,
            sent: 0,
            received: 0,
            loan: None,
            events: VecDeque::new(),
            event_ids: event_ids.into(),
        }
    }

    pub fn are_too_long(&self) -> bool {
        self.length > LONGEST
    }

    /// Whether the guest will find completions of its own when the laps have ended.
    pub fn leaves_events(&self) -> bool {
        self.received > self.length
    }

    pub fn poll(
        &mut self,
        guest: &impl GuestMemory,
        controller: &Controller<impl Registers>,
        script: &mut Script,
    ) -> Poll<Result<(), NotGuestMemory>> {
        for _ in 0..BUDGET {
            if self.loan.is_none() {
                if self.sent == self.length {
                    return Poll::Ready(Ok(()));
                }
                let command = script.next().unwrap_or_else(Script::padding);
                self.send(guest, controller, command)?;
            }
            let Some(entry) = self.completions.peek(guest) else {
                break;
            };
            if let Some(at) = self.event_ids.iter().position(|&id| id == entry.id) {
                self.event_ids.swap_remove(at);
                self.events.push_back(entry);
            } else {
                self.give_back(guest)?;
                // Any other id is of a command that the guest wrote over ours just before it was
                // fetched. Ours is sent again, and so is the guest's when it rings.
                let answered = script.next().filter(|_| entry.id == self.id);
                script.answers.extend(answered.map(|_| entry));
            }
            self.account(guest, controller)?;
        }
        Poll::Pending
    }

    /// Restores the entry on loan, unless the guest has written it meanwhile.
    pub fn give_back(&mut self, guest: &impl GuestMemory) -> Result<(), NotGuestMemory> {
        match self.loan.take() {
            Some(loan) if self.submissions.load(guest, loan.index)? == loan.ours => {
                self.submissions.store(guest, loan.index, &loan.guests)
            }
            _ => Ok(()),
        }
    }

    fn send(
        &mut self,
        guest: &impl GuestMemory,
        controller: &Controller<impl Registers>,
        command: Command,
    ) -> Result<(), NotGuestMemory> {
        let (index, ours) = (self.submissions.passed, command.with_id(self.id));
        let guests = self.submissions.load(guest, index)?;
        self.submissions.pass(guest, &ours)?;
        self.loan = Some(Loan {
            index,
            ours,
            guests,
        });
        self.sent += 1;
        controller.ring(Doorbell::Submitted(ADMIN), self.submissions.passed);
        Ok(())
    }

    /// Acknowledges the entry at the cursor, or leaves an event there for the guest.
    fn account(
        &mut self,
        guest: &impl GuestMemory,
        controller: &Controller<impl Registers>,
    ) -> Result<(), NotGuestMemory> {
        self.received += 1;
        if !self.leaves_events() {
            self.completions.cursor.advance();
            controller.ring(Doorbell::Acknowledged(ADMIN), self.completions.cursor.index);
        } else if let Some(mut event) = self.events.pop_front() {
            let at_the_end = self.submissions.passed + self.length - self.sent;
            event.head = (at_the_end % self.submissions.entries) as u16;
            self.completions.rewrite(guest, event)?;
            self.completions.cursor.advance();
        }
        Ok(())
    }
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    match b {
        0 => a,
        _ => greatest_common_divisor(b, a % b),
    }
}
