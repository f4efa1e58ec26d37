//! Max-min fair shares of what the whole server can do.
//!
//! A guest may use what it would get if it asked for everything, given what the others ask for. So
//! nothing lies idle, and nobody gets less than an equal part.

use std::num::NonZeroU64;
use std::time::Duration;

use lostwax_backend::protocol::{Limits, Meter, Status};
use parking_lot::Mutex;

/// For each of the [`Limits`], in their order, how much a guest would use each second.
pub type Demand = [f64; 4];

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
    #[allow(clippy::cast_sign_loss, reason = "no demand took more than was left")]
    NonZeroU64::new((left / claimants) as u64).unwrap_or(NonZeroU64::MIN)
}

/// What a guest has asked for between two reports. One that was held back may want any amount.
pub fn demand(before: &Status, after: &Status, time: Duration) -> Demand {
    let rate = |meter: fn(&Status) -> Meter| match (meter(before), meter(after)) {
        (before, after) if after.throttled != before.throttled => f64::INFINITY,
        (before, after) => after.total.saturating_sub(before.total) as f64 / time.as_secs_f64(),
    };
    [
        rate(|it| it.disk.flow.operations),
        rate(|it| it.disk.flow.bytes),
        rate(|it| it.net.sent.operations).max(rate(|it| it.net.received.operations)),
        rate(|it| it.net.sent.bytes).max(rate(|it| it.net.received.bytes)),
    ]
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
}
