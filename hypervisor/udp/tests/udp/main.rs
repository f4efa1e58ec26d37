//! A node on a simulated cable.

mod connection;
mod frames;
mod groups;
mod sim;

use std::cell::{RefCell, RefMut};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_udp::Udp;
use lostwax_wire::Addressing;

use sim::{Card, LEASE_SECONDS, Lease, NEIGHBOUR, Peer};

const NODE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 10);
const NEAR: SocketAddrV4 = SocketAddrV4::new(NEIGHBOUR, 7470);
const FAR: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(198, 51, 100, 1), 7470);
const POLLS_PER_SECOND: u32 = 10;

fn fixed(gateway: Option<Ipv4Addr>) -> Addressing {
    Addressing::Static {
        address: NODE,
        prefix: 24,
        gateway,
    }
}

struct Node {
    udp: Udp,
    peer: Rc<RefCell<Peer>>,
    now: Duration,
}

impl Node {
    fn new(addressing: Addressing, service: SocketAddrV4) -> Self {
        Self::on(None, 1500, addressing, service)
    }

    fn on(vlan: Option<u16>, mtu: usize, addressing: Addressing, service: SocketAddrV4) -> Self {
        let peer: Rc<RefCell<Peer>> = Rc::default();
        peer.borrow_mut().vlan = vlan;
        let card = Card {
            peer: Rc::clone(&peer),
            mtu,
        };
        let udp = Udp::new(Box::new(card), addressing, service, 0).with_vlan(vlan);
        let now = Duration::ZERO;
        Self { udp, peer, now }
    }

    fn fixed(gateway: Option<Ipv4Addr>, service: SocketAddrV4) -> Self {
        Self::new(fixed(gateway), service)
    }

    /// A node that has had time to get its lease.
    fn leased(router: Option<Ipv4Addr>, service: SocketAddrV4) -> Self {
        let mut node = Self::new(Addressing::Dhcp, service);
        let address = NODE;
        node.peer().lease = Some(Lease { address, router });
        node.listen(1);
        node
    }

    fn peer(&self) -> RefMut<'_, Peer> {
        self.peer.borrow_mut()
    }

    /// The datagrams that come in this many seconds.
    fn listen(&mut self, seconds: u32) -> Vec<Vec<u8>> {
        let mut datagrams = Vec::new();
        let mut buffer = vec![0; self.udp.payload_bytes()];
        for _ in 0..seconds * POLLS_PER_SECOND {
            self.now += Duration::from_secs(1) / POLLS_PER_SECOND;
            while let Some(length) = self.udp.receive(self.now, &mut buffer) {
                datagrams.push(buffer[..length].to_vec());
            }
        }
        datagrams
    }

    fn echoes(&mut self) -> bool {
        self.udp.send(self.now, b"ping");
        self.listen(1) == [b"ping"]
    }

    /// The source and destination of the last echo.
    fn route(&self) -> (Ipv4Addr, SocketAddrV4) {
        let (from, to) = *self.peer().echoed.last().unwrap();
        (*from.ip(), to)
    }
}

#[test]
fn a_neighbour_is_looked_up_once() {
    let mut node = Node::fixed(None, NEAR);
    assert!(node.echoes() && node.echoes());
    assert_eq!(node.route(), (NODE, NEAR));
    assert_eq!(node.peer().sought, [NEIGHBOUR]);
}

#[test]
fn a_far_service_is_reached_through_the_gateway_and_not_without_one() {
    let mut node = Node::fixed(Some(NEIGHBOUR), FAR);
    assert!(node.echoes());
    assert_eq!(node.route(), (NODE, FAR));
    assert_eq!(node.peer().sought, [NEIGHBOUR]);
    assert!(!Node::fixed(None, FAR).echoes());
}

#[test]
fn bursts_of_every_size_cross_whole_and_in_order() {
    let mut node = Node::fixed(None, NEAR);
    assert_eq!(node.udp.payload_bytes(), 1472);
    assert!(node.echoes());
    let sizes = [1472, 1, 1000, 1472, 1472, 700].into_iter().cycle();
    let burst: Vec<_> = (0..200).zip(sizes).map(|(n, size)| vec![n; size]).collect();
    for datagram in &burst {
        node.udp.send(node.now, datagram);
    }
    assert!(node.listen(1) == burst);
}

#[test]
fn a_cable_that_is_plugged_in_late_works_and_what_queued_is_bounded() {
    let mut node = Node::fixed(None, NEAR);
    node.peer().unplugged = true;
    for _ in 0..100 {
        assert!(!node.echoes());
    }
    node.peer().unplugged = false;
    assert!((1..100).contains(&node.listen(2).len()));
    assert!(node.echoes());
}

