//! Multicast: IGMP, the card's filter, and what is let through.

use super::*;

const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 204, 87, 1), 7472);
const OTHER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 76, 87, 1), 7472);
const GROUP_MAC: [u8; 6] = [1, 0, 0x5E, 76, 87, 1];
const ALL_HOSTS_MAC: [u8; 6] = [1, 0, 0x5E, 0, 0, 1];

/// The header of a batch's datagram, and that of a rejection.
const OF_A_BATCH: &[u8] = b"LW\x01\x05\0\0\0\0\0\0\0\0\0\0\0\x01";
const REJECTION: &[u8] = b"LW\x01\x03\0\0\0\0\0\0\0\0\0\0\0\x01";

const REPORT: (Ipv4Addr, u8, Ipv4Addr) = (*GROUP.ip(), 0x16, *GROUP.ip());
const LEAVE: (Ipv4Addr, u8, Ipv4Addr) = (Ipv4Addr::new(224, 0, 0, 2), 0x17, *GROUP.ip());

fn member(vlan: Option<u16>) -> Node {
    let mut node = Node::on(vlan, 1500, fixed(None), NEAR);
    node.udp.listen(node.now, Some(GROUP));
    node.listen(1);
    node
}

#[test]
fn a_switch_is_told_of_a_join_twice_and_of_a_leave_once_on_the_nodes_vlan() {
    for vlan in [None, Some(7)] {
        let mut node = member(vlan);
        assert_eq!(node.peer().filter, Some([GROUP_MAC, ALL_HOSTS_MAC]));
        for group in [Some(GROUP), None, None] {
            node.udp.listen(node.now, group);
            node.listen(30);
        }
        assert_eq!(node.peer().igmp, [REPORT, REPORT, LEAVE]);
        assert_eq!(node.peer().filter, None);
    }
}

#[test]
fn a_node_that_closes_leaves_its_group() {
    let Node { udp, peer, .. } = member(None);
    udp.close();
    assert_eq!(peer.borrow().igmp.last(), Some(&LEAVE));
}

#[test]
fn queries_for_all_groups_or_for_ours_are_answered_also_if_they_come_from_no_address() {
    let all = Ipv4Addr::UNSPECIFIED;
    for (about, answers) in [(all, 1), (*GROUP.ip(), 1), (*OTHER.ip(), 0)] {
        let mut node = member(Some(7));
        node.peer().igmp.clear();
        (0..3).for_each(|_| node.peer().send_query(about));
        node.listen(1);
        assert_eq!(node.peer().igmp, vec![REPORT; answers], "{about}");
    }
}

#[test]
fn only_a_batchs_datagrams_for_our_group_are_heard_and_only_while_we_listen() {
    let mut node = member(Some(7));
    let other_port = SocketAddrV4::new(*GROUP.ip(), 9);
    // The other group has the same Ethernet address.
    for (to, payload) in [
        (OTHER, OF_A_BATCH),
        (other_port, OF_A_BATCH),
        (GROUP, REJECTION),
        (GROUP, OF_A_BATCH),
    ] {
        node.peer().send_udp(NEAR, to, payload);
    }
    assert_eq!(node.listen(1), [OF_A_BATCH]);
    assert!(node.echoes());

    node.udp.listen(node.now, None);
    node.peer().send_udp(NEAR, GROUP, OF_A_BATCH);
    assert!(node.listen(1).is_empty());
}
