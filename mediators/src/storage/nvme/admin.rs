//! The guest's admin queue: following what its commands change, and refusing some.

use alloc::vec::Vec;

use lostwax_hal::{GuestMemory, NotGuestMemory, Payload};

use super::buffers::GuestBuffers;
use super::command::{self, Command, admin, feature, queue_flag, subject};
use super::identify::Identity;
use super::laps::{Laps, Script};
use super::regs;
use super::ring::{Completions, Submissions};
use super::setup::Setup;
use super::watch::Draft;

/// A controller takes no more event requests than this (5.15.2.2).
pub const MAX_EVENT_REQUESTS: usize = 256;

/// Drivers have a few admin commands outstanding at a time.
const MAX_UNCONFIRMED: usize = 256;

/// In the first argument of a Get Features: any value but the current one.
const OTHER_VALUE: u32 = 7 << 8;

/// What a command changes if it succeeds.
#[derive(Clone, Copy)]
pub enum Change {
    NewQueue(u16, Submissions),
    CacheOn,
    /// Nothing, but the guest must be told of these queue counts, which leave out our pair.
    QueueCounts(u32),
}

/// What to do about a command.
pub enum Plan {
    Send(Command),
    /// Later commands wait for this one's completion.
    Watch(Command, Change),
    DeleteQueue(u16),
    Abort {
        queue: u16,
        id: u16,
    },
    ShareVector,
    CacheOff,
    Refuse,
}

/// Decides on a command. The guest may use the queues below `our_queue`.
pub fn plan(
    guest: &impl GuestMemory,
    command: Command,
    identity: &Identity,
    our_queue: u16,
) -> Plan {
    let [first, second, ..] = command.arguments;
    let (queue, selector) = (first as u16, first as u8);
    let (entries, partner) = ((first >> 16) + 1, (second >> 16) as u16);
    let is_guests = |queue| (1..our_queue).contains(&queue);
    match (command.opcode, selector) {
        _ if command.is_fused() => Plan::Refuse,
        (admin::CREATE_SUBMISSIONS, _)
            if is_guests(queue) && is_guests(partner) && second & queue_flag::CONTIGUOUS != 0 =>
        {
            let ring = Submissions::new(guest, command.pages[0], entries);
            let change = ring.map(|ring| Change::NewQueue(queue, ring));
            change.map_or(Plan::Refuse, |change| Plan::Watch(command, change))
        }
        (admin::CREATE_COMPLETIONS, _) if is_guests(queue) => {
            match second & queue_flag::INTERRUPTS != 0 && partner == 0 {
                true => Plan::ShareVector,
                false => Plan::Send(command),
            }
        }
        (admin::DELETE_SUBMISSIONS, _) if is_guests(queue) => Plan::DeleteQueue(queue),
        (admin::DELETE_COMPLETIONS, _) if is_guests(queue) => Plan::Send(command),
        (admin::ABORT, _) if queue < our_queue => Plan::Abort {
            queue,
            id: (first >> 16) as u16,
        },
        (admin::IDENTIFY, subject::CONTROLLER) => match describe(guest, &command, identity) {
            Ok(()) => Plan::Send(Script::padding()),
            Err(NotGuestMemory) => Plan::Refuse,
        },
        (admin::GET_FEATURES, feature::QUEUE_COUNT) if first & OTHER_VALUE != 0 => {
            Plan::Send(command)
        }
        // Setting it would fail, now that a queue exists.
        (admin::GET_FEATURES | admin::SET_FEATURES, feature::QUEUE_COUNT) => Plan::Watch(
            Command::get_feature(feature::QUEUE_COUNT),
            Change::QueueCounts(command::queue_counts(our_queue - 1)),
        ),
        (admin::SET_FEATURES, feature::WRITE_CACHE) => match second & 1 {
            0 => Plan::CacheOff,
            _ => Plan::Watch(command, Change::CacheOn),
        },
        (admin::SET_FEATURES, feature::WRITE_PROTECTION) => Plan::Refuse,
        (
            admin::GET_LOG_PAGE
            | admin::IDENTIFY
            | admin::SET_FEATURES
            | admin::GET_FEATURES
            | admin::AWAIT_EVENT
            | admin::SELF_TEST
            | admin::KEEP_ALIVE
            | admin::DIRECTIVE_RECEIVE
            | admin::MANAGEMENT_RECEIVE
            | admin::SECURITY_RECEIVE
            | admin::GET_LBA_STATUS,
            _,
        ) => Plan::Send(command),
        // Format, Sanitize, namespaces, firmware, shadow doorbells, and all that we do not know.
        _ => Plan::Refuse,
    }
}

/// A command that fails, changes nothing and moves no data.
pub fn refusal() -> Command {
    Command::get_feature(feature::RESERVED)
}

pub fn describe(
    memory: &impl GuestMemory,
    command: &Command,
    identity: &Identity,
) -> Result<(), NotGuestMemory> {
    let length = identity.bytes().len() as u64;
    let buffers = GuestBuffers {
        memory,
        command,
        length,
    };
    buffers.write(0, identity.bytes())
}

