//! The service's own rules, on a link that sends one job at a time and a clock that is turned by hand.

use std::collections::HashMap;
use std::sync::Barrier;

use super::schedule::{DEMAND_BURST_BYTES, DEMAND_WEIGHT, RESERVE};
use super::*;
use crate::udp::{READS, SENDS};
use Urgency::{Background, Demand, Guess};

const CHUNK: u64 = 64 << 10;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Ask {
    node: u32,
    tag: u64,
    urgency: Urgency,
    bytes: u64,
}

impl Job for Ask {
    fn owner(&self) -> DeploymentId {
        DeploymentId(u128::from(self.node).to_le_bytes())
    }

    fn request(&self) -> Option<RequestId> {
        Some((SessionId(self.node), Tag(self.tag)))
    }

    fn urgency(&self) -> Urgency {
        self.urgency
    }
}

struct Link {
    schedule: Schedule<Ask>,
    now: Instant,
    tags: u64,
}

impl Link {
    fn new(rules: Rules) -> Self {
        Self {
            schedule: Schedule::new(rules),
            now: Instant::now(),
            tags: 0,
        }
    }

    /// Nodes that each have eight chunks of background copy waiting.
    fn with_copies(nodes: std::ops::Range<u32>) -> Self {
        let mut link = Self::new(SENDS);
        nodes.for_each(|node| drop(link.ask(node, Background, 8)));
        link
    }

    fn ask_for(&mut self, node: u32, urgency: Urgency, bytes: u64) -> Ask {
        self.tags += 1;
        let ask = Ask {
            node,
            tag: self.tags,
            urgency,
            bytes,
        };
        self.schedule.add(ask, self.now);
        ask
    }

    fn ask(&mut self, node: u32, urgency: Urgency, chunks: usize) -> Vec<Ask> {
        let one = |_| self.ask_for(node, urgency, CHUNK);
        (0..chunks).map(one).collect()
    }

    fn send(&mut self) -> Option<Ask> {
        let (ask, ticket) = self.schedule.take(self.now)?;
        self.schedule.finish(ticket, ask.bytes);
        Some(ask)
    }

    fn drain(&mut self) -> Vec<Ask> {
        std::iter::from_fn(|| self.send()).collect()
    }

    /// Follows each answer with a request of the same kind, and adds up what each node gets.
    fn saturate(&mut self, turns: usize) -> HashMap<u32, u64> {
        let mut shares = HashMap::new();
        for _ in 0..turns {
            let ask = self.send().unwrap();
            *shares.entry(ask.node).or_default() += ask.bytes + SENDS.cost;
            self.ask_for(ask.node, ask.urgency, ask.bytes);
        }
        shares
    }
}

#[test]
fn shares_are_equal_in_bytes_whatever_the_size_and_number_of_requests() {
    let mut link = Link::new(SENDS);
    link.ask(0, Background, 200);
    link.ask(1, Background, 1);
    link.ask_for(2, Background, 3000);
    let shares = link.saturate(10_000);
    for node in [1, 2] {
        assert!(shares[&node].abs_diff(shares[&0]) <= CHUNK + SENDS.cost);
    }
}

#[test]
fn a_burst_of_demands_overtakes_the_copies_of_all_nodes() {
    let mut link = Link::with_copies(0..100);
    link.saturate(1234);
    for node in [7, 500] {
        for demand in link.ask(node, Demand, 24) {
            assert_eq!(link.send(), Some(demand));
        }
    }
}

#[test]
fn a_node_that_calls_everything_a_demand_gets_a_bounded_share() {
    // With one request at a time its lane is often empty, which must not clear its debt.
    for in_flight in [1, 256] {
        let mut link = Link::with_copies(1..11);
        link.ask(0, Demand, in_flight);
        let shares = link.saturate(20_000);
        for honest in (1..11).map(|node| shares[&node]) {
            let bound = DEMAND_WEIGHT * (honest + 2 * CHUNK) + DEMAND_BURST_BYTES;
            assert!((honest..=bound).contains(&shares[&0]), "{shares:?}");
        }
    }
}

#[test]
fn an_honest_demand_overtakes_such_a_node_too() {
    let mut link = Link::with_copies(1..11);
    link.ask(0, Demand, 256);
    for _ in 0..100 {
        link.saturate(50);
        let demand = link.ask_for(5, Demand, CHUNK);
        assert_eq!(link.send(), Some(demand));
    }
}

