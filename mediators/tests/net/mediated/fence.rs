//! What passes, and what is dropped for which reason.

use lostwax_mediators::net::Purpose;
use lostwax_sim::net::Model;
use lostwax_sim::net::mediated::Bench;
use lostwax_sim::net::mediated::driver::{Driver, Format, RCTL};
use lostwax_sim::net::mediated::frames::*;
use lostwax_wire::{MacAddress, Rules};

use super::guest;

const PASSES: &str = "passes";
const PROMISCUOUS: u32 = 0b11 << 3;

/// What becomes of a frame that the guest sends.
fn fate(guest: &mut Driver, frame: &[u8]) -> &'static str {
    let before = guest.bench.drops().by_reason();
    let wire = guest.send(frame);
    let after = guest.bench.drops().by_reason();
    let reason = after.iter().find(|count| !before.contains(count));
    assert_eq!(wire, Vec::from_iter(reason.is_none().then_some(frame)));
    reason.map_or(PASSES, |(reason, _)| reason)
}

fn assert_fates(guest: &mut Driver, cases: &[(Vec<u8>, &str)]) {
    for (n, (frame, expected)) in cases.iter().enumerate() {
        assert_eq!(fate(guest, frame), *expected, "case {n}");
    }
}

fn changed(mut frame: Vec<u8>, at: usize, bytes: &[u8]) -> Vec<u8> {
    frame[at..][..bytes.len()].copy_from_slice(bytes);
    frame
}

fn icmp(kind: u8) -> [u8; 8] {
    [kind, 0, 0, 0, 0, 0, 0, 0]
}

/// A neighbour solicitation or advertisement, with an option that names a card.
fn discovery(kind: u8, target: Host) -> Vec<u8> {
    [
        &icmp(kind)[..],
        &target.v6.octets(),
        &[kind - 134, 1],
        &target.mac,
    ]
    .concat()
}

#[test]
fn ipv4_goes_from_its_own_addresses_to_its_peers_and_networks() {
    let to_peer = GUEST.tell(PEER, &[0; 40]);
    let redirect = GUEST.ipv4(PEER, ICMP, &icmp(5));
    let cases = [
        (to_peer.clone(), PASSES),
        (GUEST.tell(GATEWAY, b""), PASSES),
        (GUEST.tell(Host::number(200).at(GATEWAY), b""), PASSES),
        (GUEST.tell(STRANGER, b""), "destination"),
        (GUEST.tell(STRANGER.at(PEER), b""), "destination"),
        (GUEST.tell(PEER.at(STRANGER), b""), "destination"),
        (GUEST.tell(PEER.at(EVERYONE), b""), "destination"),
        (GUEST.tell(GATEWAY.at(EVERYONE), b""), "destination"),
        (GUEST.tell(EVERYONE, b""), "destination"),
        (STRANGER.at(GUEST).tell(PEER, b""), "source_address"),
        (GUEST.at(STRANGER).tell(PEER, b""), "source_mac"),
        (GUEST.ipv4(PEER, ICMP, &icmp(8)), PASSES),
        (redirect.clone(), "protocol"),
        (GUEST.ipv4(PEER, ICMP, &icmp(9)), "protocol"),
        // A later fragment, a first one that hides its ports, options, and a length beyond the frame.
        (changed(redirect, 21, &[1]), PASSES),
        (GUEST.ipv4(PEER, UDP, &[0, 67]), "malformed"),
        (changed(to_peer.clone(), 14, &[0x46]), "protocol"),
        (changed(to_peer, 16, &[5]), "malformed"),
        // Flow control, and LLDP.
        (GUEST.ethernet(EVERYONE, 0x8808, &[0, 1, 255]), "protocol"),
        (GUEST.ethernet(PEER, 0x88CC, b""), "protocol"),
    ];
    assert_fates(&mut guest(), &cases);
}

