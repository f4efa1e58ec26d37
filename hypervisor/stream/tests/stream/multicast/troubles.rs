//! Bad networks, slow and dead members, and services that do not take part.

use lostwax_wire::Request;

use super::*;

#[test]
fn lost_and_overtaken_datagrams_are_repaired() {
    for (seed, loss_percent, disorder) in [(1, 1, 0), (2, 1, 40), (3, 5, 5), (4, 30, 200)] {
        let mut cluster = Cluster::of(3, seed);
        for (node, port) in cluster.nodes.iter().zip(&mut cluster.rack().ports) {
            (port.loss_percent, port.disorder) = (loss_percent, disorder);
            node.server().loss_percent = loss_percent;
        }
        cluster.finish();
        if loss_percent <= 5 {
            let sent = cluster.rack().sent.len();
            assert!(sent > CHUNKS * 3 / 4, "{sent} with seed {seed}");
            assert!(cluster.fetches(2) < CHUNKS / 2, "with seed {seed}");
        }
    }
}

#[test]
fn where_multicast_never_arrives_the_nodes_soon_give_up_and_the_service_stops_sending() {
    let alone = time_alone();
    let mut cluster = Cluster::of(2, 0);
    for port in &mut cluster.rack().ports {
        port.drops_multicast = true;
    }
    cluster.run_until(|_| said("does not arrive: check IGMP snooping") > 0);
    assert!(cluster.now() < SECOND);
    cluster.run_for(SECOND / 2);
    assert_eq!(cluster.rack().census().members, 0);
    assert!(cluster.finish() < alone + SECOND);
    assert!(cluster.rack().sent.len() <= 2 * 4 * 8);
}

#[test]
fn one_node_that_hears_nothing_leaves_the_others_their_group() {
    let mut cluster = Cluster::of(4, 0);
    cluster.rack().ports[1].drops_multicast = true;
    cluster.finish();
    assert!(cluster.fetches(3) < CHUNKS / 8);
    assert_eq!(said("does not arrive"), 1);
}

#[test]
fn a_member_that_dies_or_crawls_is_left_behind() {
    let alone = time_alone();
    for tick in [SECOND / 20, 100 * SECOND] {
        let mut cluster = Cluster::of(3, 0);
        cluster.run_until(|cluster| cluster.rack().census().members == 3);
        let usual = std::mem::replace(&mut cluster.nodes[0].clock.tick, tick);
        let mut straggler = cluster.nodes.remove(0);
        cluster.run_until(|cluster| {
            if straggler.clock.peek() + tick <= cluster.now() {
                straggler.poll();
            }
            cluster.nodes.iter_mut().all(Machine::is_complete)
        });
        assert!(cluster.now() < alone + SECOND, "{:?}", cluster.now());
        assert_eq!(cluster.rack().census().stragglers, 1);
        assert!(cluster.fetches(1) < CHUNKS / 8);

        straggler.clock.tick = usual;
        cluster.nodes.push(straggler);
        cluster.finish();
    }
}

#[test]
fn a_service_from_before_multicast_never_answers_and_that_is_no_stall() {
    let mut node = Machine::in_rack(&VIEW, &Rack::new(Default::default(), 0));
    node.server().ignores = |request| matches!(request, Request::Share(_));
    node.server().background_copy = true;
    node.clock.tick *= 20;
    node.boot().unwrap();
    node.run_until(|node| {
        assert_eq!(node.engine().status().stall, None);
        node.is_complete()
    });
    assert!(node.clock.peek() > 4 * SECOND);
}

#[test]
fn an_outage_of_the_service_in_the_middle_of_a_batch_loses_nothing() {
    let mut cluster = Cluster::of(3, 0);
    cluster.run_until_sent(CHUNKS / 4);
    let outage = cluster.now()..cluster.now() + 3 * SECOND;
    for node in &cluster.nodes {
        node.server().outage = Some((outage.clone(), None));
    }
    cluster.run_for(2 * SECOND);
    assert!(cluster.rack().ports.iter().all(|it| it.group.is_none()));
    cluster.finish();
}
