//! Frames among a few hosts, built from the RFCs. Their checksums are left as zeros.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use lostwax_wire::{MacAddress, Peer, Prefix, Rules};

use crate::net::MAC;

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMP_6: u8 = 58;

#[derive(Clone, Copy)]
pub struct Host {
    pub mac: [u8; 6],
    pub v4: Ipv4Addr,
    pub v6: Ipv6Addr,
}

pub const GUEST: Host = Host {
    mac: MAC,
    ..Host::number(1)
};
pub const PEER: Host = Host::number(2);
/// In the allowed network.
pub const GATEWAY: Host = Host::number(129);
pub const STRANGER: Host = Host::number(3);
pub const EVERYONE: Host = Host {
    mac: [0xFF; 6],
    v4: Ipv4Addr::BROADCAST,
    v6: Ipv6Addr::new(0xFF02, 0, 0, 0, 0, 0, 0, 1),
};

pub fn rules() -> Rules {
    let prefixes = |texts: [&str; 2]| texts.map(|it| it.parse::<Prefix>().expect(it)).into();
    let peer = |address| Peer {
        address,
        mac: MacAddress(PEER.mac),
    };
    Rules {
        addresses: prefixes(["10.0.0.1", "fd00::1"]),
        peers: [IpAddr::V4(PEER.v4), PEER.v6.into()].map(peer).into(),
        networks: prefixes(["10.0.0.128/25", "fd00::80/121"]),
        ..Rules::default()
    }
}

impl Host {
    pub const fn number(n: u8) -> Self {
        Self {
            mac: [2, 0, 0, 0, 0, n],
            v4: Ipv4Addr::new(10, 0, 0, n),
            v6: Ipv6Addr::new(0xFD00, 0, 0, 0, 0, 0, 0, n as u16),
        }
    }

    /// Its addresses, from or at another's card.
    pub fn at(self, other: Self) -> Self {
        Self {
            mac: other.mac,
            ..self
        }
    }

    pub fn unaddressed(self) -> Self {
        let (v4, v6) = (Ipv4Addr::UNSPECIFIED, Ipv6Addr::UNSPECIFIED);
        Self { v4, v6, ..self }
    }

    pub fn link_local(self) -> Self {
        let [a, b, c, d, e, f] = self.mac;
        let v6 = [
            0xFE,
            0x80,
            0,
            0,
            0,
            0,
            0,
            0,
            a ^ 2,
            b,
            c,
            0xFF,
            0xFE,
            d,
            e,
            f,
        ]
        .into();
        Self { v6, ..self }
    }

    pub fn ethernet(self, to: Self, kind: u16, payload: &[u8]) -> Vec<u8> {
        let mut frame = [&to.mac[..], &self.mac, &kind.to_be_bytes(), payload].concat();
        frame.resize(frame.len().max(60), 0);
        frame
    }

    /// A broadcast request.
    pub fn arp(self, target: Self) -> Vec<u8> {
        let (start, unknown) = ([0, 1, 8, 0, 6, 4, 0, 1], [0; 6]);
        let (sender, target) = (self.v4.octets(), target.v4.octets());
        let fields: [&[u8]; 5] = [&start, &self.mac, &sender, &unknown, &target];
        self.ethernet(EVERYONE, 0x0806, &fields.concat())
    }

    pub fn ipv4(self, to: Self, protocol: u8, body: &[u8]) -> Vec<u8> {
        let [high, low] = (20 + body.len() as u16).to_be_bytes();
        let start = [0x45, 0, high, low, 0, 7, 0, 0, 64, protocol, 0, 0];
        let fields: [&[u8]; 4] = [&start, &self.v4.octets(), &to.v4.octets(), body];
        self.ethernet(to, 0x0800, &fields.concat())
    }

    pub fn ipv6(self, to: Self, next: u8, body: &[u8]) -> Vec<u8> {
        let [high, low] = (body.len() as u16).to_be_bytes();
        let start = [0x60, 0, 0, 0, high, low, next, 255];
        let fields: [&[u8]; 4] = [&start, &self.v6.octets(), &to.v6.octets(), body];
        self.ethernet(to, 0x86DD, &fields.concat())
    }

    /// A datagram between two ports of no meaning.
    pub fn tell(self, to: Self, payload: &[u8]) -> Vec<u8> {
        self.ipv4(to, UDP, &udp(4000, 5000, payload))
    }

    /// A DHCP message about this host. Its operation is 1 from a client, and 2 from a server.
    pub fn dhcp(self, operation: u8, transaction: u8) -> Vec<u8> {
        let start = [operation, 1, 6, 0, transaction];
        let message = [&start[..], &[0; 23], &self.mac, &[0; 206]].concat();
        match operation {
            1 => udp(68, 67, &message),
            _ => udp(67, 68, &message),
        }
    }
}

pub fn udp(from: u16, to: u16, payload: &[u8]) -> Vec<u8> {
    let header = [from, to, 8 + payload.len() as u16, 0].map(u16::to_be_bytes);
    [header.as_flattened(), payload].concat()
}

/// With one more tag, outside any that it has.
pub fn tagged(frame: &[u8], kind: u16, control: u16) -> Vec<u8> {
    let tag = [kind, control].map(u16::to_be_bytes);
    [&frame[..12], tag.as_flattened(), &frame[12..]].concat()
}

/// The ones' complement sum of RFC 1071.
pub fn sum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], *pair.get(1).unwrap_or(&0)]);
    bytes.chunks(2).map(word).fold(0, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}
