//! When the rounds have done enough, and how much to slow a guest that outruns them.

use core::time::Duration;

use crate::Failure;

/// The guest is held for these shares of the time, in percent, one after the other.
const THROTTLES: [u8; 7] = [0, 30, 50, 70, 85, 92, 97];
/// Rounds at the last of them that may fail to gain.
const LAST_CHANCES: usize = 10;
/// So little is left after any round, and another would not shorten the pause.
const NEGLIGIBLE_BYTES: u64 = 768 << 10;
/// A shorter round measures its own overheads, and not the link.
const TELLING_BYTES: u64 = 1 << 20;
/// The guest's time between two holds, and the longest hold.
const SHORTEST_RUN: Duration = Duration::from_millis(2);
const LONGEST_HOLD: Duration = Duration::from_millis(100);

pub(crate) struct Pace {
    downtime: Duration,
    /// Before compression.
    bytes_per_second: u64,
    last_remaining: u64,
    setbacks: usize,
}

impl Pace {
    pub fn new(downtime: Duration) -> Self {
        Self {
            downtime,
            bytes_per_second: 0,
            last_remaining: u64::MAX,
            setbacks: 0,
        }
    }

    pub fn throttle_percent(&self) -> u8 {
        THROTTLES[self.setbacks.min(THROTTLES.len() - 1)]
    }

    /// How long to hold a guest that has run for this long, if at all.
    pub fn hold_after(&self, run: Duration) -> Option<Duration> {
        let share = u32::from(self.throttle_percent());
        (share > 0 && run >= SHORTEST_RUN).then(|| (run * share / (100 - share)).min(LONGEST_HOLD))
    }

    /// A round has sent this much that was not zeros.
    pub fn measure(&mut self, bytes: u64, time: Duration) {
        let rate = (u128::from(bytes) * 1_000_000 / time.as_micros().max(1)) as u64;
        if bytes >= TELLING_BYTES || rate > self.bytes_per_second {
            self.bytes_per_second = rate;
        }
    }

    /// Whether to send this much in the pause, and not in another round.
    pub fn is_enough(&self, remaining: u64) -> bool {
        remaining <= NEGLIGIBLE_BYTES || (self.fits(remaining) && !self.gains(remaining))
    }

    pub fn begin_round(&mut self, remaining: u64) -> Result<(), Failure> {
        self.setbacks += usize::from(!self.fits(remaining) && !self.gains(remaining));
        self.last_remaining = remaining;
        match self.setbacks < THROTTLES.len() + LAST_CHANCES {
            true => Ok(()),
            false => Err(Failure::Outrun),
        }
    }

    pub fn relax(&mut self) {
        (self.last_remaining, self.setbacks) = (u64::MAX, 0);
    }

    /// Half of the downtime is left for the devices, the flushes and the hand-over.
    fn fits(&self, remaining: u64) -> bool {
        let budget = u128::from(self.bytes_per_second) * self.downtime.as_millis() / 2000;
        remaining <= NEGLIGIBLE_BYTES || u128::from(remaining) <= budget
    }

    fn gains(&self, remaining: u64) -> bool {
        remaining < self.last_remaining / 4 * 3
    }
}
