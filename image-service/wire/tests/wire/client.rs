use std::time::Duration;

use lostwax_wire::{
    ChunkIndex, Event, Key, MAX_TEXT_BYTES, MIN_DATAGRAM_BYTES, Object, Rejection, Reply, Request,
};

use crate::sim::{Faults, Network, Server};

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const MISSING: Object = Object::Chunk(ChunkIndex(999));

/// A network whose client has had one answer.
fn connected(server: Server) -> Network {
    let mut network = Network::new(server, 0);
    call(&mut network, Request::Describe);
    network
}

fn call(network: &mut Network, request: Request) {
    let tag = network.client.call(request);
    network.run_until(|network| !network.events.is_empty());
    assert_eq!(network.events, [Event::Reply(tag, Reply::Done)]);
    network.events.clear();
}

#[test]
fn on_a_clean_path_nothing_is_sent_twice_or_unasked() {
    let mut network = connected(Server::new(20, 100));
    network.fetch_all(0..20);
    network.run_for(5 * SECOND);
    assert_eq!(network.server.handshakes, 1);
    assert_eq!(network.server.requests.len(), 21);
    assert_eq!(network.client.silence(network.now), Duration::ZERO);
}

#[test]
fn the_window_opens_to_what_the_link_can_hold_and_no_further() {
    let mut network = connected(Server::new(40, 100));
    network.fetch_all(0..40);
    for _ in 0..Network::MAX_FETCHES {
        assert!(network.client.can_fetch());
        network.client.fetch(MISSING, false);
    }
    assert!(!network.client.can_fetch());
}

#[test]
fn every_request_ends_once_through_loss_duplication_and_reordering() {
    for seed in 0..6 {
        let mut network = Network::new(Server::new(8, 3000), seed);
        network.faults = Faults {
            loss_percent: 25,
            duplicate_percent: 25,
            jitter: 30 * MS,
            ..Faults::default()
        };
        network.fetch_all(0..8);
        call(&mut network, Request::Describe);
        network.run_for(3 * SECOND);
        assert_eq!(network.events, []);
    }
}

#[test]
fn steady_loss_does_not_leave_the_timeout_at_its_ceiling() {
    let mut network = connected(Server::new(30, 60_000));
    network.faults.loss_percent = 5;
    let start = network.now;
    network.fetch_all(0..30);
    assert!(network.now - start < 10 * SECOND, "{:?}", network.now);
}

#[test]
fn a_restart_of_the_service_costs_one_handshake() {
    let mut network = connected(Server::new(8, 3000));
    network.run_for(SECOND);
    network.server.restart();
    let start = network.now;
    network.fetch_all(0..8);
    assert_eq!(network.server.handshakes, 2);
    assert_eq!(network.client.rejection(), None);
    assert!(network.now - start < SECOND);
}

#[test]
fn an_outage_shows_as_silence_and_ends_by_itself() {
    let mut network = connected(Server::new(0, 0));
    network.faults.loss_percent = 100;
    let tag = network.client.call(Request::Describe);
    network.run_for(60 * SECOND);
    assert!(network.client.silence(network.now) > 59 * SECOND);

    network.server.restart();
    network.faults.loss_percent = 0;
    network.run_for(SECOND);
    assert_eq!(network.events, [Event::Reply(tag, Reply::Done)]);
    assert_eq!(network.client.silence(network.now), Duration::ZERO);
}

#[test]
fn a_wrong_key_is_reported_and_tried_again_without_a_flood() {
    let mut network = Network::new(Server::new(0, 0), 0);
    let right = std::mem::replace(&mut network.server.key, Key::new([0; 32]));
    let tag = network.client.call(Request::Describe);
    network.run_for(5 * SECOND);
    assert_eq!(network.client.rejection(), Some(Rejection::WrongKey));
    assert!(network.server.handshakes <= 25);

    network.server.key = right;
    network.run_for(SECOND);
    assert_eq!(network.events, [Event::Reply(tag, Reply::Done)]);
    assert_eq!(network.client.rejection(), None);
}

#[test]
fn forged_rejections_do_not_stop_the_work() {
    let mut network = connected(Server::new(0, 0));
    let tag = network.client.call(Request::Describe);
    while network.events.is_empty() {
        let forged = &mut Rejection::UnknownSession.datagram();
        network.client.receive(network.now, forged);
        network.step();
    }
    assert_eq!(network.events, [Event::Reply(tag, Reply::Done)]);
}

#[test]
fn a_recording_of_the_service_does_not_answer_a_client_that_seeks_a_new_session() {
    let mut network = connected(Server::new(0, 0));
    network.faults.loss_percent = 100;
    network.client.call(Request::Describe);
    network.run_for(5 * SECOND);
    for mut recorded in network.answers.clone() {
        assert_eq!(network.client.receive(network.now, &mut recorded), None);
    }
    assert!(network.client.silence(network.now) > 4 * SECOND);

    // Had it taken the old welcome, it would now seal under a counter that the service has seen.
    let buffer = &mut [0; MIN_DATAGRAM_BYTES];
    let mut sent = 0;
    while let Some(datagram) = network.client.transmit(network.now + SECOND, buffer) {
        assert_eq!(network.server.answer(&mut datagram.to_vec()).len(), 1);
        sent += 1;
    }
    assert_eq!(sent, 2, "a hello, and the request in the old session");
}

#[test]
fn a_refused_fetch_backs_off_and_succeeds_once_it_can() {
    let mut network = connected(Server::new(1, 100));
    let (object, blob) = (Object::Chunk(ChunkIndex(0)), network.server.blobs.remove(0));
    network.client.fetch(object, true);
    network.run_for(10 * SECOND);
    let refusal = Event::FetchRefused(object, "no such object".into());
    assert!(network.events.iter().all(|event| *event == refusal));
    assert!((5..20).contains(&network.events.len()));

    network.server.blobs.push(blob.clone());
    network.run_for(2 * SECOND);
    assert_eq!(network.events.pop(), Some(Event::Fetched(object, blob)));
}

#[test]
fn long_text_is_cut_between_characters() {
    let mut network = connected(Server::new(0, 0));
    let cause = "€".repeat(MAX_TEXT_BYTES);
    call(&mut network, Request::Fail { cause });
    let cause = "€".repeat(MAX_TEXT_BYTES / 3);
    assert_eq!(network.server.requests.pop(), Some(Request::Fail { cause }));
}

#[test]
fn a_refused_fetch_does_not_hold_up_the_others() {
    let mut network = connected(Server::new(8, 100));
    network.client.fetch(MISSING, false);
    network.run_for(10 * SECOND);
    assert!(network.client.can_fetch());
    network.fetch_all(0..8);
}

#[test]
fn the_client_learns_that_a_path_has_become_slow() {
    let mut network = connected(Server::new(120, 100));
    network.fetch_all(0..40);
    network.faults.delay = 100 * MS;
    network.fetch_all(40..80);
    network.run_for(SECOND);
    network.server.requests.clear();
    network.fetch_all(80..120);
    assert_eq!(network.server.fetches().len(), 40);
}

#[test]
fn a_path_that_drops_only_fragments_shows_as_silence() {
    let mut network = connected(Server::new(1, 2 * 1148));
    network.faults.longest = Some(500);
    network.client.fetch(Object::Chunk(ChunkIndex(0)), true);
    for _ in 0..20 {
        call(&mut network, Request::Describe);
        network.run_for(SECOND);
    }
    assert!(network.client.silence(network.now) > 19 * SECOND);
}
