//! Driving one of the guest's queue pairs, newly created, to where the guest believes it to stand.
//!
//! Indices and phase tags cannot be set, so commands of our own go through the queues. The guest's
//! entries are kept aside meanwhile.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Clock, GuestMemory, GuestPhys, Registers};

use super::command::{Command, Completion};
use super::regs::{Controller, Doorbell};
use super::ring::{Completions, Submissions};
use crate::storage::movable::wait;

pub const ASTRAY: &str = "one of its queues is not in the guest's memory";
pub const SILENT: &str = "it does not answer";

/// For one batch of commands that do next to nothing.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A copy of some of the guest's memory.
pub struct Keepsake(GuestPhys, Vec<u8>);

impl Keepsake {
    pub fn take(
        guest: &impl GuestMemory,
        (base, length): (GuestPhys, usize),
    ) -> Result<Self, &'static str> {
        let mut bytes = vec![0; length];
        guest.read(base, &mut bytes).or(Err(ASTRAY))?;
        Ok(Self(base, bytes))
    }

    pub fn put_back(&self, guest: &impl GuestMemory) -> Result<(), &'static str> {
        guest.write(self.0, &self.1).or(Err(ASTRAY))
    }
}

pub struct Pump<'a, R, M, C> {
    controller: &'a Controller<R>,
    guest: &'a M,
    clock: &'a C,
    queue: u16,
    pub submissions: Submissions,
    pub completions: Completions,
    kept: [Keepsake; 2],
    /// The ids of the event requests that the controller has.
    pub events: Vec<u16>,
}

impl<'a, R: Registers, M: GuestMemory, C: Clock> Pump<'a, R, M, C> {
    pub fn new(
        (controller, guest, clock): (&'a Controller<R>, &'a M, &'a C),
        queue: u16,
        (submissions, completions): (Submissions, Completions),
    ) -> Result<Self, &'static str> {
        let kept = [
            Keepsake::take(guest, submissions.extent())?,
            Keepsake::take(guest, completions.extent())?,
        ];
        completions.clear(guest).or(Err(ASTRAY))?;
        Ok(Self {
            controller,
            guest,
            clock,
            queue,
            submissions,
            completions,
            kept,
            events: Vec::new(),
        })
    }

    /// Runs commands that may end in any order, and says whether all succeeded.
    pub fn run(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<bool, &'static str> {
        self.run_behind(0, commands)
    }

    /// The command behind the request shows that the controller has fetched it.
    pub fn await_event(&mut self, request: Command, behind: Command) -> Result<(), &'static str> {
        (self.submissions.pass(self.guest, &request)).or(Err(ASTRAY))?;
        self.events.push(request.id);
        self.run_behind(1, [behind]).map(drop)
    }

    /// Gives the guest its entries back.
    pub fn finish(self) -> Result<(Submissions, Completions), &'static str> {
        (self.kept.iter()).try_for_each(|kept| kept.put_back(self.guest))?;
        Ok((self.submissions, self.completions))
    }

    fn run_behind(
        &mut self,
        unrung: usize,
        commands: impl IntoIterator<Item = Command>,
    ) -> Result<bool, &'static str> {
        let room = self.submissions.entries as usize - 1 - unrung;
        let (mut commands, mut succeeded) = (commands.into_iter(), true);
        loop {
            let ids = (0..u16::MAX).filter(|id| !self.events.contains(id));
            let mut in_flight = 0;
            for (id, command) in ids.take(room).zip(&mut commands) {
                (self.submissions.pass(self.guest, &command.with_id(id))).or(Err(ASTRAY))?;
                in_flight += 1;
            }
            if in_flight == 0 {
                return Ok(succeeded);
            }
            let doorbell = Doorbell::Submitted(self.queue);
            self.controller.ring(doorbell, self.submissions.passed);
            let ended = wait(self.clock, TIMEOUT, || {
                in_flight -= self.reap(in_flight, |entry| succeeded &= entry.outcome().is_ok());
                in_flight == 0
            });
            if !ended {
                return Err(SILENT);
            }
        }
    }

    /// Takes up to `most` completions, apart from those of event requests, and says how many.
    fn reap(&mut self, most: usize, mut each: impl FnMut(Completion)) -> usize {
        let (before, mut taken) = (self.completions.cursor.position(), 0);
        while taken < most
            && let Some(entry) = self.completions.peek(self.guest)
        {
            self.completions.cursor.advance();
            match self.events.iter().position(|&id| id == entry.id) {
                Some(at) => _ = self.events.swap_remove(at),
                None => {
                    each(entry);
                    taken += 1;
                }
            }
        }
        if self.completions.cursor.position() != before {
            let doorbell = Doorbell::Acknowledged(self.queue);
            self.controller
                .ring(doorbell, self.completions.cursor.index);
        }
        taken
    }
}
