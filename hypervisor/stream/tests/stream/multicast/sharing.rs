//! Nodes that come, share and go on a sound network.

use lostwax_hal::Access;
use lostwax_stream::Turn;

use super::*;
use crate::sim::{chunks, clear, sectors, write_fua};

#[test]
fn a_node_with_no_company_joins_no_group() {
    let mut cluster = Cluster::of(1, 0);
    cluster.run_until(|cluster| {
        assert_eq!(cluster.rack().ports[0].group, None);
        cluster.nodes[0].is_complete()
    });
    assert_eq!(cluster.fetches(0), VIEW.data.len());
}

#[test]
fn nodes_that_start_together_get_each_chunk_once_and_leave_the_group_at_the_end() {
    let mut cluster = Cluster::of(4, 0);
    cluster.finish();
    let mut sent = cluster.rack().sent.clone();
    sent.sort_unstable();
    assert!(sent.is_sorted_by(|a, b| a < b), "a chunk was sent twice");
    // The first to ask was alone, and copied by unicast until it asked again.
    let fetches: usize = (0..4).map(|node| cluster.fetches(node)).sum();
    assert!(sent.len() + fetches < 2 * CHUNKS, "{fetches}");

    cluster.run_for(SECOND / 10);
    assert!(cluster.rack().ports.iter().all(|it| it.group.is_none()));
    assert_eq!(cluster.rack().census(), Default::default());
    assert_eq!(said("multicast"), said("sharing the copy"));
}

#[test]
fn late_nodes_share_the_rest_with_the_early_ones_and_then_the_start_with_each_other() {
    let mut cluster = Cluster::of(2, 0);
    for sent in [CHUNKS / 4, CHUNKS / 2] {
        cluster.run_until_sent(sent);
        cluster.add();
    }
    cluster.finish();
    let sent = cluster.rack().sent.clone();
    let twice = |chunk| sent.iter().filter(|&&it| it == chunk).count() == 2;
    assert!((1..CHUNKS as u64).filter(|&it| twice(it)).count() > CHUNKS / 10);
    assert!(cluster.fetches(2) < CHUNKS / 8, "{}", cluster.fetches(2));
    assert!(cluster.fetches(3) < CHUNKS / 2, "{}", cluster.fetches(3));
}

#[test]
fn a_node_that_is_ahead_is_joined_where_it_is() {
    let mut cluster = Cluster::of(1, 0);
    cluster.run_until(|cluster| cluster.fetches(0) >= CHUNKS / 4);
    cluster.add();
    cluster.finish();
    assert!(cluster.rack().sent.len() > CHUNKS / 3);
}

#[test]
fn what_a_guest_waits_for_comes_by_unicast_and_what_it_wrote_stays() {
    let mut cluster = Cluster::of(3, 0);
    // On these slow nodes one wait would make a guest busy, and its node would leave the group.
    for node in &mut cluster.nodes {
        node.server().moderation.guest_io_threshold = 1000;
    }
    for round in 1..=3 {
        cluster.run_until_sent((round + 2) * CHUNKS / 8);
        // All three are on their way to the node, and none has been opened.
        let [read, written, cleared] = *cluster.rack().sent.last_chunk().unwrap();
        let node = &mut cluster.nodes[round - 1];
        node.submit(Access::Read(chunks(read, 1)));
        node.submit(write_fua(sectors(written, 3, 5)));
        node.submit(clear(chunks(cleared, 1)));
        node.mediate();
        cluster.run_until(|cluster| cluster.nodes[round - 1].held.is_empty());
        let demanded = cluster.nodes[round - 1].server().demanded.clone();
        assert_eq!(demanded, [read, written]);
    }
    cluster.finish();
    assert_eq!(cluster.rack().census().stragglers, 0);
}

#[test]
fn a_node_whose_copy_is_paced_or_stopped_stops_listening_and_comes_back_afterwards() {
    type Change = fn(&mut Machine, bool);
    let changes: [Change; 3] = [
        |node, on| node.turn = if on { Turn::Borrowed } else { Turn::Idle },
        |node, on| node.server().background_copy = !on,
        |node, on| node.server().moderation.write_interval_ms = u32::from(on),
    ];
    for change in changes {
        let mut cluster = Cluster::of(3, 0);
        cluster.run_until(|cluster| cluster.rack().census().members == 3);
        change(&mut cluster.nodes[0], true);
        let changed = cluster.now();
        cluster.run_until(|cluster| cluster.rack().ports[0].group.is_none());
        assert!(cluster.now() - changed < SECOND / 2);

        let offered = cluster.rack().ports[0].offered;
        let sent = cluster.rack().sent.len();
        cluster.run_until_sent(sent + 24);
        assert_eq!(cluster.rack().ports[0].offered, offered);

        change(&mut cluster.nodes[0], false);
        cluster.run_until(|cluster| cluster.rack().ports[0].offered > offered);
        cluster.finish();
        assert_eq!(cluster.rack().census().stragglers, 0);
    }
}
