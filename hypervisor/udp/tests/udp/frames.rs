//! VLAN tags and jumbo frames.

use super::*;

#[test]
fn dhcp_arp_and_datagrams_all_carry_the_tag() {
    for id in [1, 0x123, 4094] {
        let mut node = Node::on(Some(id), 1500, Addressing::Dhcp, FAR);
        let (address, router) = (NODE, Some(NEIGHBOUR));
        node.peer().lease = Some(Lease { address, router });
        node.listen(1);
        assert!((0..2 * LEASE_SECONDS).all(|_| node.echoes()));
    }
}

#[test]
fn only_frames_of_our_own_network_are_heard_whatever_their_priority() {
    const URGENT: u16 = 0xE000;
    for (ours, tag, heard) in [
        (Some(7), Some(7), true),
        (Some(7), Some(URGENT | 7), true),
        (Some(7), Some(0x107), false),
        (Some(7), Some(URGENT), false),
        (Some(7), None, false),
        (None, None, true),
        (None, Some(URGENT), true),
        (None, Some(7), false),
    ] {
        let mut node = Node::on(ours, 1500, fixed(None), NEAR);
        assert!(node.echoes());
        let (local, _) = node.peer().echoed[0];
        node.peer().vlan = tag;
        node.peer().send_udp(NEAR, local, b"hello");
        assert_eq!(node.listen(1) == [b"hello"], heard, "{tag:x?} on {ours:?}");
    }
}

#[test]
fn a_flood_on_another_vlan_is_dropped_a_little_at_a_time() {
    let mut node = Node::on(Some(7), 1500, fixed(None), NEAR);
    node.peer().vlan = Some(8);
    (0..100).for_each(|_| node.peer().send_udp(NEAR, FAR, b"not ours"));
    assert_eq!(node.udp.receive(node.now, &mut [0; 64]), None);
    assert!((50..100).contains(&node.peer().to_node.len()));
}

#[test]
fn datagrams_fill_the_mtu_and_a_tag_takes_none_of_it() {
    for (mtu, payload) in [(1280, 1252), (1500, 1472), (9000, 8972)] {
        for vlan in [None, Some(7)] {
            let mut node = Node::on(vlan, mtu, fixed(None), NEAR);
            assert_eq!(node.udp.payload_bytes(), payload);
            assert!(node.echoes());
            let burst: Vec<_> = (0..20).map(|n| vec![n; payload - usize::from(n)]).collect();
            burst.iter().for_each(|it| node.udp.send(node.now, it));
            assert!(node.listen(1) == burst);
        }
    }
}

#[test]
fn an_untagged_packet_cannot_use_the_room_for_a_tag() {
    let mut node = Node::fixed(None, NEAR);
    assert!(node.echoes());
    let (local, _) = node.peer().echoed[0];
    node.peer().send_udp(NEAR, local, &[0; 1473]);
    assert_eq!(node.udp.receive(node.now, &mut [0; 2000]), None);
}
