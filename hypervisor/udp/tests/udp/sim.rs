//! One neighbour on the wire: it answers ARP, echoes UDP for any address, and may lease by DHCP.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;

use lostwax_hal::{GroupAddresses, Nic};
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, DHCP_CLIENT_PORT, DHCP_SERVER_PORT, DhcpMessageType,
    DhcpPacket, DhcpRepr, EthernetAddress, EthernetFrame, EthernetProtocol, IgmpPacket, IpProtocol,
    Ipv4Packet, Ipv4Repr, UDP_HEADER_LEN, UdpPacket, UdpRepr,
};

pub const NEIGHBOUR: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub const LEASE_SECONDS: u32 = 100;

const ROUTER_ALERT: [u8; 4] = [0x94, 4, 0, 0];
const NODE_MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 10]);
const NEIGHBOUR_MAC: EthernetAddress = EthernetAddress([2, 0, 0, 0, 0, 1]);

#[derive(Clone, Copy)]
pub struct Lease {
    pub address: Ipv4Addr,
    pub router: Option<Ipv4Addr>,
}

#[derive(Default)]
pub struct Peer {
    pub unplugged: bool,
    pub vlan: Option<u16>,
    pub lease: Option<Lease>,
    /// The source of DHCP's answers, if it is not the neighbour's address.
    pub dhcp_source: Option<Ipv4Addr>,
    /// How many times a lease was given or renewed.
    pub acknowledged: usize,
    /// The addresses that the node looked for by ARP.
    pub sought: Vec<Ipv4Addr>,
    /// The source and destination of each datagram that was echoed.
    pub echoed: Vec<(SocketAddrV4, SocketAddrV4)>,
    /// Frames that wait in the node's card.
    pub to_node: VecDeque<Vec<u8>>,
    pub card_stopped: bool,
    /// The card's multicast addresses. It lets all through, as some do.
    pub filter: Option<GroupAddresses>,
    /// The destination, type and group of each IGMP message from the node.
    pub igmp: Vec<(Ipv4Addr, u8, Ipv4Addr)>,
}

impl Peer {
    pub fn send_udp(&mut self, from: SocketAddrV4, to: SocketAddrV4, payload: &[u8]) {
        let checksums = ChecksumCapabilities::default();
        let ip = Ipv4Repr {
            src_addr: *from.ip(),
            dst_addr: *to.ip(),
            next_header: IpProtocol::Udp,
            payload_len: UDP_HEADER_LEN + payload.len(),
            hop_limit: 64,
        };
        let udp = UdpRepr {
            src_port: from.port(),
            dst_port: to.port(),
        };
        let mut packet = Ipv4Packet::new_unchecked(vec![0; ip.buffer_len() + ip.payload_len]);
        ip.emit(&mut packet, &checksums);
        udp.emit(
            &mut UdpPacket::new_unchecked(packet.payload_mut()),
            &ip.src_addr.into(),
            &ip.dst_addr.into(),
            payload.len(),
            |room| room.copy_from_slice(payload),
            &checksums,
        );
        self.send(EthernetProtocol::Ipv4, &packet.into_inner());
    }

    /// As a snooping switch that has no address sends it.
    pub fn send_query(&mut self, about: Ipv4Addr) {
        let header = [0x46, 0, 0, 32, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 0, 0];
        let rest = [
            [224, 0, 0, 1],
            ROUTER_ALERT,
            [0x11, 10, 0, 0],
            about.octets(),
        ];
        let mut packet = Ipv4Packet::new_unchecked([&header, rest.as_flattened()].concat());
        packet.fill_checksum();
        IgmpPacket::new_unchecked(packet.payload_mut()).fill_checksum();
        self.send(EthernetProtocol::Ipv4, &packet.into_inner());
    }

    fn send(&mut self, protocol: EthernetProtocol, packet: &[u8]) {
        let to = group_mac(packet).filter(|_| protocol == EthernetProtocol::Ipv4);
        let to = to.unwrap_or(NODE_MAC);
        let protocol = u16::from(protocol).to_be_bytes();
        let tag = self.tag();
        let frame = [&to.0[..], &NEIGHBOUR_MAC.0, &tag, &protocol, packet];
        self.to_node.push_back(frame.concat());
    }

    fn tag(&self) -> Vec<u8> {
        let tag = self.vlan.map(|id| [0x81, 0x00, (id >> 8) as u8, id as u8]);
        tag.into_iter().flatten().collect()
    }

    fn hear(&mut self, frame: &[u8]) {
        let (addresses, rest) = frame.split_at(12);
        let rest = rest.strip_prefix(&*self.tag()).expect("our VLAN's tag");
        let frame = [addresses, rest].concat();
        let frame = EthernetFrame::new_checked(&frame).unwrap();
        assert_eq!(frame.src_addr(), NODE_MAC);
        let is_unicast = [NEIGHBOUR_MAC, EthernetAddress::BROADCAST].contains(&frame.dst_addr());
        assert!(is_unicast || group_mac(frame.payload()) == Some(frame.dst_addr()));
        match frame.ethertype() {
            EthernetProtocol::Arp => self.hear_arp(frame.payload()),
            EthernetProtocol::Ipv4 => self.hear_ip(frame.payload()),
            other => panic!("the node sent {other}"),
        }
    }

