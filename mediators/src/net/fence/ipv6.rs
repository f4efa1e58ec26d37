//! IPv6, with what a host needs of neighbour discovery (RFC 4861), MLD (RFC 3810) and DHCPv6.

use core::net::{IpAddr, Ipv6Addr};

use super::{Fence, Offence, Verdict, require};
use crate::net::packet::{Ethernet, Ipv6, Mac, UDP, Udp, is_group, split};

const ICMP: u8 = 58;

/// The extension headers that [`Ipv6::parse`] leaves unread, behind which anything could hide: all
/// of IANA's list but ESP, which only the two ends can read.
const OPAQUE: [u8; 10] = [
    Ipv6::HOP_OPTIONS,
    43, // routing
    Ipv6::FRAGMENT,
    51, // authentication
    Ipv6::DESTINATION_OPTIONS,
    135, // mobility
    139, // host identity
    140, // Shim6
    253, // for experiments
    254,
];

const LISTENER_QUERY: u8 = 130;
const LISTENER_REPORT: u8 = 131;
const LISTENER_DONE: u8 = 132;
const ROUTER_SOLICITATION: u8 = 133;
const ROUTER_ADVERTISEMENT: u8 = 134;
const NEIGHBOUR_SOLICITATION: u8 = 135;
const NEIGHBOUR_ADVERTISEMENT: u8 = 136;
const REDIRECT: u8 = 137;
const LISTENER_REPORT_2: u8 = 143;

/// The options that name the source's card and the target's.
const LINK_ADDRESS_OPTIONS: [u8; 2] = [1, 2];

/// Of a message's fixed start, and the unit of an option's length.
const UNIT: usize = 8;

/// How the address of a group starts that no router forwards to.
const LINK_GROUPS: u16 = 0xFF02;

const DHCP_CLIENT: u16 = 546;
const DHCP_SERVER: u16 = 547;
const DHCP_SERVERS: Ipv6Addr = Ipv6Addr::new(LINK_GROUPS, 0, 0, 0, 0, 0, 1, 2);

/// The card whose link-local address this is, if it was made from a MAC (RFC 4291, appendix A).
pub fn mac_in(address: IpAddr) -> Option<Mac> {
    const LINK_LOCAL: [u8; 8] = [0xFE, 0x80, 0, 0, 0, 0, 0, 0];
    const UNIVERSAL: u8 = 1 << 1;
    let IpAddr::V6(address) = address else {
        return None;
    };
    match address.octets() {
        [prefix @ .., a, b, c, 0xFF, 0xFE, d, e, f] if prefix == LINK_LOCAL => {
            Some([a ^ UNIVERSAL, b, c, d, e, f])
        }
        _ => None,
    }
}

impl Fence {
    pub(super) fn judge_ipv6(&self, frame: &Ethernet) -> Verdict {
        let ip = Ipv6::parse(frame.payload).ok_or(Offence::Malformed)?;
        let may_go_to_a_group = match ip.upper {
            Some((next, _)) if OPAQUE.contains(&next) => return Err(Offence::Protocol),
            Some((ICMP, message)) => self.judge_icmp(&ip, message)?,
            Some((UDP, datagram)) => match Udp::parse(datagram).ok_or(Offence::Malformed)?.ports {
                (DHCP_CLIENT, DHCP_SERVER) => ip.destination == DHCP_SERVERS,
                (DHCP_SERVER, _) | (_, DHCP_SERVER | DHCP_CLIENT) => return Err(Offence::Protocol),
                _ => false,
            },
            _ => false,
        };
        let stays_on_link = ip.destination.segments()[0] == LINK_GROUPS;
        if may_go_to_a_group && stays_on_link && is_group(frame.destination) {
            // Until its address has proved to be unique, it has none.
            let may_claim = ip.source.is_unspecified() || self.is_own(ip.source);
            return require(may_claim, Offence::SourceAddress);
        }
        self.judge_addresses(frame, ip.source.into(), ip.destination.into())
    }

    /// Says whether the message is one that may go to a group.
    fn judge_icmp(&self, ip: &Ipv6, message: &[u8]) -> Result<bool, Offence> {
        let (&[kind, ..], body) = split::<[u8; UNIT]>(message).ok_or(Offence::Malformed)?;
        let options = match kind {
            LISTENER_QUERY | ROUTER_ADVERTISEMENT | REDIRECT => return Err(Offence::Protocol),
            LISTENER_REPORT | LISTENER_DONE | LISTENER_REPORT_2 => &[],
            ROUTER_SOLICITATION => body,
            NEIGHBOUR_SOLICITATION | NEIGHBOUR_ADVERTISEMENT => {
                let (&target, options) = split::<[u8; 16]>(body).ok_or(Offence::Malformed)?;
                match kind {
                    _ if self.is_own(target) => {}
                    NEIGHBOUR_ADVERTISEMENT => return Err(Offence::SourceAddress),
                    _ => require(self.may_reach(target, None), Offence::Destination)?,
                }
                options
            }
            _ => return Ok(false),
        };
        // The rest of it could be in a fragment that says otherwise (RFC 6980).
        require(!ip.is_fragment, Offence::Protocol)?;
        self.judge_options(options).map(|()| true)
    }

    fn judge_options(&self, mut options: &[u8]) -> Verdict {
        while !options.is_empty() {
            let &[kind, units, mac @ ..] =
                options.first_chunk::<UNIT>().ok_or(Offence::Malformed)?;
            let is_anothers = LINK_ADDRESS_OPTIONS.contains(&kind) && !self.is_own_mac(mac);
            require(!is_anothers, Offence::SourceMac)?;
            let rest = options.get(usize::from(units) * UNIT..);
            options = rest.filter(|_| units != 0).ok_or(Offence::Malformed)?;
        }
        Ok(())
    }

    pub(super) fn welcomes_ipv6(&self, frame: &Ethernet) -> Option<bool> {
        let ip = Ipv6::parse(frame.payload)?;
        let is_from_anyone = match ip.upper {
            // A switch that gets no answer stops sending it the solicitations for its addresses.
            Some((ICMP, [LISTENER_QUERY, ..])) => ip.source.is_unicast_link_local(),
            Some((UDP, datagram)) => {
                Udp::parse(datagram)?.ports == (DHCP_SERVER, DHCP_CLIENT)
                    && self.is_own(ip.destination)
            }
            _ => false,
        };
        Some(
            is_from_anyone
                || self.welcomes_addresses(frame, ip.source.into(), ip.destination.into()),
        )
    }
}
