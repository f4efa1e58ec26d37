//! Max-min fair shares of what the whole server can do.
//!
//! A guest may use what it would get if it asked for everything, given what the others ask for. So
//! nothing lies idle, and nobody gets less than an equal part. What a guest may use of storage is in
//! turn [divided](divide) between its volume and its modules.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use lostwax_backend::protocol::{Flow, Limits};
use parking_lot::Mutex;

/// For each of the [`Limits`], in their order, how much a guest would use each second.
pub type Demand = [f64; 4];

/// The first two, which are operations and bytes of storage.
pub type DiskDemand = [f64; 2];

/// Demand is measured over no less than this.
const SAMPLE: Duration = Duration::from_millis(50);
/// A user of storage gets this much more than it has used, so that it is seldom held back.
const HEADROOM: f64 = 1.25;
/// One that is idle keeps this part of the whole, to begin with.
const RESERVE: f64 = 0.05;

pub struct Commons {
    capacity: Limits,
    /// By slot.
    demands: Mutex<Vec<Demand>>,
}

impl Commons {
    pub fn new(capacity: Limits, slots: usize) -> Self {
        let demands = Mutex::new(vec![Demand::default(); slots]);
        Self { capacity, demands }
    }

    /// Notes a slot's demand, and returns the lower of its share and its own limits.
    pub fn claim(&self, slot: usize, demand: Demand, own: Limits) -> Limits {
        let (capacity, own) = (self.capacity.to_array(), own.to_array());
        let mut demands = self.demands.lock();
        Limits::from_array(std::array::from_fn(|kind| {
            demands[slot][kind] =
                own[kind].map_or(demand[kind], |own| demand[kind].min(own.get() as f64));
            let others = demands
                .iter()
                .enumerate()
                .filter(|&(other, _)| other != slot);
            let share =
                capacity[kind].map(|all| level(all, others.map(|(_, it)| it[kind]).collect()));
            share.into_iter().chain(own[kind]).min()
        }))
    }
}

fn level(capacity: NonZeroU64, mut others: Vec<f64>) -> NonZeroU64 {
    others.sort_by(f64::total_cmp);
    let (mut left, mut claimants) = (capacity.get() as f64, others.len() as f64 + 1.0);
    for demand in others {
        if demand < left / claimants {
            (left, claimants) = (left - demand, claimants - 1.0);
        }
    }
    rate(left / claimants)
}

/// A part of `whole` for each of a guest's users of storage. Unlike shares, they add up to no more.
pub fn divide(whole: Limits, demands: &[DiskDemand]) -> Vec<Limits> {
    let mut parts = vec![whole.to_array(); demands.len()];
    for (kind, all) in [whole.iops, whole.disk_bytes].into_iter().enumerate() {
        let Some(all) = all.map(|it| it.get() as f64) else {
            continue;
        };
        let wish = |it: &DiskDemand| (it[kind] * HEADROOM).max(all * RESERVE);
        let mut wishes: Vec<_> = demands.iter().map(wish).enumerate().collect();
        wishes.sort_by(|one, other| one.1.total_cmp(&other.1));
        let mut left = all;
        for (served, (_, wish)) in wishes.iter_mut().enumerate() {
            *wish = wish.min(left / (demands.len() - served) as f64).floor();
            left -= *wish;
        }
        for (user, granted) in wishes {
            parts[user][kind] = Some(rate(granted + left / demands.len() as f64));
        }
    }
    parts.into_iter().map(Limits::from_array).collect()
}

#[allow(clippy::cast_sign_loss, reason = "no demand took more than was left")]
fn rate(amount: f64) -> NonZeroU64 {
    NonZeroU64::new(amount as u64).unwrap_or(NonZeroU64::MIN)
}

/// Tells from a process's counts how many operations and bytes it would use each second.
#[derive(Default)]
pub struct Gauge {
    sampled: Option<(Instant, Flow)>,
    /// What it has used ahead of its limits. It waits that off with no change to its counts.
    debt: [f64; 2],
    /// One that is held back may want any amount.
    pub demand: [f64; 2],
}

