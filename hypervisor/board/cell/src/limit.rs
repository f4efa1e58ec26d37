//! Rate limits, and the counts from which the daemon shares the server out.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// What a guest can save up, in seconds of its rate.
const BURST: f64 = 0.05;

/// Waking for each single request would cost more than serving it.
const SHORTEST_WAIT: Duration = Duration::from_millis(1);

/// Each is per second. The NIC's hold for each direction by itself.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub iops: Option<NonZeroU64>,
    pub disk_bytes: Option<NonZeroU64>,
    pub packets: Option<NonZeroU64>,
    pub network_bytes: Option<NonZeroU64>,
}

impl Limits {
    pub fn to_array(self) -> [Option<NonZeroU64>; 4] {
        [self.iops, self.disk_bytes, self.packets, self.network_bytes]
    }

    pub fn from_array([iops, disk_bytes, packets, network_bytes]: [Option<NonZeroU64>; 4]) -> Self {
        Self {
            iops,
            disk_bytes,
            packets,
            network_bytes,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    pub total: u64,
    /// How often the limit was reached.
    pub throttled: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flow {
    pub operations: Meter,
    pub bytes: Meter,
}

/// A token bucket that can go into debt, so that a request of any size gets through.
#[derive(Default)]
struct Bucket {
    rate: Option<f64>,
    level: f64,
    meter: Meter,
}

impl Bucket {
    fn set_rate(&mut self, rate: Option<NonZeroU64>) {
        self.rate = rate.map(|rate| rate.get() as f64);
        self.level = self.rate.map_or(0.0, |rate| self.level.min(rate * BURST));
    }

    #[inline]
    fn refill(&mut self, time: Duration) {
        if let Some(rate) = self.rate {
            self.level = (self.level + rate * time.as_secs_f64()).min(rate * BURST);
        }
    }

    #[inline]
    fn charge(&mut self, amount: u64) {
        self.meter.total = self.meter.total.wrapping_add(amount);
        if self.rate.is_some() {
            self.level -= amount as f64;
            self.meter.throttled += u64::from(self.level < 0.0);
        }
    }

    fn wait(&self) -> f64 {
        self.rate.map_or(0.0, |rate| -self.level / rate)
    }
}

/// Limits operations and bytes together.
pub struct Throttle {
    operations: Bucket,
    bytes: Bucket,
    refilled: Instant,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            operations: Bucket::default(),
            bytes: Bucket::default(),
            refilled: Instant::now(),
        }
    }
}

impl Throttle {
    pub fn set(&mut self, operations: Option<NonZeroU64>, bytes: Option<NonZeroU64>) {
        self.operations.set_rate(operations);
        self.bytes.set_rate(bytes);
    }

    #[inline]
    pub fn refill(&mut self, now: Instant) {
        let time = now.saturating_duration_since(self.refilled);
        self.refilled = now;
        self.operations.refill(time);
        self.bytes.refill(time);
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.operations.level >= 0.0 && self.bytes.level >= 0.0
    }

    #[inline]
    pub fn charge(&mut self, bytes: u64) {
        self.operations.charge(1);
        self.bytes.charge(bytes);
    }

    /// For a request that has turned out to cost more.
    #[inline]
    pub fn surcharge(&mut self, bytes: u64) {
        if bytes > 0 {
            self.bytes.charge(bytes);
        }
    }

    /// How long it stays closed, if it is.
    pub fn wait(&self) -> Option<Duration> {
        let seconds = self.operations.wait().max(self.bytes.wait());
        (!self.is_open()).then(|| Duration::from_secs_f64(seconds).max(SHORTEST_WAIT))
    }

    pub fn flow(&self) -> Flow {
        Flow {
            operations: self.operations.meter,
            bytes: self.bytes.meter,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many requests of this size a greedy guest gets through in ten seconds.
    fn served(throttle: &mut Throttle, bytes: u64) -> u64 {
        let (start, before) = (throttle.refilled, throttle.flow().operations.total);
        let mut now = start;
        while now < start + Duration::from_secs(10) {
            throttle.refill(now);
            while throttle.is_open() {
                throttle.charge(bytes);
            }
            now += throttle.wait().unwrap();
        }
        throttle.flow().operations.total - before
    }

    #[test]
    fn the_tighter_limit_holds_and_can_be_changed() {
        let mut throttle = Throttle::default();
        throttle.set(NonZeroU64::new(1000), NonZeroU64::new(1 << 20));
        assert!(served(&mut throttle, 512).abs_diff(10_000) <= 2);
        assert!(served(&mut throttle, 1 << 20).abs_diff(10) <= 1);
        throttle.set(NonZeroU64::new(3), None);
        assert!(served(&mut throttle, 1 << 30).abs_diff(30) <= 1);
    }

    #[test]
    fn an_idle_guest_saves_up_only_a_burst() {
        let mut throttle = Throttle::default();
        throttle.set(NonZeroU64::new(1000), None);
        throttle.refill(Instant::now() + Duration::from_secs(3600));
        assert!(served(&mut throttle, 0).abs_diff(10_050) <= 2);
    }

    #[test]
    fn lifting_a_limit_forgives_its_debt() {
        let mut throttle = Throttle::default();
        throttle.set(None, NonZeroU64::new(1));
        throttle.charge(u32::MAX.into());
        assert!(throttle.wait().is_some());
        throttle.set(None, None);
        assert!(throttle.is_open());
    }
}
