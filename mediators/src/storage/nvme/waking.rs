//! Taking up a controller that the guest has had to itself, while its CPUs are stopped.

use alloc::vec::Vec;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{Clock, GuestMemory, Registers};

use super::Nvme;
use super::command::{Command, feature};
use super::held::IoQueues;
use super::laps::Script;
use super::life::{Owner, Phase};
use super::pump::{ASTRAY, Keepsake, SILENT};
use super::regs::{self, Config, Status};
use super::ring::{Completions, Submissions};
use super::setup::{GuestPair, Setup};
use super::traffic::{Flow, Traffic};
use super::withdrawal::LULL;
use crate::storage::movable::{PATIENCE, wait};

const UNFOLLOWED: &str = "no driver has started it in our sight; reset it in the guest, or reboot";

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    /// The admin queue's doorbells went unseen. After a lull, the driver has rung for what it
    /// wrote and acknowledged what was completed.
    pub(super) fn is_ready_to_wake(&mut self) -> bool {
        let now = self.clock.now();
        if self.followed().is_none() {
            return true;
        }
        if now < self.admin_used_at + LULL {
            return false;
        }
        if self.finish_draft() {
            self.admin_used_at = now;
            return false;
        }
        let Some(admin) = self.followed().filter(|admin| admin.is_drained()) else {
            return false;
        };
        let is_caught_up = |pair: GuestPair| {
            let found = self.rings(pair).map(|(_, completions)| completions);
            let found = found.ok().and_then(|ring| ring.found(&self.guest));
            found.is_none_or(|ring| ring.last_head(&self.guest) == Some(ring.cursor.index))
        };
        let caught_up = || admin.setup.pairs().all(is_caught_up);
        self.vet(&admin.setup).is_err() || wait(&self.clock, 4 * PATIENCE, caught_up)
    }

    pub(super) fn wake(&mut self) -> Result<(), &'static str> {
        let admin = self.followed().ok_or(UNFOLLOWED)?;
        let block = &self.controller.block;
        let (config, status) = (block.get(regs::CONFIG), block.get(regs::STATUS));
        if !status.contains(Status::READY) || status.contains(Status::FATAL) {
            return Err("it is not running");
        }
        if config.intersects(Config::PAGE_SIZE) {
            return Err("its driver uses pages larger than 4 KiB");
        }
        if !admin.is_drained() || admin.draft.is_some() {
            return Err("its driver is busy with it");
        }
        self.vet(&admin.setup)?;
        admin.vet()?;

        let (mut io, mut traffic) = (IoQueues::default(), Traffic::default());
        for pair in admin.setup.pairs() {
            let (mut submissions, completions) = self.rings(pair)?;
            let completions = completions.found(&self.guest).ok_or(ASTRAY)?;
            submissions.stand_at(completions.cursor.index);
            io.add(pair.queue(), submissions);
            let flow = Flow::found(completions, self.clock.now());
            traffic.flows.insert(pair.queue(), flow);
        }
        self.equip_in_place()?;
        (self.io, self.traffic) = (io, Some(traffic));
        self.take_charge();
        Ok(())
    }

    pub(super) fn vet(&self, setup: &Setup) -> Result<(), &'static str> {
        match self.alone && !setup.reshaped {
            true => setup.vet(self.worker.pair.queue),
            false => Err("it has a second namespace, or the guest has changed its namespaces"),
        }
    }

    /// As they are when newly created.
    pub(super) fn rings(
        &self,
        pair: GuestPair,
    ) -> Result<(Submissions, Completions), &'static str> {
        let submissions = Submissions::new(&self.guest, pair.submissions.pages[0], pair.entries());
        let completions = Completions::new(&self.guest, pair.completions.pages[0], pair.entries());
        submissions.zip(completions).ok_or(ASTRAY)
    }

    /// Mediates a running controller from here on, as if the guest had started it through us.
    pub(super) fn take_charge(&mut self) {
        if let Some(admin) = &mut self.admin {
            admin.take_charge(self.vector.is_msi_x());
        }
        self.wishes.config = self.controller.block.get(regs::CONFIG);
        self.wishes.admin_queues = self.controller.admin_queues();
        self.wishes.failed = false;
        (self.phase, self.owner) = (Phase::Running, Owner::Guest);
        (self.usable, self.reconfigured, self.withdrawal) = (true, false, None);
        (self.progress_at, self.resume_at) = (self.clock.now(), Duration::ZERO);
        self.applied = Some(self.granted());
    }

    /// Creates our queue pair, and asks about the write cache.
    fn equip_in_place(&mut self) -> Result<(), &'static str> {
        let deletion = self.worker.pair.deletion();
        let deletion = deletion
            .into_iter()
            .filter(|_| self.abandoned || self.equipped);
        let cache = Command::get_feature(feature::WRITE_CACHE);
        let cache = self.identity.has_write_cache().then_some(cache);
        let mut commands: Vec<Command> = deletion.collect();
        let creation = commands.len();
        commands.extend(self.worker.pair.creation().into_iter().skip(1).chain(cache));
        let mut script = Script::new(commands);

        self.abandoned = true;
        self.vector.mask(&self.controller);
        let result = self.lap_through(&mut script);
        self.vector.unmask(&self.controller);
        result?;
        let outcome = |step: usize| script.answers.get(creation + step)?.outcome().ok();
        if outcome(0).and(outcome(1)).is_none() {
            return Err("it gives us no queue pair beside its driver's");
        }
        self.caching = outcome(2).is_some_and(|value| value & 1 != 0);
        (self.equipped, self.abandoned) = (true, false);
        Ok(())
    }

    /// The admin queue's interrupt must be masked.
    fn lap_through(&mut self, script: &mut Script) -> Result<(), &'static str> {
        while script.next().is_some() {
            let admin = self.admin.as_ref().ok_or(UNFOLLOWED)?;
            let (mut laps, is_shared) = (admin.laps(), admin.is_vector_shared());
            // The driver may have been stopped before it read the last of them.
            let kept = Keepsake::take(&self.guest, admin.completions.extent())?;
            self.progress_at = self.clock.now();
            loop {
                if let Poll::Ready(result) = self.run_laps(&mut laps, script, self.clock.now()) {
                    break result.or(Err(SILENT))?;
                }
            }
            if laps.leaves_events() {
                let is_done = script.next().is_none();
                return is_done.then_some(()).ok_or("it is reporting events");
            }
            kept.put_back(&self.guest)?;
            // Better one interrupt too many than the loss of an I/O queue's.
            if !is_shared {
                self.vector.discard_pending(self.worker.pair.sink());
            }
        }
        Ok(())
    }
}