#[test]
fn arp_and_dhcp_speak_only_for_the_guest() {
    let (nobody, request) = (GUEST.unaddressed(), GUEST.dhcp(1, 0));
    let broadcast = |from: Host, message: &[u8]| from.ipv4(EVERYONE, UDP, message);
    let cases = [
        (GUEST.arp(PEER), PASSES),
        (GUEST.arp(GATEWAY), PASSES),
        (GUEST.arp(GUEST), PASSES),
        (nobody.arp(GUEST), PASSES),
        (GUEST.arp(STRANGER), "destination"),
        (nobody.arp(PEER), "source_address"),
        (GATEWAY.at(GUEST).arp(PEER), "source_address"),
        (changed(GUEST.arp(PEER), 22, &STRANGER.mac), "source_mac"),
        (broadcast(nobody, &request), PASSES),
        (GUEST.ipv4(GATEWAY, UDP, &request), PASSES),
        (GUEST.ipv4(STRANGER, UDP, &request), "destination"),
        (broadcast(nobody, &PEER.dhcp(1, 0)), "source_mac"),
        (broadcast(PEER.at(GUEST), &request), "source_address"),
        (GUEST.ipv4(PEER, UDP, &PEER.dhcp(2, 0)), "protocol"),
        // As a relay.
        (broadcast(nobody, &changed(request, 32, &[10])), "protocol"),
    ];
    assert_fates(&mut guest(), &cases);
}

#[test]
fn ipv6_has_what_a_host_needs_and_hides_nothing_behind_its_headers() {
    let (local, nobody) = (GUEST.link_local(), GUEST.unaddressed());
    let to_all = |from: Host, message: &[u8]| from.ipv6(EVERYONE, ICMP_6, message);
    let behind = |header: u8, offset: u8, next: u8, body: &[u8]| {
        GUEST.ipv6(
            PEER,
            header,
            &[&[next, 0, 0, offset, 0, 0, 0, 0], body].concat(),
        )
    };
    let report = [&[ICMP_6, 0, 5, 2, 0, 0, 1, 0][..], &icmp(143)].concat();
    let servers = Host {
        v6: "ff02::1:2".parse().unwrap(),
        ..EVERYONE
    };
    let cases = [
        (GUEST.ipv6(PEER, TCP, &[0; 20]), PASSES),
        (local.ipv6(PEER.link_local(), ICMP_6, &icmp(128)), PASSES),
        (local.ipv6(STRANGER.link_local(), TCP, b""), "destination"),
        (GUEST.ipv6(STRANGER, TCP, b""), "destination"),
        (
            PEER.link_local().at(GUEST).ipv6(PEER, TCP, b""),
            "source_address",
        ),
        (to_all(GUEST, &icmp(128)), "destination"),
        (to_all(local, &icmp(133)), PASSES),
        (to_all(local, &icmp(134)), "protocol"),
        (GUEST.ipv6(PEER, ICMP_6, &icmp(137)), "protocol"),
        (nobody.ipv6(EVERYONE, 0, &report), PASSES),
        (
            changed(local.ipv6(EVERYONE, 0, &report), 39, &[0x0E]),
            "destination",
        ),
        (to_all(local, &icmp(130)), "protocol"),
        (to_all(nobody, &discovery(135, local)), PASSES),
        (to_all(GUEST, &discovery(135, PEER.at(GUEST))), PASSES),
        (
            to_all(GUEST, &discovery(135, STRANGER.at(GUEST))),
            "destination",
        ),
        (to_all(GUEST, &discovery(136, GUEST)), PASSES),
        (
            to_all(GUEST, &discovery(136, PEER.at(GUEST))),
            "source_address",
        ),
        (to_all(GUEST, &discovery(136, GUEST.at(PEER))), "source_mac"),
        (
            to_all(GUEST, &changed(discovery(136, GUEST), 25, &[0])),
            "malformed",
        ),
        (local.ipv6(servers, UDP, &udp(546, 547, b"")), PASSES),
        (GUEST.ipv6(PEER, UDP, &udp(547, 546, b"")), "protocol"),
        (behind(60, 0, ICMP_6, &icmp(128)), PASSES),
        (behind(60, 0, ICMP_6, &icmp(134)), "protocol"),
        (behind(43, 0, TCP, b""), "protocol"),
        (behind(44, 1, ICMP_6, &icmp(128)), PASSES),
        (behind(44, 8, ICMP_6, &icmp(134)), PASSES),
        (behind(44, 1, ICMP_6, &icmp(134)), "protocol"),
        (behind(44, 1, ICMP_6, &discovery(136, GUEST)), "protocol"),
        (behind(44, 1, ICMP_6, b""), "malformed"),
        (behind(44, 1, 60, &[0; 8]), "protocol"),
    ];
    assert_fates(&mut guest(), &cases);
}

