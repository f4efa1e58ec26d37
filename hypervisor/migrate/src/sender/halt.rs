//! The moments for which the guest is stopped: to arm, to end a round, and to slow it down.

use core::task::Poll;
use core::time::Duration;

use lostwax_wire::Step;

use super::{Sender, Stage};
use crate::{Failure, Source};

/// How long the guest runs before a halt that has found it restless is tried again, unless that
/// halt was longer.
const RETRY: Duration = Duration::from_millis(1);
/// An OS that is booting may start CPUs for two minutes.
const ARMING_PATIENCE: Duration = Duration::from_secs(150);
/// The guest's disk stalls meanwhile, and Linux gives a command 30 s.
const DRAINING_PATIENCE: Duration = Duration::from_secs(10);

const DISK_BUSY: &str = "its disk commands do not end";

impl Sender {
    /// Does what it wanted the halt for. The guest goes on afterwards, unless it
    /// [is gone](Self::is_gone). A hand-over takes as long as the image service is down.
    pub fn halted(&mut self, node: &mut impl Source) {
        let began = node.now();
        let result = match self.stage {
            Stage::Arming => self.arm(node),
            Stage::Draining => self.end_round(node),
            Stage::Copying => self.hold(node),
            _ => Ok(()),
        };
        self.released = node.now();
        self.last_halt = self.released.saturating_sub(began);
        if let Err(failure) = result {
            self.fail(self.released, failure);
        }
    }

    pub(super) fn want_halt(&mut self, node: &mut impl Source) -> Poll<Result<(), Failure>> {
        if matches!(self.stage, Stage::Draining) && !node.is_drained() {
            self.persist(node.now(), DISK_BUSY)?;
            return Poll::Pending;
        }
        let rest = self.restless_since.map_or(RETRY, |_| self.last_halt);
        match node.now() >= self.released + rest.max(RETRY) {
            true => Poll::Ready(Ok(())),
            false => Poll::Pending,
        }
    }

    fn persist(&mut self, now: Duration, obstacle: &'static str) -> Result<(), Failure> {
        let patience = match self.stage {
            Stage::Arming => ARMING_PATIENCE,
            _ => DRAINING_PATIENCE,
        };
        match now < *self.restless_since.get_or_insert(now) + patience {
            true => Ok(()),
            false => Err(Failure::Restless(obstacle)),
        }
    }

    fn arm(&mut self, node: &mut impl Source) -> Result<(), Failure> {
        if let Err(obstacle) = node.arm()? {
            return self.persist(node.now(), obstacle);
        }
        (self.stage, self.restless_since, self.ledger.is_shut) = (Stage::Draining, None, true);
        Ok(())
    }

    fn end_round(&mut self, node: &mut impl Source) -> Result<(), Failure> {
        if !node.is_drained() {
            return self.persist(node.now(), DISK_BUSY);
        }
        node.harvest(&mut self.ledger)?;
        match self.progress.step {
            Step::Connecting => {
                self.ledger.disk.mark(0..self.progress.disk_bytes);
                self.copier.disk.absorb(&mut self.ledger.disk);
                self.enter(Step::Disk);
            }
            // Memory changes faster than a disk, so its first round comes second.
            Step::Disk if self.has_memory() => {
                for range in &self.ledger.ram {
                    self.copier.memory.mark(range.clone());
                }
                self.copier.absorb(&mut self.ledger);
                self.enter(Step::Memory);
            }
            _ => {
                self.copier.absorb(&mut self.ledger);
                let remaining = self.copier.remaining_bytes();
                if !self.courier.is_in_touch(node.now()) {
                    // Nobody could end a pause, so nothing is gained by slowing the guest.
                    self.pace.relax();
                } else if self.pace.is_enough(remaining) {
                    return match node.is_quiet() {
                        Ok(()) => self.pause(node),
                        Err(obstacle) => self.persist(node.now(), obstacle),
                    };
                } else {
                    self.pace.begin_round(remaining)?;
                }
                self.progress.throttle_percent = self.pace.throttle_percent();
            }
        }
        (self.stage, self.restless_since, self.ledger.is_shut) = (Stage::Copying, None, false);
        self.round_began = node.now();
        self.progress.rounds = self.progress.rounds.saturating_add(1);
        Ok(())
    }

    fn hold(&mut self, node: &mut impl Source) -> Result<(), Failure> {
        let now = node.now();
        let hold = self.pace.hold_after(now.saturating_sub(self.released));
        let until = now + hold.unwrap_or_default();
        while matches!(self.stage, Stage::Copying) && node.now() < until {
            node.serve();
            if let Poll::Ready(Err(failure)) = self.copy(node) {
                return Err(failure);
            }
        }
        Ok(())
    }
}