/// The queue pair, from the guest's enabling of the controller to the next reset.
pub struct AdminQueue {
    pub submissions: Submissions,
    pub completions: Completions,
    /// The head that the guest last rang.
    pub acknowledged: u32,
    /// A command that was taken from the queue, and waits for the gate.
    pub waiting: Option<Command>,
    /// Whether an I/O queue has the admin queue's interrupt vector.
    pub shares_vector: bool,
    pub began_with_msi_x: bool,
    pub began_under_os: bool,
    pub watched: Option<(u16, Change)>,
    pub setup: Setup,
    /// Only while we sleep.
    pub draft: Option<Draft>,
    /// Until then the driver may still be clearing its completion queue, as Linux does.
    was_used: bool,
    outstanding: usize,
    pub event_ids: Vec<u16>,
    /// The outstanding commands that may add to the set-up.
    unconfirmed: Vec<Command>,
}

impl AdminQueue {
    /// From the registers that place it.
    pub fn new(guest: &impl GuestMemory, registers: [u32; 5], under_os: bool) -> Option<Self> {
        let [sizes, commands, commands_high, answers, answers_high] = registers;
        let address = |low, high| u64::from(low) | u64::from(high) << 32;
        let [submissions, completions] = regs::admin_entries(sizes);
        Some(Self {
            submissions: Submissions::new(guest, address(commands, commands_high), submissions)?,
            completions: Completions::new(guest, address(answers, answers_high), completions)?,
            acknowledged: 0,
            waiting: None,
            shares_vector: false,
            began_with_msi_x: false,
            began_under_os: under_os,
            watched: None,
            setup: Setup::default(),
            draft: None,
            was_used: false,
            outstanding: 0,
            event_ids: Vec::new(),
            unconfirmed: Vec::new(),
        })
    }

    pub fn pass(&mut self, guest: &impl GuestMemory, command: Command) {
        if self.submissions.pass(guest, &command).is_ok() {
            self.count(command);
        }
    }

    /// Follows the next command, which the guest gives to the controller itself.
    pub fn adopt(&mut self, guest: &impl GuestMemory) {
        if let Some(command) = self.submissions.adopt(guest) {
            self.count(command);
        }
    }

    /// Its doorbells are trapped from now on. It must be drained, and all acknowledged.
    pub fn take_charge(&mut self, is_msi_x: bool) {
        (self.was_used, self.outstanding) = (true, self.event_ids.len());
        self.acknowledged = self.completions.cursor.index;
        (self.began_with_msi_x, self.shares_vector) = (is_msi_x, self.is_vector_shared());
    }

    fn count(&mut self, command: Command) {
        self.was_used = true;
        self.outstanding += 1;
        if command.opcode == admin::AWAIT_EVENT && self.event_ids.len() < MAX_EVENT_REQUESTS {
            self.event_ids.push(command.id);
        } else if self.unconfirmed.len() < MAX_UNCONFIRMED {
            self.unconfirmed.push(command);
        } else {
            self.setup.overflow();
        }
    }

    /// Reads the new completions, and returns the watched command's change if it took effect.
    pub fn follow(&mut self, guest: &impl GuestMemory) -> Option<Change> {
        let mut took_effect = None;
        for _ in 0..self
            .outstanding
            .min(self.completions.cursor.entries as usize)
        {
            let Some(mut entry) = self.completions.peek(guest) else {
                break;
            };
            self.outstanding -= 1;
            self.event_ids.retain(|&id| id != entry.id);
            if let Some(at) = self.unconfirmed.iter().position(|it| it.id == entry.id) {
                let command = self.unconfirmed.remove(at);
                if entry.outcome().is_ok() {
                    self.setup.record(command);
                }
            }
            let watched = self.watched.take_if(|(id, _)| *id == entry.id);
            match watched.filter(|_| entry.outcome().is_ok()) {
                Some((_, Change::QueueCounts(counts))) => {
                    entry.result = counts;
                    // Left as it is, it only makes the guest ask for a queue that it is refused.
                    self.completions.rewrite(guest, entry).unwrap_or(());
                }
                Some((_, change)) => took_effect = Some(change),
                None => {}
            }
            self.completions.cursor.advance();
        }
        took_effect
    }

    /// Whether the guest has commands here that the controller has not seen, or that need us yet.
    pub fn is_held(&self) -> bool {
        self.submissions.has_new() || self.waiting.is_some() || self.watched.is_some()
    }

    /// Whether the controller has no command but event requests.
    pub fn is_drained(&self) -> bool {
        self.outstanding == self.event_ids.len()
    }

    pub fn is_vector_shared(&self) -> bool {
        self.setup.pairs().any(|pair| pair.vector() == Some(0))
    }

    /// Says why commands of ours cannot go through it beside the event requests, if so.
    pub fn vet(&self) -> Result<(), &'static str> {
        let has_room = self.submissions.entries > 2
            && self.event_ids.len() < self.completions.cursor.entries as usize;
        let is_usable = has_room && !self.laps().are_too_long();
        (is_usable.then_some(())).ok_or("its driver's admin queues are of unusual sizes")
    }

    pub fn is_idle(&self) -> bool {
        self.was_used
            && !self.is_held()
            && self.is_drained()
            && self.acknowledged == self.completions.cursor.index
    }

    /// Whether the guest reads its completions only when an interrupt that we can mask tells it
    /// to. A queue without MSI-X may also be the firmware's, in memory that an OS has since taken.
    pub fn can_be_borrowed(&self) -> bool {
        let has_room = self.event_ids.len() < self.completions.cursor.entries as usize;
        self.began_with_msi_x && !self.shares_vector && has_room
    }

    pub fn laps(&self) -> Laps {
        Laps::new(self.submissions, self.completions, &self.event_ids)
    }
}