    fn hear_arp(&mut self, packet: &[u8]) {
        let Ok(ArpRepr::EthernetIpv4 {
            operation: ArpOperation::Request,
            source_protocol_addr: node,
            target_protocol_addr: sought,
            ..
        }) = ArpRepr::parse(&ArpPacket::new_checked(packet).unwrap())
        else {
            panic!("the node sent ARP that is no request");
        };
        self.sought.push(sought);
        if sought == NEIGHBOUR {
            let reply = ArpRepr::EthernetIpv4 {
                operation: ArpOperation::Reply,
                source_hardware_addr: NEIGHBOUR_MAC,
                source_protocol_addr: NEIGHBOUR,
                target_hardware_addr: NODE_MAC,
                target_protocol_addr: node,
            };
            let mut packet = vec![0; reply.buffer_len()];
            reply.emit(&mut ArpPacket::new_unchecked(&mut packet));
            self.send(EthernetProtocol::Arp, &packet);
        }
    }

    fn hear_ip(&mut self, packet: &[u8]) {
        let ip = Ipv4Packet::new_checked(packet).unwrap();
        assert!(ip.verify_checksum());
        if ip.next_header() == IpProtocol::Igmp {
            assert_eq!((ip.hop_limit(), &packet[20..24]), (1, &ROUTER_ALERT[..]));
            let message = IgmpPacket::new_checked(ip.payload()).unwrap();
            assert!(message.verify_checksum());
            let heard = (ip.dst_addr(), ip.payload()[0], message.group_addr());
            self.igmp.push(heard);
        }
        if ip.next_header() != IpProtocol::Udp {
            return;
        }
        let udp = UdpPacket::new_checked(ip.payload()).unwrap();
        assert!(udp.verify_checksum(&ip.src_addr().into(), &ip.dst_addr().into()));
        if udp.dst_port() == DHCP_SERVER_PORT {
            return self.hear_dhcp(udp.payload());
        }
        let from = SocketAddrV4::new(ip.src_addr(), udp.src_port());
        let to = SocketAddrV4::new(ip.dst_addr(), udp.dst_port());
        self.echoed.push((from, to));
        self.send_udp(to, from, udp.payload());
    }

    fn hear_dhcp(&mut self, packet: &[u8]) {
        let Some(lease) = self.lease else { return };
        let packet = DhcpPacket::new_checked(packet).unwrap();
        let request = DhcpRepr::parse(&packet).unwrap();
        self.acknowledged += usize::from(request.message_type == DhcpMessageType::Request);
        let reply = DhcpRepr {
            message_type: match request.message_type {
                DhcpMessageType::Discover => DhcpMessageType::Offer,
                _ => DhcpMessageType::Ack,
            },
            your_ip: lease.address,
            router: lease.router,
            subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
            server_identifier: Some(NEIGHBOUR),
            lease_duration: Some(LEASE_SECONDS),
            requested_ip: None,
            parameter_request_list: None,
            ..request
        };
        let mut packet = vec![0; reply.buffer_len()];
        reply
            .emit(&mut DhcpPacket::new_unchecked(&mut packet))
            .unwrap();
        let from = SocketAddrV4::new(self.dhcp_source.unwrap_or(NEIGHBOUR), DHCP_SERVER_PORT);
        let to = SocketAddrV4::new(Ipv4Addr::BROADCAST, DHCP_CLIENT_PORT);
        self.send_udp(from, to, &packet);
    }
}

/// The Ethernet address of an IP packet for a group.
fn group_mac(packet: &[u8]) -> Option<EthernetAddress> {
    let [first, b, c, d] = *packet[16..].first_chunk()?;
    (first >> 4 == 0xE).then_some(EthernetAddress([1, 0, 0x5E, b & 0x7F, c, d]))
}

/// The node's card, with the peer at the other end of its cable.
pub struct Card {
    pub peer: Rc<RefCell<Peer>>,
    pub mtu: usize,
}

impl Nic for Card {
    fn mac(&self) -> [u8; 6] {
        NODE_MAC.0
    }

    fn mtu(&self) -> usize {
        self.mtu
    }

    fn backlog(&self) -> usize {
        256
    }

    fn transmit(&mut self, frame: &[u8]) {
        assert!(frame.len() <= self.mtu + 18);
        let mut peer = self.peer.borrow_mut();
        if !peer.unplugged {
            peer.hear(frame);
        }
    }

    fn receive(&mut self, into: &mut [u8]) -> Option<usize> {
        let frame = self.peer.borrow_mut().to_node.pop_front()?;
        into[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn accept_groups(&mut self, addresses: Option<GroupAddresses>) {
        self.peer.borrow_mut().filter = addresses;
    }

    fn stop(&mut self) {
        self.peer.borrow_mut().card_stopped = true;
    }
}