#[test]
fn a_neighbour_is_found_again_after_a_long_quiet() {
    let mut node = Node::fixed(None, NEAR);
    assert!(node.echoes());
    node.now += Duration::from_secs(3600);
    assert!(node.echoes());
}

#[test]
fn dhcp_gives_the_address_and_the_gateway() {
    let mut node = Node::leased(Some(NEIGHBOUR), FAR);
    assert!(node.echoes());
    assert_eq!(node.route(), (NODE, FAR));
}

#[test]
fn a_lease_is_renewed_without_losing_a_datagram() {
    let mut node = Node::leased(Some(NEIGHBOUR), FAR);
    assert!((0..2 * LEASE_SECONDS).all(|_| node.echoes()));
    assert_eq!(node.peer().acknowledged, 5, "once, and at each half-life");
}

#[test]
fn dhcp_answers_soon_after_the_link_comes_up() {
    let mut node = Node::new(Addressing::Dhcp, NEAR);
    node.listen(3);
    let (address, router) = (NODE, None);
    node.peer().lease = Some(Lease { address, router });
    node.listen(2);
    assert!(node.echoes());
}

#[test]
fn an_expired_address_is_given_up_for_the_next_lease() {
    let mut node = Node::leased(None, NEAR);
    node.peer().lease = None;
    node.listen(LEASE_SECONDS + 1);
    assert!(!node.echoes());

    let (address, router) = (Ipv4Addr::new(192, 0, 2, 11), None);
    node.peer().lease = Some(Lease { address, router });
    node.listen(15);
    assert!(node.echoes());
    assert_eq!(node.route(), (address, NEAR));
}

#[test]
fn a_dhcp_server_with_no_address_of_its_own_is_ignored() {
    let mut node = Node::new(Addressing::Dhcp, NEAR);
    let (address, router) = (NODE, Some(NEIGHBOUR));
    node.peer().lease = Some(Lease { address, router });
    node.peer().dhcp_source = Some(Ipv4Addr::UNSPECIFIED);
    node.listen(LEASE_SECONDS);
    assert!(!node.echoes());

    node.peer().dhcp_source = None;
    node.listen(3);
    assert!(node.echoes());
}

#[test]
fn a_router_that_is_no_host_counts_as_none() {
    for router in [
        Ipv4Addr::UNSPECIFIED,
        Ipv4Addr::BROADCAST,
        Ipv4Addr::new(224, 0, 0, 2),
    ] {
        assert!(!Node::leased(Some(router), FAR).echoes());
        assert!(Node::leased(Some(router), NEAR).echoes());
    }
}

#[test]
fn other_traffic_is_dropped_a_little_at_a_time() {
    let mut node = Node::fixed(None, NEAR);
    assert!(node.echoes());
    let (local, _) = node.peer().echoed[0];
    let other_host = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 99), local.port());
    for to in [SocketAddrV4::new(NODE, 9), other_host].repeat(50) {
        node.peer().send_udp(NEAR, to, b"not ours");
    }
    node.peer().send_udp(NEAR, local, b"ours");

    assert_eq!(node.udp.receive(node.now, &mut [0; 64]), None);
    assert!(node.peer().to_node.len() > 50);
    assert_eq!(node.listen(1), [b"ours"]);
}

#[test]
fn broken_frames_do_no_lasting_harm() {
    let mut node = Node::fixed(None, NEAR);
    assert!(node.echoes());
    node.udp.send(node.now, b"ping");
    let frame = node.peer().to_node.pop_front().unwrap();
    let short = (0..frame.len()).map(|length| frame[..length].to_vec());
    node.peer().to_node.extend(short);
    node.peer().to_node.push_back(vec![0xFF; 1518]);
    assert!(node.echoes());
}

#[test]
fn a_peer_that_is_gone_does_not_hold_up_the_next() {
    let gone = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 2), 7470);
    let mut node = Node::fixed(None, gone);
    node.udp = node.udp.with_other_peers(&[NEAR]);
    assert!(!node.echoes());
    node.udp.turn_to(1);
    node.udp.send(node.now, b"next");
    assert_eq!(node.listen(2), [b"next"]);
    assert_eq!(node.route(), (NODE, NEAR));
}

#[test]
fn a_late_answer_of_the_last_peer_is_not_taken_for_the_next_ones() {
    let mut node = Node::fixed(Some(NEIGHBOUR), NEAR);
    node.udp = node.udp.with_other_peers(&[FAR]);
    assert!(node.echoes());
    node.udp.send(node.now, b"late");
    node.udp.turn_to(1);
    assert!(node.echoes());
    assert_eq!(node.route(), (NODE, FAR));
}

#[test]
fn closing_stops_the_card() {
    let Node { udp, peer, .. } = Node::fixed(None, NEAR);
    udp.close();
    assert!(peer.borrow().card_stopped);
}
