//! Taking our queue pair out of a controller that the guest is using.
//!
//! That takes laps of the admin queue, which the guest must not be reading meanwhile. Where that
//! cannot be made sure, the pair stays until the guest's next reset: it has no interrupt, nobody
//! rings it, the guest was never told of it, and its memory stays reserved.

use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{Clock, GuestMemory, Registers};

use super::Nvme;
use super::laps::{Laps, Script};
use super::life::{Owner, Phase};

/// Admin commands come in bursts, and the guest writes one to its queue with no word to us.
pub const LULL: Duration = Duration::from_millis(100);

/// How long we wait for such a lull.
const PATIENCE: Duration = Duration::from_secs(5);

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    pub(super) fn unequip(&mut self) {
        let now = self.clock.now();
        let since = *self.withdrawal.get_or_insert(now);
        let (Phase::Running, Owner::Guest, Some(admin)) = (&self.phase, self.owner, &self.admin)
        else {
            return;
        };
        if !self.equipped || self.worker.has_job() {
            return;
        }
        let possible = self.is_open() && admin.can_be_borrowed() && self.vector.is_msi_x();
        if possible && admin.is_idle() && now >= self.admin_used_at + LULL {
            self.vector.mask(&self.controller);
            let script = Script::new(self.worker.pair.deletion());
            (self.phase, self.progress_at) = (Phase::Unequipping(script, admin.laps()), now);
        } else if !possible || now > since + PATIENCE {
            self.worker.pair.wipe();
            (self.equipped, self.abandoned) = (false, true);
        }
    }

    pub(super) fn while_unequipping(&mut self, mut script: Script, mut laps: Laps, now: Duration) {
        let result = self.run_laps(&mut laps, &mut script, now);
        let leaves_events = laps.leaves_events();
        self.phase = Phase::Unequipping(script, laps);
        match (result, &self.admin) {
            (Poll::Ready(Ok(())), Some(admin)) => {
                if !leaves_events {
                    self.vector.discard_pending(self.worker.pair.sink());
                    // An event may have lost its interrupt just now. More laps raise another.
                    if admin.completions.peek(&self.guest).is_some() {
                        self.phase = Phase::Unequipping(Script::default(), admin.laps());
                        return;
                    }
                }
                self.vector.unmask(&self.controller);
                (self.phase, self.equipped) = (Phase::Running, false);
            }
            (Poll::Ready(Err(error)), _) => self.stop(Some(error)),
            _ => {}
        }
    }
}
