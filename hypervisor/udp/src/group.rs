//! Membership of one multicast group, by IGMPv2 (RFC 2236), and taking its datagrams.
//!
//! smoltcp's own IGMP does not do for a snooping switch: it reports once, without the router alert.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use smoltcp::phy::TxToken;
use smoltcp::wire::{
    ETHERNET_HEADER_LEN, EthernetAddress, EthernetFrame, EthernetProtocol, IPV4_HEADER_LEN,
    IPV4_MULTICAST_ALL_ROUTERS, IPV4_MULTICAST_ALL_SYSTEMS, IgmpPacket, IgmpRepr, IgmpVersion,
    IpProtocol, Ipv4Packet, UdpPacket,
};

use crate::device::Port;

/// RFC 2113.
const ROUTER_ALERT: [u8; 4] = [0x94, 0x04, 0, 0];
const IP_HEADER_BYTES: usize = IPV4_HEADER_LEN + ROUTER_ALERT.len();
const IGMP_BYTES: usize = 8;

/// A query's type. Those of all versions begin alike.
const QUERY: u8 = 0x11;

/// The first report may be lost, and a node soon gives up on a group that it does not hear.
const REPEAT_AFTER: Duration = Duration::from_millis(100);

/// A rack's answers to a query are spread over this time. After a leave, routers wait twice as long.
const ANSWER_TIME: Duration = Duration::from_millis(500);

pub(crate) struct Group {
    pub address: SocketAddrV4,
    /// The next report, besides the one that joins.
    report_due: Option<Duration>,
    answer_delay: Duration,
}

impl Group {
    pub fn join(address: SocketAddrV4, now: Duration, port: &mut Port, source: Ipv4Addr) -> Self {
        let filter = [*address.ip(), IPV4_MULTICAST_ALL_SYSTEMS].map(ethernet_address);
        port.nic.accept_groups(Some(filter));
        let [.., spread] = port.nic.mac();
        let group = Self {
            address,
            report_due: Some(now + REPEAT_AFTER),
            answer_delay: ANSWER_TIME * spread.into() / 256,
        };
        group.report(port, source);
        group
    }

    pub fn leave(self, port: &mut Port, source: Ipv4Addr) {
        port.nic.accept_groups(None);
        let group_addr = *self.address.ip();
        let leave = IgmpRepr::LeaveGroup { group_addr };
        send(port, source, IPV4_MULTICAST_ALL_ROUTERS, &leave);
    }

    /// Another member's report suppresses none of ours: a switch must hear each of its ports.
    pub fn poll(&mut self, now: Duration, port: &mut Port, source: Ipv4Addr) {
        if self.report_due.take_if(|due| now >= *due).is_some() {
            self.report(port, source);
        }
    }

    /// Takes an untagged multicast frame, and returns its payload if it is a datagram of the group.
    pub fn receive<'a>(&mut self, now: Duration, frame: &'a [u8]) -> Option<&'a [u8]> {
        let frame = EthernetFrame::new_checked(frame).ok()?;
        let packet = Ipv4Packet::new_checked(frame.payload()).ok()?;
        let is_whole = !packet.more_frags() && packet.frag_offset() == 0;
        if frame.ethertype() != EthernetProtocol::Ipv4 || !is_whole || !packet.verify_checksum() {
            return None;
        }
        let ours = *self.address.ip();
        match packet.next_header() {
            IpProtocol::Udp if packet.dst_addr() == ours => {
                let datagram = UdpPacket::new_checked(packet.payload()).ok()?;
                (datagram.dst_port() == self.address.port()).then(|| datagram.payload())
            }
            IpProtocol::Igmp if packet.payload().first() == Some(&QUERY) => {
                let about = IgmpPacket::new_checked(packet.payload()).ok()?.group_addr();
                if about == ours || about.is_unspecified() {
                    self.report_due.get_or_insert(now + self.answer_delay);
                }
                None
            }
            _ => None,
        }
    }

    fn report(&self, port: &mut Port, source: Ipv4Addr) {
        let group_addr = *self.address.ip();
        let report = IgmpRepr::MembershipReport {
            group_addr,
            version: IgmpVersion::Version2,
        };
        send(port, source, group_addr, &report);
    }
}

/// RFC 1112, 6.4.
fn ethernet_address(group: Ipv4Addr) -> [u8; 6] {
    let [_, b, c, d] = group.octets();
    [0x01, 0x00, 0x5E, b & 0x7F, c, d]
}

fn send(port: &mut Port, source: Ipv4Addr, destination: Ipv4Addr, message: &IgmpRepr) {
    let mac = EthernetAddress(port.nic.mac());
    let packet_bytes = IP_HEADER_BYTES + IGMP_BYTES;
    port.consume(ETHERNET_HEADER_LEN + packet_bytes, |room| {
        let mut frame = EthernetFrame::new_unchecked(room);
        frame.set_dst_addr(EthernetAddress(ethernet_address(destination)));
        frame.set_src_addr(mac);
        frame.set_ethertype(EthernetProtocol::Ipv4);
        frame.payload_mut()[IPV4_HEADER_LEN..IP_HEADER_BYTES].copy_from_slice(&ROUTER_ALERT);

        let mut packet = Ipv4Packet::new_unchecked(frame.payload_mut());
        packet.set_version(4);
        packet.set_header_len(IP_HEADER_BYTES as u8);
        packet.set_total_len(packet_bytes as u16);
        packet.set_dont_frag(true);
        packet.set_hop_limit(1);
        packet.set_next_header(IpProtocol::Igmp);
        packet.set_src_addr(source);
        packet.set_dst_addr(destination);
        packet.fill_checksum();
        message.emit(&mut IgmpPacket::new_unchecked(packet.payload_mut()));
    });
}
