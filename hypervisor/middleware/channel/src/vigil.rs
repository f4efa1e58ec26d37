//! When to look at the queues unasked, and so spare the guest a kick.
//!
//! Linux kicks for each 64 KiB that it sends, and for the credit that it gives back after a read.
//! While such a packet is due, kicks stay off, and the device naps between looks. A slow guest leaves
//! gaps of milliseconds, which is too long to spin.

use std::time::{Duration, Instant};

/// After so long a silence, the guest is asked to kick again.
const PATIENCE: Duration = Duration::from_millis(10);
const SHORTEST_NAP: Duration = Duration::from_micros(50);
/// A nap is this part of the silence so far, which bounds what it adds to the guest's own delay.
const PARTS: u32 = 8;

#[derive(Default)]
pub struct Vigil {
    since: Option<Instant>,
}

impl Vigil {
    /// After packets have moved.
    pub fn note(&mut self, is_more_due: bool, now: Instant) {
        self.since = is_more_due.then_some(now);
    }

    /// `None` if it is time for kicks.
    pub fn nap(&self, now: Instant) -> Option<Duration> {
        let silence = now.saturating_duration_since(self.since?);
        (silence < PATIENCE).then(|| SHORTEST_NAP.max(silence / PARTS))
    }
}
