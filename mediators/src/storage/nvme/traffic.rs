//! Counting the guest's commands in and out of the controller, from a waking on.
//!
//! A doorbell cannot be read, so at first we know only how far the controller had read a queue when
//! it last completed a command. The guest's next doorbell tells the rest. The commands before it
//! may be running already and cannot be put to the gate, so the disk is not ours until they end.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{GuestMemory, GuestPhys, Registers};

use super::command::Command;
use super::held::IoQueues;
use super::regs::{Controller, Doorbell};
use super::ring::{Completions, Submissions};

/// A queue that shows no sign of life for this long had no command in flight.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Knowledge {
    Unsure {
        since: Duration,
    },
    /// The tail is known, and commands from before are in flight.
    Draining,
    /// Only silence speaks for the tail.
    Presumed,
    Sure,
}

pub struct Flow {
    pub completions: Completions,
    knowledge: Knowledge,
    /// The tail up to which commands have been counted.
    counted: u32,
    in_flight: u32,
    acknowledged: u32,
}

impl Flow {
    /// An empty pair, whose queues both stand at the cursor.
    pub fn new(completions: Completions) -> Self {
        Self {
            completions,
            knowledge: Knowledge::Sure,
            counted: completions.cursor.index,
            in_flight: 0,
            acknowledged: completions.cursor.index,
        }
    }

    /// A pair that the guest has had to itself until now.
    pub fn found(completions: Completions, since: Duration) -> Self {
        let knowledge = Knowledge::Unsure { since };
        Self {
            knowledge,
            ..Self::new(completions)
        }
    }

    fn follow(&mut self, guest: &impl GuestMemory, submissions: &Submissions, now: Duration) {
        self.in_flight += submissions.distance(self.counted, submissions.passed);
        self.counted = submissions.passed;
        let is_unsure = matches!(self.knowledge, Knowledge::Unsure { .. });
        while self.in_flight > 0
            && let Some(entry) = self.completions.peek(guest)
            // Such an entry tells of more commands, and is left for `settle`.
            && !(is_unsure && u32::from(entry.head) != self.counted)
        {
            self.in_flight -= 1;
            self.completions.cursor.advance();
        }
        let is_silent = |since| {
            now > since + SILENCE
                && !submissions.has_new()
                && self.completions.peek(guest).is_none()
        };
        self.knowledge = match self.knowledge {
            known if self.in_flight > 0 => known,
            Knowledge::Unsure { since } if is_silent(since) => Knowledge::Presumed,
            Knowledge::Draining => Knowledge::Sure,
            known => known,
        };
    }

    fn is_settled(&self) -> bool {
        matches!(self.knowledge, Knowledge::Presumed | Knowledge::Sure)
    }
}

#[derive(Default)]
pub struct Traffic {
    pub flows: BTreeMap<u16, Flow>,
    /// Why what the gate and its log were told is not the whole story, if so.
    pub flaw: Option<&'static str>,
    /// Commands that went to the controller where no gate was at hand, by queue.
    pub unlogged: Vec<(u16, Command)>,
    /// Completion queues that are gone, and were written since the log last heard of them.
    pub retired: Vec<(GuestPhys, usize)>,
}

impl Traffic {
    pub fn remove(&mut self, which: impl Fn(u16) -> bool) {
        let gone = self.flows.iter().filter(|(queue, _)| which(**queue));
        (self.retired).extend(gone.map(|(_, flow)| flow.completions.extent()));
        self.flows.retain(|&queue, _| !which(queue));
    }

    pub fn acknowledge(&mut self, queue: u16, head: u32) {
        if let Some(flow) = self.flows.get_mut(&queue) {
            flow.acknowledged = head;
        }
    }

    pub fn follow(&mut self, guest: &impl GuestMemory, io: &IoQueues, now: Duration) {
        for (&queue, flow) in &mut self.flows {
            if let Some(submissions) = io.queue(queue) {
                flow.follow(guest, submissions, now);
            }
        }
    }

    /// Finds the tails that are not yet known. No command may be taken from a queue before this.
    pub fn settle(
        &mut self,
        guest: &impl GuestMemory,
        controller: &Controller<impl Registers>,
        io: &mut IoQueues,
        now: Duration,
    ) {
        for (&queue, flow) in &mut self.flows {
            let Some(submissions) = io.queue_mut(queue) else {
                continue;
            };
            if flow.knowledge == Knowledge::Presumed && flow.completions.peek(guest).is_some() {
                self.flaw = Some("a command from before the transfer took seconds; try again");
                flow.knowledge = Knowledge::Unsure { since: now };
            }
            if flow.knowledge == Knowledge::Presumed && submissions.has_new() {
                flow.knowledge = Knowledge::Sure;
            }
            if !matches!(flow.knowledge, Knowledge::Unsure { .. }) {
                continue;
            }
            let mut adopt = |submissions: &mut Submissions, tail| {
                for _ in 0..submissions.distance(submissions.passed, tail % submissions.entries) {
                    let command = submissions.adopt(guest);
                    self.unlogged.extend(command.map(|it| (queue, it)));
                }
            };
            if submissions.has_new() {
                adopt(submissions, submissions.tail);
                controller.ring(Doorbell::Submitted(queue), submissions.passed);
                flow.knowledge = Knowledge::Draining;
                io.end_turn(queue);
                continue;
            }
            for _ in 0..submissions.entries {
                let Some(entry) = flow.completions.peek(guest) else {
                    break;
                };
                adopt(submissions, entry.head.into());
                flow.follow(guest, submissions, now);
            }
        }
    }

    /// Whether new commands must wait, so that the old ones can be told from them.
    pub fn is_draining(&self) -> bool {
        (self.flows.values()).any(|flow| flow.knowledge == Knowledge::Draining)
    }

    /// Whether every command that is in flight, or will be, has been put to the gate.
    pub fn is_settled(&self) -> bool {
        self.flows.values().all(Flow::is_settled)
    }

    pub fn is_drained(&self) -> bool {
        self.is_settled() && self.flows.values().all(|flow| flow.in_flight == 0)
    }

    pub fn is_acknowledged(&self, guest: &impl GuestMemory) -> bool {
        self.flows.values().all(|flow| {
            flow.acknowledged == flow.completions.cursor.index
                && flow.completions.peek(guest).is_none()
        })
    }
}
