//! Counts a module's I/O, and makes it wait where it is over its limits.

use std::ops::Range;
use std::time::Instant;

use lostwax_cell::limit::Throttle;
use parking_lot::{Condvar, Mutex};

use crate::protocol::{Flow, Limits};

/// So many writes to a file are counted without waiting for its sync.
const MOST_UNCOUNTED: usize = 16_384;

#[derive(Default)]
pub struct Gauge {
    throttle: Mutex<Throttle>,
    changed: Condvar,
}

impl Gauge {
    pub fn set(&self, limits: Limits) {
        self.throttle.lock().set(limits.iops, limits.disk_bytes);
        self.changed.notify_all();
    }

    pub fn flow(&self) -> Flow {
        self.throttle.lock().flow()
    }

    /// Waits until earlier I/O has been paid for.
    pub fn spend(&self, operations: u64, bytes: u64) {
        let mut throttle = self.throttle.lock();
        throttle.refill(Instant::now());
        while let Some(time) = throttle.wait() {
            self.changed.wait_for(&mut throttle, time);
            throttle.refill(Instant::now());
        }
        (0..operations).for_each(|_| throttle.charge(0));
        throttle.surcharge(bytes);
    }
}

/// Writes that wait in the page cache. Those that touch reach the disk as one operation.
#[derive(Default)]
pub struct Runs(Vec<Range<u64>>);

impl Runs {
    /// Returns the operations to pay for now.
    pub fn add(&mut self, write: Range<u64>) -> u64 {
        self.0.push(write);
        match self.0.len() {
            ..MOST_UNCOUNTED => 0,
            _ => self.take(),
        }
    }

    pub fn take(&mut self) -> u64 {
        self.0.sort_unstable_by_key(|write| write.start);
        let (mut runs, mut end) = (0, None);
        for write in self.0.drain(..) {
            runs += u64::from(Some(write.start) > end);
            end = end.max(Some(write.end));
        }
        runs
    }
}
