//! Giving a saved state to a controller that no guest has used.

use alloc::collections::BTreeSet;
use alloc::vec::Vec;
use core::iter;

use lostwax_hal::{Clock, GuestMemory, Registers};

use super::admin::AdminQueue;
use super::command::{Command, feature};
use super::held::IoQueues;
use super::laps::{LONGEST, Script};
use super::life::{Owner, Phase};
use super::pump::{ASTRAY, Pump, SILENT};
use super::regs::{self, ADMIN, Config};
use super::setup::Setup;
use super::state::{Standing, State};
use super::traffic::{Flow, Traffic};
use super::vector::Vector;
use super::{Nvme, probe};
use crate::storage::movable::wait;

/// How often we renew the event requests, if the new controller has events of its own to report.
const EVENT_ROUNDS: usize = 8;

impl<R: Registers + Clone, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    pub(super) fn rebuild(&mut self, state: &State, setup: Setup) -> Result<(), &'static str> {
        let mut admin = AdminQueue::new(&self.guest, state.admin_queues, true).ok_or(ASTRAY)?;
        admin.vet()?;
        let others = setup.pairs().filter_map(|pair| pair.vector());
        let numbers: BTreeSet<u16> = others.chain([0]).collect();
        let vectors = numbers.iter().map(|&number| self.vector.sibling(number));
        let vectors: Option<Vec<Vector<R>>> = vectors.collect();
        let mut vectors = vectors.ok_or("the new one has too few interrupt vectors")?;

        probe::stop(&self.controller, &self.clock).or(Err(SILENT))?;
        self.worker.interrupt();
        self.forget_queues();
        self.enable(state)?;
        (vectors.iter_mut()).for_each(|vector| vector.mask(&self.controller));
        self.rebuild_admin(state, &setup, &mut admin)?;
        self.rebuild_pairs(state, &setup)?;
        if state.masked_interrupts != 0 {
            (self.controller.block).write(regs::MASK_INTERRUPTS, state.masked_interrupts);
        }
        for (number, vector) in numbers.into_iter().zip(&mut vectors) {
            vector.discard_pending(self.worker.pair.sink());
            if state
                .masked_interrupts
                .checked_shr(number.into())
                .unwrap_or(0)
                & 1
                == 0
            {
                vector.unmask(&self.controller);
            }
        }

        (admin.setup, self.caching) = (setup, state.caching);
        self.admin = Some(admin);
        (self.equipped, self.abandoned, self.os_has_started) = (true, false, true);
        self.take_charge();
        Ok(())
    }

    fn enable(&mut self, state: &State) -> Result<(), &'static str> {
        let (controller, config) = (&self.controller, Config::from_bits_retain(state.config));
        controller.place_admin_queues(state.admin_queues);
        let config = (config - Config::ENTRY_SIZES) | Config::STANDARD_ENTRIES;
        controller.block.set(regs::CONFIG, config);
        let ready = wait(&self.clock, controller.ready_timeout, || {
            controller.is_ready()
        });
        self.phase = Phase::Running;
        ready.then_some(()).ok_or(SILENT)
    }

    fn rebuild_admin(
        &mut self,
        state: &State,
        setup: &Setup,
        admin: &mut AdminQueue,
    ) -> Result<(), &'static str> {
        let [allocate, our_completions, our_submissions] = self.worker.pair.creation();
        let cache = Command::set_feature(feature::WRITE_CACHE, state.caching.into());
        let cache = self.identity.has_write_cache().then_some(cache);
        let machine = (&self.controller, &self.guest, &self.clock);
        let mut pump = Pump::new(machine, ADMIN, (admin.submissions, admin.completions))?;

        let completions = setup.pairs().map(|pair| pair.completions);
        let submissions = setup.pairs().map(|pair| pair.submissions);
        let created = pump.run(cache.into_iter().chain([allocate]))?
            && pump.run(completions.chain([our_completions]))?
            && pump.run(submissions.chain([our_submissions]))?;
        if !created {
            return Err("the new one refuses the driver's queues, or its write cache setting");
        }
        if !pump.run(setup.features())? {
            log::warn!("the new NVMe controller lacks a feature that the guest had set");
        }
        for _ in 0..EVENT_ROUNDS {
            for &id in &state.events {
                if !pump.events.contains(&id) {
                    pump.await_event(Command::await_event().with_id(id), Script::padding())?;
                }
            }
            if pump.events.len() < state.events.len() {
                continue;
            }
            let padding = distance(&pump, &state.admin)?;
            pump.run(iter::repeat_n(Script::padding(), padding))?;
            if pump.events.len() == state.events.len() {
                (admin.submissions, admin.completions) = pump.finish()?;
                admin.submissions.stand_at(state.admin.head);
                admin.event_ids.clone_from(&state.events);
                return Ok(());
            }
        }
        Err("the new one does not keep the driver's event requests")
    }

    fn rebuild_pairs(&mut self, state: &State, setup: &Setup) -> Result<(), &'static str> {
        // A flush is sure to exist, and far slower than a hint that says nothing.
        let padding = match self.identity.has_dataset_management() {
            true => Command::hint(self.namespace.id).with_page(self.worker.pair.sink()),
            false => Command::flush(self.namespace.id),
        };
        let (mut io, mut traffic) = (IoQueues::default(), Traffic::default());
        for (pair, standing) in setup.pairs().zip(&state.pairs) {
            let machine = (&self.controller, &self.guest, &self.clock);
            let mut pump = Pump::new(machine, pair.queue(), self.rings(pair)?)?;
            pump.run(iter::repeat_n(padding, standing.position as usize))?;
            let (mut submissions, completions) = pump.finish()?;
            submissions.stand_at(standing.head);
            for (index, command) in (standing.head..).zip(&standing.held) {
                let index = index % submissions.entries;
                (submissions.store(&self.guest, index, command)).or(Err(ASTRAY))?;
            }
            io.add(pair.queue(), submissions);
            io.submit(pair.queue(), standing.tail);
            traffic.flows.insert(pair.queue(), Flow::new(completions));
        }
        (self.io, self.traffic, self.owner) = (io, Some(traffic), Owner::Guest);
        Ok(())
    }
}

/// How many commands bring both queues to where they should stand.
fn distance<R, M, C>(pump: &Pump<R, M, C>, goal: &Standing) -> Result<usize, &'static str> {
    let (submissions, cursor) = (&pump.submissions, pump.completions.cursor);
    let arrives = |steps: &u32| {
        (submissions.passed + steps) % submissions.entries == goal.head
            && (cursor.position() + steps) % (2 * cursor.entries) == goal.position
    };
    let steps = (0..LONGEST).find(arrives).map(|steps| steps as usize);
    steps.ok_or("its admin queues are out of step")
}
