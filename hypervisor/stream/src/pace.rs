//! How much time the background may take from the guest.

use core::time::Duration;

/// A guest that used the disk this recently is in the middle of something, such as its boot.
const DISK_CALM: Duration = Duration::from_secs(3);

/// The background saves up its share of at most this much time.
const MAX_SAVINGS: Duration = Duration::from_millis(64);

/// Whose time a poll runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// The guest has halted this CPU, and most of its others.
    Idle,
    /// The guest has halted this CPU, but it probably shares a core with a busy one.
    Spare,
    /// The guest has work for this CPU, and is waiting to get it back.
    Borrowed,
}

impl Turn {
    /// While the guest is at work, the background gets one part in this many of such time. It is
    /// never none, so that the copy always ends.
    fn share(self) -> u32 {
        match self {
            Self::Idle | Self::Spare => 32,
            Self::Borrowed => 64,
        }
    }
}

#[derive(Default)]
pub(crate) struct Pace {
    calm_from: Duration,
    /// Until then, the guest has not earned back what the background took.
    paid_until: Duration,
}

impl Pace {
    pub fn guest_used_disk(&mut self, now: Duration) {
        self.calm_from = now + DISK_CALM;
    }

    /// Whether this turn costs the guest nothing.
    pub fn is_free(&self, turn: Turn, now: Duration) -> bool {
        turn == Turn::Idle && now >= self.calm_from
    }

    pub fn has_credit(&self, now: Duration) -> bool {
        now >= self.paid_until
    }

    /// The background kept the guest from a CPU, or from the disk, from `start` until `end`.
    pub fn charge(&mut self, turn: Turn, start: Duration, end: Duration) {
        let oldest = start.saturating_sub(MAX_SAVINGS);
        // One slow operation, such as a flush, must not silence the heartbeat for long.
        let latest = end + Duration::from_secs(1);
        let cost = end.saturating_sub(start) * turn.share();
        self.paid_until = (self.paid_until.max(oldest) + cost).min(latest);
    }
}
