//! Starting and stopping the controller, for the guest and for us, with our queue pair in it.
//!
//! The guest's writes to the registers that do this are only wishes. Each step here brings the
//! controller closer to them.

use core::mem;
use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{Clock, DiskError, GuestMemory, Registers, Verdict};

use super::Nvme;
use super::admin::AdminQueue;
use super::command::{Command, feature};
use super::laps::{Laps, Script};
use super::regs::{self, Config};

/// As long as Linux gives a command.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Whose admin queue the controller has, or last had.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// Before there is a guest, and while the guest leaves the controller off.
    Us,
    Guest,
}

pub enum Phase {
    Off,
    Starting,
    /// Creating our queue pair, through the guest's admin queue if there are laps.
    Equipping(Script, Option<Laps>),
    Running,
    Unequipping(Script, Laps),
    /// The error ends our operation, which is otherwise issued again.
    Stopping(Option<DiskError>),
}

/// What the guest has written to the registers that start and stop the controller.
pub struct Wishes {
    pub config: Config,
    pub admin_queues: [u32; 5],
    /// We could not start the controller as asked, or had to stop it. The guest sees a fatal error.
    pub failed: bool,
}

impl Wishes {
    pub fn wants_controller(&self) -> bool {
        self.config.contains(Config::ENABLE) && !self.failed
    }
}

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    /// Takes every step that needs no waiting.
    pub(super) fn advance(&mut self) {
        let now = self.clock.now();
        loop {
            let before = mem::discriminant(&self.phase);
            match mem::replace(&mut self.phase, Phase::Off) {
                Phase::Off => self.while_off(now),
                Phase::Starting => self.while_starting(now),
                Phase::Equipping(script, laps) => self.while_equipping(script, laps, now),
                Phase::Running => self.while_running(now),
                Phase::Unequipping(script, laps) => self.while_unequipping(script, laps, now),
                Phase::Stopping(error) => self.while_stopping(error),
            }
            if mem::discriminant(&self.phase) == before {
                return;
            }
            self.progress_at = now;
        }
    }

    /// Whether we may start the controller for ourselves, if it is off.
    pub(super) fn may_take(&self, now: Duration) -> bool {
        let wanted = match self.shutdown.verdict {
            None => now >= self.settled_at,
            Some(verdict) => verdict == Verdict::Hold,
        };
        wanted && self.usable && self.withdrawal.is_none() && !self.wishes.wants_controller()
    }

    /// Resets the controller, and with it the guest's queues.
    pub(super) fn stop(&mut self, error: Option<DiskError>) {
        self.controller.disable();
        if let Phase::Equipping(_, Some(laps)) | Phase::Unequipping(_, laps) = &mut self.phase {
            laps.give_back(&self.guest).unwrap_or(());
        }
        self.unmask_quietly();
        self.remove_queues(|_| true);
        if let Some((traffic, admin)) = self.traffic.as_mut().zip(self.admin.as_ref()) {
            traffic.retired.push(admin.completions.extent());
        }
        self.abandoned = false;
        self.cache_off.lower();
        self.worker.interrupt();
        self.wishes.failed |= error.is_some() && self.owner == Owner::Guest;
        (self.admin, self.applied, self.equipped) = (None, None, false);
        self.phase = Phase::Stopping(error);
        self.progress_at = self.clock.now();
    }

    /// A function-level reset or a change of power state stops the controller with no word to us.
    pub(super) fn notice_reset(&mut self) {
        let enabled = || self.controller.block.get(regs::CONFIG) & Config::ENABLE == Config::ENABLE;
        if !matches!(self.phase, Phase::Off | Phase::Stopping(_)) && !enabled() {
            self.wishes.config = Config::empty();
            self.shutdown.lower();
            self.stop(None);
        }
    }

    pub(super) fn is_overdue(&self, now: Duration) -> bool {
        now > self.progress_at + COMMAND_TIMEOUT
    }

    /// The guest's configuration, as far as the controller may have it now.
    pub(super) fn granted(&self) -> Config {
        // A driver may leave the entry sizes until it creates queues, which is after we do.
        let mut config = (self.wishes.config - Config::ENTRY_SIZES) | Config::STANDARD_ENTRIES;
        if !self.shutdown.has_passed() || !self.worker.pair.is_idle() {
            config -= Config::SHUTDOWN;
        }
        config.set(Config::ENABLE, self.admin.is_some());
        config
    }

    pub(super) fn unmask_quietly(&mut self) {
        if self.vector.is_masked() {
            self.vector.discard_pending(self.worker.pair.sink());
            self.vector.unmask(&self.controller);
        }
    }

    fn apply_config(&mut self) {
        let config = self.granted();
        if self.applied.replace(config) != Some(config) {
            self.controller.block.set(regs::CONFIG, config);
        }
    }

    fn while_off(&mut self, now: Duration) {
        if self.worker.has_job() && self.may_take(now) {
            self.own_admin.enable(&self.controller);
            (self.owner, self.phase, self.applied) = (Owner::Us, Phase::Starting, None);
            return;
        }
        if self.applied.is_none() {
            self.controller.place_admin_queues(self.wishes.admin_queues);
        }
        if self.wishes.wants_controller() {
            let small_pages = !self.wishes.config.intersects(Config::PAGE_SIZE);
            let admin = AdminQueue::new(&self.guest, self.wishes.admin_queues, self.os_has_started);
            self.admin = admin.filter(|admin| small_pages && !admin.laps().are_too_long());
            self.wishes.failed = self.admin.is_none();
        }
        if self.admin.is_some() {
            (self.owner, self.phase) = (Owner::Guest, Phase::Starting);
        }
        self.apply_config();
    }

    fn while_starting(&mut self, now: Duration) {
        self.phase = Phase::Starting;
        if !self.usable || !self.controller.is_ready() {
            if self.owner == Owner::Us && now > self.progress_at + self.controller.ready_timeout {
                self.stop(Some(DiskError::Timeout));
            }
            return;
        }
        // Linux clears its completion queue only after this.
        let cleared = |admin: &AdminQueue| admin.completions.clear(&self.guest).is_ok();
        if !self.admin.as_ref().is_none_or(cleared) {
            return self.stop(Some(DiskError::Timeout));
        }
        self.vector.mask(&self.controller);
        self.admin_used_at = now;
        if let Some(admin) = &mut self.admin {
            admin.began_with_msi_x = self.vector.is_msi_x();
        }
        let cache = self.identity.has_write_cache();
        let cache = cache.then(|| Command::get_feature(feature::WRITE_CACHE));
        let script = Script::new(self.worker.pair.creation().into_iter().chain(cache));
        self.phase = Phase::Equipping(script, self.admin.as_ref().map(AdminQueue::laps));
    }

    fn while_equipping(&mut self, mut script: Script, mut laps: Option<Laps>, now: Duration) {
        let result = match &mut laps {
            Some(laps) => self.run_laps(laps, &mut script, now),
            None => self.run_alone(&mut script, now),
        };
        let outcome = |step: usize| script.answers.get(step).map(|answer| answer.outcome());
        // The last step asks about the write cache. In doubt, only "off" is safe.
        let caching = matches!(outcome(3), Some(Ok(value)) if value & 1 != 0);
        let refused = (0..3).find_map(|step| outcome(step)?.err());
        self.phase = Phase::Equipping(script, laps);
        match (result, refused) {
            (Poll::Pending, _) => {}
            (Poll::Ready(Err(error)), _) => self.stop(Some(error)),
            (_, Some(status)) => self.stop(Some(DiskError::Device(status.into()))),
            (_, None) => {
                self.unmask_quietly();
                (self.phase, self.caching, self.equipped) = (Phase::Running, caching, true);
                self.withdrawal = self.withdrawal.map(|_| now);
            }
        }
    }

    fn run_alone(&mut self, script: &mut Script, now: Duration) -> Poll<Result<(), DiskError>> {
        self.own_admin
            .reap(&self.controller, |answer| script.answers.push(answer));
        match script.next() {
            None => return Poll::Ready(Ok(())),
            Some(command) if self.own_admin.is_idle() => {
                self.own_admin
                    .submit(&self.controller, [command].into_iter());
                self.progress_at = now;
            }
            Some(_) if self.is_overdue(now) => return Poll::Ready(Err(DiskError::Timeout)),
            Some(_) => {}
        }
        Poll::Pending
    }

    pub(super) fn run_laps(
        &mut self,
        laps: &mut Laps,
        script: &mut Script,
        now: Duration,
    ) -> Poll<Result<(), DiskError>> {
        let before = laps.received;
        let result = laps.poll(&self.guest, &self.controller, script);
        if laps.received != before {
            self.progress_at = now;
        }
        match result {
            Poll::Ready(Ok(())) => Poll::Ready(Ok(())),
            Poll::Pending if !self.is_overdue(now) => Poll::Pending,
            _ => Poll::Ready(Err(DiskError::Timeout)),
        }
    }

    fn while_running(&mut self, now: Duration) {
        self.phase = Phase::Running;
        if self.worker.reap(&self.controller) || self.worker.pair.is_idle() {
            self.progress_at = now;
        }
        // Only a reset makes sure that the command does not land later.
        if self.is_overdue(now) {
            return self.stop(Some(DiskError::Timeout));
        }
        match self.owner {
            Owner::Us if !self.may_take(now) => return self.stop(None),
            Owner::Us => {}
            Owner::Guest => self.apply_config(),
        }
        let may_submit = self.is_open() && self.is_settled() && now >= self.resume_at;
        if self.worker.has_commands() && may_submit {
            self.notice_reset();
            if self.equipped {
                self.worker.submit(&self.controller);
            }
        }
    }

    /// Until the controller is no longer ready, a command of ours may yet reach the medium.
    fn while_stopping(&mut self, error: Option<DiskError>) {
        if self.controller.is_ready() {
            self.phase = Phase::Stopping(error);
        } else if let Some(error) = error {
            self.worker.fail(error);
        }
    }
}