#[test]
fn a_copy_goes_on_among_a_hundred_such_nodes() {
    let mut link = Link::with_copies(0..1);
    (1..=100).for_each(|node| drop(link.ask(node, Demand, 32)));
    link.saturate((100 * DEMAND_BURST_BYTES / CHUNK) as usize);
    for _ in 0..10 {
        let round = link.saturate(100 * DEMAND_WEIGHT as usize + 1);
        assert!(round.contains_key(&0));
    }
}

#[test]
fn a_latecomer_has_neither_credit_nor_debt() {
    let mut link = Link::with_copies(0..1);
    link.saturate(1000);
    link.ask(1, Background, 8);
    let shares = link.saturate(20);
    assert!(shares[&0].abs_diff(shares[&1]) <= 2 * (CHUNK + SENDS.cost));
}

#[test]
fn within_a_deployment_the_more_urgent_go_first_and_push_the_last_out() {
    let mut link = Link::new(Rules {
        waiting_each: 4,
        ..SENDS
    });
    let asked = [Guess, Background, Demand, Background, Demand, Background];
    let asked = asked.map(|urgency| link.ask_for(0, urgency, CHUNK));
    assert_eq!(link.drain(), [2, 4, 1, 3].map(|at| asked[at]));
}

#[test]
fn a_repeat_replaces_its_request_in_place_and_is_dropped_while_that_is_served() {
    let mut link = Link::new(SENDS);
    let asked = link.ask(0, Background, 3);
    let (_, ticket) = link.schedule.take(link.now).unwrap();
    let lesser = Ask {
        bytes: 1400,
        ..asked[1]
    };
    link.schedule.add(asked[0], link.now);
    link.schedule.add(lesser, link.now);
    link.schedule.finish(ticket, CHUNK);
    assert_eq!(link.drain(), [lesser, asked[2]]);
}

#[test]
fn only_what_a_node_still_asks_for_is_served_after_a_long_wait() {
    let mut link = Link::with_copies(0..10);
    let wanted = link.ask_for(3, Background, CHUNK);
    for _ in 0..5 {
        link.now += SECOND;
        link.schedule.add(wanted, link.now);
    }
    assert_eq!(link.drain(), [wanted]);
}

#[test]
fn a_flood_is_bounded_and_leaves_room_for_a_newcomer() {
    let mut link = Link::new(Rules {
        waiting_in_all: 1000,
        ..SENDS
    });
    (0..50).for_each(|node| drop(link.ask(node, Demand, 300)));
    let newcomer = link.ask(50, Demand, RESERVE);
    let served = link.drain();
    assert!(served.len() <= 1000 + 51 * RESERVE);
    let of_first = served.iter().filter(|ask| ask.node == 0);
    assert_eq!(of_first.count(), SENDS.waiting_each);
    assert!(newcomer.iter().all(|ask| served.contains(ask)));
}

#[test]
fn deployments_that_have_gone_are_forgotten_although_the_queue_is_never_empty() {
    let mut link = Link::with_copies(0..1);
    for node in 1..5000 {
        link.ask(node, Background, 1);
        for ask in [link.send(), link.send()].into_iter().flatten() {
            link.ask(0, Background, usize::from(ask.node == 0));
        }
    }
    assert!(link.schedule.accounts() < 200);
}

#[test]
fn a_deployment_whose_reads_hang_takes_only_its_part_of_the_readers() {
    let mut link = Link::new(READS);
    link.ask(0, Demand, 200);
    let hanging = std::iter::from_fn(|| link.schedule.take(link.now));
    assert_eq!(hanging.count(), READS.running_each);
    let other = link.ask(1, Background, 1);
    assert_eq!(link.drain(), other);
}

#[test]
fn jobs_that_block_wake_as_many_threads_as_they_need() {
    const THREADS: usize = 16;
    let (queue, all_running) = (FairQueue::new(READS), Barrier::new(THREADS));
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| (queue.pop(), all_running.wait()).1);
        }
        while queue.0.lock().sleepers.len() < THREADS {
            thread::yield_now();
        }
        let asks = Link::new(READS).ask(0, Background, THREADS);
        asks.into_iter().for_each(|ask| queue.push(ask));
    });
    assert!(!queue.0.lock().schedule.is_ready());
}