impl Gauge {
    pub fn read(&mut self, flow: Flow, allowed: [Option<NonZeroU64>; 2]) {
        self.read_at(Instant::now(), flow, allowed);
    }

    fn read_at(&mut self, now: Instant, flow: Flow, allowed: [Option<NonZeroU64>; 2]) {
        let (then, earlier) = *self.sampled.get_or_insert((now, flow));
        if now < then + SAMPLE {
            return;
        }
        let seconds = (now - then).as_secs_f64();
        let meters = [
            (earlier.operations, flow.operations),
            (earlier.bytes, flow.bytes),
        ];
        for (kind, (before, after)) in meters.into_iter().enumerate() {
            let used = after.total.saturating_sub(before.total) as f64;
            let repaid = allowed[kind].map_or(f64::INFINITY, |it| it.get() as f64 * seconds);
            let was_throttled = after.throttled != before.throttled;
            let borrowed = if was_throttled { used } else { 0.0 };
            self.debt[kind] = (self.debt[kind] + borrowed - repaid).max(0.0);
            self.demand[kind] = match was_throttled || self.debt[kind] > 0.0 {
                true => f64::INFINITY,
                false => used / seconds,
            };
        }
        self.sampled = Some((now, flow));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn iops(iops: u64) -> Limits {
        Limits::from_array([NonZeroU64::new(iops), None, None, None])
    }

    #[test]
    fn the_modest_get_what_they_ask_and_the_greedy_split_the_rest() {
        let commons = Commons::new(iops(1000), 4);
        let claim = |slot, demand, own| commons.claim(slot, [demand; 4], iops(own));
        assert_eq!(claim(0, f64::INFINITY, 0), iops(1000), "alone");
        assert_eq!(claim(1, 100.0, 0), iops(500), "room to grow");
        assert_eq!(claim(0, f64::INFINITY, 0), iops(900));
        assert_eq!(claim(2, f64::INFINITY, 0), iops(450));
        assert_eq!(claim(3, f64::INFINITY, 200), iops(200), "its own limit");
        assert_eq!(claim(0, f64::INFINITY, 0), iops(350));
    }

    #[test]
    fn a_guests_parts_add_up_to_its_whole() {
        let parts = |demands: &[f64]| {
            let demands: Vec<_> = demands.iter().map(|&it| [it; 2]).collect();
            divide(iops(1000), &demands)
        };
        assert_eq!(parts(&[0.0]), [iops(1000)], "alone");
        assert_eq!(parts(&[0.0, 0.0]), [iops(500); 2]);
        assert_eq!(parts(&[f64::INFINITY; 2]), [iops(500); 2]);
        assert_eq!(parts(&[f64::INFINITY, 0.0]), [iops(950), iops(50)]);
        assert_eq!(parts(&[200.0, f64::INFINITY]), [iops(250), iops(750)]);
        assert_eq!(divide(iops(0), &[[1.0; 2]; 2]), [iops(0); 2], "no limit");
    }

    #[test]
    fn one_that_waits_off_a_long_request_is_not_taken_for_idle() {
        let (mut gauge, mut flow, start) = (Gauge::default(), Flow::default(), Instant::now());
        let mut demand_at = |second, flow| {
            let now = start + Duration::from_secs(second);
            gauge.read_at(now, flow, [None, NonZeroU64::new(1000)]);
            gauge.demand[1]
        };
        demand_at(0, flow);
        flow.bytes.total = 300;
        assert_eq!(demand_at(1, flow), 300.0);
        (flow.bytes.total, flow.bytes.throttled) = (2800, 1);
        let demands = [2, 3, 4].map(|second| demand_at(second, flow));
        assert_eq!(demands, [f64::INFINITY, f64::INFINITY, 0.0]);
    }
}
