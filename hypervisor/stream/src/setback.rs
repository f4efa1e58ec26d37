//! Work that has failed, and when to try it again.

use alloc::collections::BTreeMap;
use core::time::Duration;

use lostwax_wire::{Slot, Stall};

pub(crate) const RETRY: Duration = Duration::from_millis(500);
const MAX_RETRY: Duration = Duration::from_secs(30);

/// With this many bad chunks the background stops, since it would only find more.
const MAX_FOR_BACKGROUND: usize = 8;

/// With this many, no other chunk is tried until one of them is cured. This bounds the memory.
const MAX_CHUNKS: usize = 256;

/// A disk may take many seconds over a bad sector, and the guest may have to wait meanwhile.
pub(crate) fn retry_time(began: Duration, failed: Duration) -> Duration {
    failed + (8 * failed.saturating_sub(began)).clamp(RETRY, MAX_RETRY)
}

/// Set from a failed operation until it succeeds or is not wanted any more.
#[derive(Default)]
pub(crate) struct Retry(Option<Duration>);

impl Retry {
    pub fn set(&mut self, due: Duration) {
        self.0 = Some(due);
    }

    pub fn clear(&mut self) {
        self.0 = None;
    }

    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Asks for the next operation, unless it is too early.
    pub fn attempt<T>(&mut self, now: Duration, next: impl FnOnce() -> Option<T>) -> Option<T> {
        if self.0.is_some_and(|due| now < due) {
            return None;
        }
        let op = next();
        self.0 = self.0.filter(|_| op.is_some());
        op
    }
}

/// The chunks that could not be filled. Each is tried alone, so that it holds up no other.
#[derive(Default)]
pub(crate) struct Setbacks(BTreeMap<Slot, (Stall, Duration)>);

impl Setbacks {
    pub fn add(&mut self, slot: Slot, cause: Stall, due: Duration) {
        self.0.insert(slot, (cause, due));
    }

    pub fn remove(&mut self, slot: Slot) {
        self.0.remove(&slot);
    }

    pub fn contains(&self, slot: Slot) -> bool {
        self.0.contains_key(&slot)
    }

    pub fn has(&self, cause: Stall) -> bool {
        self.0.values().any(|&(found, _)| found == cause)
    }

    pub fn are_few(&self) -> bool {
        self.0.len() < MAX_FOR_BACKGROUND
    }

    pub fn allow(&self, slot: Slot, now: Duration) -> bool {
        match self.0.get(&slot) {
            Some(&(_, due)) => now >= due,
            None => self.0.len() < MAX_CHUNKS,
        }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.0.keys().copied()
    }
}