#[test]
fn every_tag_must_be_allowed() {
    let (mut guest, plain) = (guest(), GUEST.tell(PEER, b""));
    let on = |vlans: &[u16]| {
        let tag = |frame: Vec<u8>, &vlan| tagged(&frame, 0x8100, vlan);
        vlans.iter().rev().fold(plain.clone(), tag)
    };
    let untagged = [
        (on(&[0xE000]), PASSES),
        (on(&[7]), "vlan"),
        (on(&[0, 7]), "vlan"),
    ];
    assert_fates(&mut guest, &untagged);
    let vlans = vec![7];
    guest.bench.enforce(Rules { vlans, ..rules() });
    let cases = [
        (on(&[7]), PASSES),
        (on(&[7, 7]), PASSES),
        (tagged(&plain, 0x88A8, 7), "vlan"),
        (on(&[]), "vlan"),
        (on(&[7, 8]), "vlan"),
        (on(&[7, 7, 8]), "protocol"),
        (tagged(&GUEST.tell(STRANGER, b""), 0x8100, 7), "destination"),
    ];
    assert_fates(&mut guest, &cases);
}

#[test]
fn even_a_promiscuous_guest_hears_only_its_own_side() {
    let mut guest = guest();
    guest.set_bits(RCTL, PROMISCUOUS);
    let cases = [
        (PEER.tell(GUEST, b""), true),
        (GATEWAY.tell(EVERYONE, b""), true),
        (STRANGER.tell(GUEST, b""), false),
        (PEER.at(STRANGER).tell(GUEST, b""), false),
        (PEER.tell(STRANGER, b""), false),
        (PEER.tell(STRANGER.at(GUEST), b""), false),
        (tagged(&PEER.tell(GUEST, b""), 0x8100, 7), false),
        (PEER.arp(GUEST), true),
        (PEER.arp(STRANGER), false),
        (STRANGER.arp(GUEST), false),
        (STRANGER.ipv4(EVERYONE, UDP, &GUEST.dhcp(2, 0)), true),
        (GATEWAY.ipv4(EVERYONE, UDP, &PEER.dhcp(2, 0)), false),
        (PEER.link_local().ipv6(GUEST, TCP, b""), true),
        (GATEWAY.ipv6(EVERYONE, ICMP_6, &icmp(134)), true),
        (STRANGER.ipv6(EVERYONE, ICMP_6, &icmp(134)), false),
        (
            STRANGER.link_local().ipv6(EVERYONE, ICMP_6, &icmp(130)),
            true,
        ),
        (STRANGER.ipv6(EVERYONE, ICMP_6, &icmp(130)), false),
        (PEER.ethernet(GUEST, 0x88CC, b""), false),
    ];
    for (n, (frame, arrives)) in cases.iter().enumerate() {
        let expected = Vec::from_iter(arrives.then(|| frame.clone()));
        assert_eq!(guest.receive(frame), expected, "case {n}");
    }
    let dropped = cases.iter().filter(|(_, arrives)| !arrives).count();
    assert_eq!(guest.bench.drops().inbound, dropped as u64);
}

#[test]
fn it_starts_closed_and_follows_its_rules() {
    let mut guest = Driver::load(Bench::new(Model::E1000, Purpose::Fence), Format::Legacy);
    let (frame, aliased) = (GUEST.tell(PEER, b""), GUEST.at(STRANGER).tell(PEER, b""));
    assert_ne!(fate(&mut guest, &frame), PASSES);
    guest.bench.enforce(rules());
    assert_fates(
        &mut guest,
        &[(frame.clone(), PASSES), (aliased.clone(), "source_mac")],
    );
    let macs = vec![MacAddress(STRANGER.mac)];
    guest.bench.enforce(Rules { macs, ..rules() });
    assert_eq!(fate(&mut guest, &aliased), PASSES);
    let peers = Vec::new();
    guest.bench.enforce(Rules { peers, ..rules() });
    assert_eq!(fate(&mut guest, &frame), "destination");
}
