//! The headers of a frame from the guest or from the wire. Each parser yields `None` for bytes that
//! are not what it reads.

use core::net::{Ipv4Addr, Ipv6Addr};

use zerocopy::network_endian::U16;
use zerocopy::{FromBytes, Immutable, KnownLayout};

pub type Mac = [u8; 6];

/// Where a frame's first tag or its type is.
pub const ADDRESSES_BYTES: usize = 12;
pub const TAG_BYTES: usize = 4;
pub const VLAN_ID: u16 = 0xFFF;

pub const IPV4: u16 = 0x0800;
pub const ARP: u16 = 0x0806;
pub const IPV6: u16 = 0x86DD;
/// IEEE 802.1Q, 9.5. A provider's tag is not one: a switch would take that frame for untagged.
const TAG: u16 = 0x8100;

pub const ICMP: u8 = 1;
pub const UDP: u8 = 17;

pub const DHCP_SERVER: u16 = 67;
pub const DHCP_CLIENT: u16 = 68;

pub fn is_group(mac: Mac) -> bool {
    mac[0] & 1 == 1
}

/// A header, and what follows it.
pub fn split<T: FromBytes + KnownLayout + Immutable>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    T::ref_from_prefix(bytes).ok()
}

pub struct Ethernet<'a> {
    pub destination: Mac,
    pub source: Mac,
    /// The ids of up to two tags, the outer one first. That of a tag with only a priority is 0.
    pub vlans: [u16; 2],
    /// That of a third tag, if there is one.
    pub kind: u16,
    pub payload: &'a [u8],
}

impl<'a> Ethernet<'a> {
    pub fn parse(frame: &'a [u8]) -> Option<Self> {
        let (&[destination, source], rest) = split::<[Mac; 2]>(frame)?;
        let (&(mut kind), mut payload) = split::<U16>(rest)?;
        let mut vlans = [0; 2];
        for vlan in &mut vlans {
            if kind.get() == TAG {
                let (&[control, inner], rest) = split::<[U16; 2]>(payload)?;
                (*vlan, kind, payload) = (control.get() & VLAN_ID, inner, rest);
            }
        }
        Some(Self {
            destination,
            source,
            vlans,
            kind: kind.get(),
            payload,
        })
    }
}

/// For IPv4 over Ethernet (RFC 826).
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Arp {
    spaces: [u8; 6],
    _operation: U16,
    pub sender_mac: Mac,
    pub sender: [u8; 4],
    _target_mac: Mac,
    pub target: [u8; 4],
}

impl Arp {
    pub fn parse(payload: &[u8]) -> Option<&Self> {
        let (arp, _) = split::<Self>(payload)?;
        (arp.spaces == [0, 1, 0x08, 0x00, 6, 4]).then_some(arp)
    }
}

/// RFC 791, 3.1.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Ipv4Header {
    version_and_words: u8,
    _service: u8,
    length: U16,
    _id: U16,
    fragment: U16,
    _time_to_live: u8,
    protocol: u8,
    _checksum: U16,
    source: [u8; 4],
    destination: [u8; 4],
}

pub struct Ipv4<'a> {
    pub source: Ipv4Addr,
    pub destination: Ipv4Addr,
    pub has_options: bool,
    pub is_fragment: bool,
    /// The protocol and its bytes. A later fragment has no header of that protocol, and so none.
    pub upper: Option<(u8, &'a [u8])>,
}

impl<'a> Ipv4<'a> {
    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        const MORE_FRAGMENTS: u16 = 1 << 13;
        const OFFSET: u16 = MORE_FRAGMENTS - 1;
        let (header, _) = split::<Ipv4Header>(payload)?;
        let header_bytes = usize::from(header.version_and_words & 0xF) * 4;
        if header.version_and_words >> 4 != 4 || header_bytes < size_of::<Ipv4Header>() {
            return None;
        }
        let body = payload.get(header_bytes..header.length.get().into())?;
        let fragment = header.fragment.get();
        Some(Self {
            source: header.source.into(),
            destination: header.destination.into(),
            has_options: header_bytes > size_of::<Ipv4Header>(),
            is_fragment: fragment & (MORE_FRAGMENTS | OFFSET) != 0,
            upper: (fragment & OFFSET == 0).then_some((header.protocol, body)),
        })
    }
}

/// RFC 8200, 3.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Ipv6Header {
    version_and_flow: [u8; 4],
    length: U16,
    next: u8,
    _hop_limit: u8,
    source: [u8; 16],
    destination: [u8; 16],
}

pub struct Ipv6<'a> {
    pub source: Ipv6Addr,
    pub destination: Ipv6Addr,
    pub is_fragment: bool,
    /// As in [`Ipv4`]. It is whatever follows the options, or the fragment header if there is one.
    pub upper: Option<(u8, &'a [u8])>,
}

impl<'a> Ipv6<'a> {
    pub const HOP_OPTIONS: u8 = 0;
    pub const FRAGMENT: u8 = 44;
    pub const DESTINATION_OPTIONS: u8 = 60;

    pub fn parse(payload: &'a [u8]) -> Option<Self> {
        const UNIT: usize = 8;
        let (header, rest) = split::<Ipv6Header>(payload)?;
        if header.version_and_flow[0] >> 4 != 6 {
            return None;
        }
        let (mut next, mut body) = (header.next, rest.get(..header.length.get().into())?);
        // Each may come once, in this order (4.1).
        for options in [Self::HOP_OPTIONS, Self::DESTINATION_OPTIONS] {
            if next == options {
                let &[after, units] = body.first_chunk()?;
                (next, body) = (after, body.get((usize::from(units) + 1) * UNIT..)?);
            }
        }
        let (is_fragment, mut is_first) = (next == Self::FRAGMENT, true);
        if is_fragment {
            let (&[after, _, high, low, ..], rest) = body.split_first_chunk::<UNIT>()?;
            (next, body, is_first) = (after, rest, u16::from_be_bytes([high, low]) >> 3 == 0);
        }
        Some(Self {
            source: header.source.into(),
            destination: header.destination.into(),
            is_fragment,
            upper: is_first.then_some((next, body)),
        })
    }
}

/// RFC 768.
pub struct Udp<'a> {
    /// The source's and the destination's.
    pub ports: (u16, u16),
    pub payload: &'a [u8],
}

impl<'a> Udp<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let ([source, destination, ..], payload) = split::<[U16; 4]>(bytes)?;
        let ports = (source.get(), destination.get());
        Some(Self { ports, payload })
    }
}

/// The start of a DHCP message (RFC 2131, 2).
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Dhcp {
    pub operation: u8,
    _hardware_and_hops: [u8; 3],
    pub transaction: [u8; 4],
    _seconds_and_flags: [u8; 4],
    pub client: [u8; 4],
    _offered_and_server: [u8; 8],
    pub relay: [u8; 4],
    pub client_mac: Mac,
}

impl Dhcp {
    pub const REQUEST: u8 = 1;
    pub const REPLY: u8 = 2;

    pub fn parse(payload: &[u8]) -> Option<&Self> {
        split(payload).map(|(message, _)| message)
    }
}
