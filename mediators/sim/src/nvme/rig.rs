//! A driver that is now like Linux's and now like EDK2's, and that can be stopped at any access.

mod flights;
mod programs;

use std::collections::VecDeque;
use std::mem;

use fastrand::Rng;
use lostwax_mediators::storage::{Busy, Mediator, Place};

use super::controller::{Controller, Model, WriteZeroes, register};
use super::spec::*;
use crate::clock::FakeClock;
use crate::medium::Medium;
use crate::rig::{Command, Completion, Rig};
use flights::{Flights, Purpose};
use programs::{Action, Signal};

pub struct NvmeRig {
    controller: Controller,
    mediator: Box<dyn Mediator>,
    random: Rng,
    flights: Flights,
    /// What the driver does before it takes another command.
    program: VecDeque<Action>,
    /// Doorbell writes, which come before all else.
    doorbells: VecDeque<(Place, u32)>,
    signal: Signal,
    submitted: VecDeque<(u64, Command)>,
    reset_wanted: bool,
}

impl Rig for NvmeRig {
    fn power_on(medium: Medium, clock: FakeClock, seed: u64) -> Self {
        use WriteZeroes::*;
        let mut random = Rng::with_seed(seed);
        let model = Model {
            queues: pick(&mut random, &[3, 8, 300]),
            depth: pick(&mut random, &[8, 2048]),
            mdts: pick(&mut random, &[0, 5, 7]),
            doorbell_stride: random.u32(..3),
            write_cache: medium.is_caching() || random.bool(),
            write_zeroes: match random.u8(..8) {
                0 => pick(&mut random, &[Absent, Ignored, Refused]),
                _ => Works,
            },
            table_bar: pick(&mut random, &[0, 4]),
            seed,
            ..Model::default()
        };
        let flights = Flights::new(medium.sector_bytes());
        let controller = Controller::new(model, vec![medium], clock);
        let mut rig = Self {
            mediator: controller.probe().remove(0).expect("a sound controller"),
            controller,
            random,
            flights,
            program: VecDeque::new(),
            doorbells: VecDeque::new(),
            signal: Signal::None,
            submitted: VecDeque::new(),
            reset_wanted: false,
        };
        rig.plan_start();
        rig
    }

    fn mediator(&mut self) -> &mut dyn Mediator {
        &mut *self.mediator
    }

    fn submit(&mut self, id: u64, command: Command) {
        self.submitted.push_back((id, command));
    }

    fn reset(&mut self) {
        self.reset_wanted = true;
    }

    fn step_driver(&mut self) -> Vec<Completion> {
        self.controller.set_free_running(false);
        self.controller.take_log();
        self.handle_interrupts();
        for _ in 0..self.random.usize(1..=16) {
            if self.act() != Ok(true) {
                break;
            }
        }
        mem::take(&mut self.flights.completions)
    }

    fn step_controller(&mut self) {
        if self.random.u8(..) == 0 {
            self.controller.raise_event();
        }
        for _ in 0..self.random.usize(1..=8) {
            self.controller.step();
        }
    }
}

/// The power goes before the mediator does.
impl Drop for NvmeRig {
    fn drop(&mut self) {
        self.controller.reset_function();
    }
}

impl NvmeRig {
    /// Does the next thing, and says whether more may follow at once.
    fn act(&mut self) -> Result<bool, Busy> {
        if let Some(&(place, value)) = self.doorbells.front() {
            self.mediator.guest_write(place, value)?;
            self.doorbells.pop_front();
            return Ok(true);
        }
        let went_on = match self.program.front().copied() {
            Some(action) => self.perform(action)?,
            None if mem::take(&mut self.reset_wanted) => {
                self.plan_reset();
                true
            }
            None => self.take_command(),
        };
        // A real driver looks when a command times out.
        if !went_on
            && self.flights.is_up()
            && self.mediator.guest_read(register(CSTS))? & CSTS_CFS != 0
        {
            self.plan_recovery();
        }
        Ok(went_on)
    }

    fn take_command(&mut self) -> bool {
        let Some((id, command)) = self.submitted.pop_front() else {
            return false;
        };
        match command {
            Command::SetWriteCache(on) => {
                let entry = Entry::admin(SET_FEATURES, &[VOLATILE_WRITE_CACHE, on.into()]);
                let queued = self.flights.has_admin_room();
                match queued {
                    true => self.send_admin(entry, Purpose::Command(id)),
                    false => self.submitted.push_front((id, command)),
                }
                return queued;
            }
            Command::Shutdown if self.flights.is_idle() => self.plan_shutdown(id),
            _ => match self
                .flights
                .issue(&self.controller, id, &command, &mut self.random)
            {
                Some(doorbell) => self.doorbells.push_back(doorbell),
                None => {
                    self.submitted.push_front((id, command));
                    return false;
                }
            },
        }
        true
    }

    fn send_admin(&mut self, entry: Entry, purpose: Purpose) {
        let doorbell = self.flights.send_admin(&self.controller, entry, purpose);
        self.doorbells.push_back(doorbell);
    }

    /// A queue is read only when there is a reason to, so a lost interrupt is a hang.
    fn handle_interrupts(&mut self) {
        let messages = self.controller.take_interrupts();
        let pin = self.controller.pci(|pci| pci.is_pin_raised());
        // A driver that polls does so once its doorbell write has ended.
        let polls = self.doorbells.is_empty();
        for queue in self.flights.queue_ids() {
            let called = match self.signal {
                Signal::Vectors => messages.contains(&queue.into()),
                Signal::OneVector => !messages.is_empty(),
                Signal::Pin => pin,
                Signal::None => polls && self.flights.awaits(queue),
            };
            if called {
                let doorbell = self.flights.reap(&self.controller, queue);
                let stray = self.signal == Signal::Vectors && doorbell.is_none();
                assert!(!stray, "an interrupt with no completion on queue {queue}");
                self.doorbells.extend(doorbell);
            }
        }
        if self.flights.takes_event() && self.program.is_empty() {
            self.program.push_back(Action::RequestEvent);
        }
    }
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}
