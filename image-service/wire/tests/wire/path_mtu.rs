//! A path whose MTU is less than the node was told.

use std::time::Duration;

use lostwax_wire::{ChunkIndex, MAX_DATAGRAM_BYTES, MIN_DATAGRAM_BYTES, Object};

use crate::sim::{Network, Server};

const SECOND: Duration = Duration::from_secs(1);

fn network(datagram_bytes: usize) -> Network {
    Network::with_datagrams_of(datagram_bytes, Server::new(40, 10_000), 0)
}

/// Whether a new fetch is first asked for in fragments that every path carries.
fn has_fallen_back(network: &mut Network) -> bool {
    network.run_for(SECOND);
    network.server.requests.clear();
    network.fetch_all(0..1);
    usize::from(network.server.fetches()[0].fragment_bytes) < MIN_DATAGRAM_BYTES
}

#[test]
fn a_path_that_drops_long_datagrams_is_soon_used_with_short_ones() {
    for (told, carried) in [
        (MAX_DATAGRAM_BYTES, 1472),
        (MAX_DATAGRAM_BYTES, 8900),
        (1472, 1422),
    ] {
        let mut network = network(told);
        network.faults.longest = Some(carried);
        network.fetch_all(0..40);
        assert!(network.now < 10 * SECOND, "{:?}", network.now);
        assert!(has_fallen_back(&mut network));
    }
}

#[test]
fn so_is_a_lossy_path_that_narrows_later() {
    let mut network = network(1472);
    network.fetch_all(0..5);
    network.faults.jitter = SECOND / 100;
    network.faults.loss_percent = 30;
    network.fetch_all(5..6);
    network.faults.longest = Some(MIN_DATAGRAM_BYTES);
    network.fetch_all(6..40);
    network.faults.loss_percent = 0;
    assert!(has_fallen_back(&mut network));
}

#[test]
fn outages_are_not_taken_for_a_wrong_mtu() {
    let mut network = network(MAX_DATAGRAM_BYTES);
    for _ in 0..3 {
        network.fetch_all(0..8);
        network.faults.loss_percent = 100;
        for n in 0..4 {
            network.client.fetch(Object::Chunk(ChunkIndex(n)), false);
        }
        network.run_for(20 * SECOND);
        network.faults.loss_percent = 0;
        network.run_until(|network| network.events.len() == 4);
        network.events.clear();
    }
    assert!(!has_fallen_back(&mut network));
}

#[test]
fn nor_are_losses_or_answers_that_take_seconds() {
    for (loss_percent, delay) in [(10, Duration::ZERO), (0, 2 * SECOND)] {
        let mut network = network(MAX_DATAGRAM_BYTES);
        network.fetch_all(0..1);
        (network.faults.loss_percent, network.faults.delay) = (loss_percent, delay);
        network.fetch_all(1..20);
        network.faults = Default::default();
        network.run_for(5 * SECOND);
        assert!(!has_fallen_back(&mut network));
    }
}
