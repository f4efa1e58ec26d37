use std::time::Duration;

use lostwax_wire::Rejection::{UnknownDeployment, Version, WrongKey};
use lostwax_wire::{
    ChunkIndex, Client, Credentials, DeploymentId, Event, Link, MIN_DATAGRAM_BYTES, Object, Request,
};

use crate::sim::Health::{self, Dead, Rejecting, Storeless, Well};
use crate::sim::{Faults, Network, Server, key};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const FIRST: Object = Object::Chunk(ChunkIndex(0));

/// Each encodes an object to the same length as the others, in bytes that are all different.
fn replicas(health: &[Health], seed: u64) -> Network {
    let mut servers = (0..).zip(health).map(|(mask, &health)| {
        let mut server = Server::new(24, 4000);
        let bytes = server.blobs.iter_mut().flat_map(|blob| &mut blob.bytes);
        bytes.for_each(|byte| *byte ^= mask);
        server.health = health;
        server
    });
    Network::with_replicas(servers.next().unwrap(), servers.collect(), seed)
}

#[test]
fn deployments_spread_evenly_over_the_services() {
    let link = Link {
        datagram_bytes: MIN_DATAGRAM_BYTES,
        max_fetches: 1,
    };
    let mut random = fastrand::Rng::with_seed(0);
    let mut nodes = [0; 3];
    for _ in 0..900 {
        let credentials = Credentials {
            deployment: DeploymentId(random.u128(..).to_le_bytes()),
            key: key(),
        };
        let client = Client::new(credentials, link, key()).with_services(3);
        nodes[client.service()] += 1;
    }
    assert!(nodes.iter().all(|n| (250..350).contains(n)), "{nodes:?}");
}

#[test]
fn a_service_that_fails_mid_copy_is_left_in_a_stated_time() {
    let unknown = Rejecting(UnknownDeployment);
    for (health, millis) in [(Dead, 2000), (Storeless, 4000), (unknown, 500)] {
        let mut network = replicas(&[Well, Well], 0);
        network.fetch_all(0..8);
        network.server.health = health;
        let start = network.now;
        network.fetch_all(8..24);
        let millis = millis..millis + 100;
        assert!(millis.contains(&(network.now - start).as_millis()));
        assert_eq!(network.replicas[0].fetches().len(), 16);
    }
}

#[test]
fn a_service_that_works_is_kept_through_loss_idleness_and_forged_rejections() {
    let mut network = replicas(&[Well, Well], 1);
    network.faults.loss_percent = 5;
    for chunk in 0..24 {
        let forged = &mut UnknownDeployment.datagram();
        network.client.receive(network.now, forged);
        network.fetch_all(chunk..chunk + 1);
        network.run_for(5 * SECOND);
    }
    assert_eq!(network.replicas[0].handshakes, 0);
}

#[test]
fn a_node_that_rarely_polls_does_not_leave_over_one_loss() {
    let mut network = replicas(&[Well, Well], 0);
    network.fetch_all(0..1);
    network.client.call(Request::Describe);
    network.faults.loss_percent = 100;
    network.step();
    network.faults.loss_percent = 0;
    network.now += 60 * SECOND;
    network.run_until(|network| !network.events.is_empty());
    assert_eq!(network.client.service(), 0);
}

#[test]
fn fragments_of_two_services_are_never_mixed() {
    for restart_in_place in [false, true] {
        let mut network = replicas(&[Well, Well], 0);
        // Only the last and shortest fragment of the first service arrives.
        network.faults.longest = Some(1000);
        network.client.fetch(FIRST, true);
        network.run_until(|network| network.server.fetches().len() == 2);
        assert_ne!(network.server.fetches()[1].wanted, u64::MAX);
        let other = network.replicas[0].blobs.clone();
        if restart_in_place {
            network.server.restart();
            network.server.blobs.clone_from(&other);
        } else {
            network.server.health = Dead;
        }
        network.faults.longest = None;
        network.run_until(|network| !network.events.is_empty());
        assert!(network.events == [Event::Fetched(FIRST, other[0].clone())]);
    }
}

#[test]
fn a_deployment_is_unknown_only_if_every_service_says_so() {
    let unknown = Rejecting(UnknownDeployment);
    for (third, verdict) in [
        (unknown, Some(UnknownDeployment)),
        (Dead, None),
        (Rejecting(WrongKey), Some(WrongKey)),
        (Rejecting(Version), Some(Version)),
    ] {
        let mut network = replicas(&[unknown, unknown, third], 0);
        network.client.call(Request::Describe);
        network.run_for(5 * SECOND);
        for _ in 0..10_000 {
            network.step();
            assert_eq!(network.client.rejection(), verdict);
        }
        network.service(2).health = Dead;
        network.run_for(6 * SECOND);
        assert_eq!(network.client.rejection(), None);
        assert!(network.client.silence(network.now) > 20 * SECOND);
        network.service(2).health = Well;
        network.fetch_all(0..1);
    }
}

#[test]
fn services_that_are_all_slow_still_deliver() {
    let mut network = replicas(&[Well, Well], 0);
    network.faults.queueing = 10 * SECOND;
    network.client.fetch(FIRST, true);
    let is_fetched = |event: &Event| matches!(event, Event::Fetched(..));
    while !network.events.iter().any(is_fetched) {
        network.client.call(Request::Describe);
        network.run_for(250 * MS);
    }
    assert!(network.now < 25 * SECOND);
}

#[test]
fn every_chunk_arrives_once_and_whole_while_services_come_and_go() {
    let ills = [Dead, Storeless, Rejecting(UnknownDeployment)];
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut network = replicas(&[Well; 4], seed);
        network.faults = Faults {
            loss_percent: 15,
            duplicate_percent: 15,
            jitter: 30 * MS,
            ..Faults::default()
        };
        for chunk in 0..6 {
            let object = Object::Chunk(ChunkIndex(chunk));
            network.client.fetch(object, false);
            network.run_for(random.u32(..50) * MS);
            let well = random.usize(..4);
            for service in 0..4 {
                let ill = random.choice(ills).unwrap();
                network.service(service).health = if service == well { Well } else { ill };
            }
            let is_fetched = |event: &&Event| matches!(event, Event::Fetched(..));
            network.run_until(|network| network.events.iter().any(|it| is_fetched(&it)));
            network.run_for(SECOND);
            let events = std::mem::take(&mut network.events);
            let fetched: Vec<_> = events.iter().filter(is_fetched).collect();
            let is_from = |service| {
                let blob = network.service(service).blobs[chunk as usize].clone();
                fetched == [&Event::Fetched(object, blob)]
            };
            assert!((0..4).any(is_from), "seed {seed}, chunk {chunk}");
        }
    }
}
