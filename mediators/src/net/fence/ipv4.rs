//! IPv4, with its ARP and its DHCP.

use core::net::Ipv4Addr;

use super::{Fence, Offence, Verdict, require};
use crate::net::packet::{
    Arp, DHCP_CLIENT, DHCP_SERVER, Dhcp, Ethernet, ICMP, Ipv4, UDP, Udp, is_group,
};

const REDIRECT: u8 = 5;
const ROUTER_ADVERTISEMENT: u8 = 9;

const NOWHERE: [u8; 4] = [0; 4];

impl Fence {
    pub(super) fn judge_arp(&self, frame: &Ethernet) -> Verdict {
        let arp = Arp::parse(frame.payload).ok_or(Offence::Malformed)?;
        require(self.is_own_mac(arp.sender_mac), Offence::SourceMac)?;
        // Probes and announcements ask for the sender's own address (RFC 5227).
        let is_about_itself = self.is_own(arp.target);
        let is_probe = arp.sender == NOWHERE && is_about_itself;
        require(is_probe || self.is_own(arp.sender), Offence::SourceAddress)?;
        let card = Some(frame.destination).filter(|&mac| !is_group(mac));
        require(
            (is_about_itself && card.is_none()) || self.may_reach(arp.target, card),
            Offence::Destination,
        )
    }

    pub(super) fn welcomes_arp(&self, frame: &Ethernet) -> Option<bool> {
        let arp = Arp::parse(frame.payload)?;
        let concerns_it = self.is_own(arp.target) || arp.target == arp.sender;
        Some(concerns_it && self.may_reach(arp.sender, Some(arp.sender_mac)))
            .filter(|_| arp.sender_mac == frame.source)
    }

    pub(super) fn judge_ipv4(&self, frame: &Ethernet) -> Verdict {
        let ip = Ipv4::parse(frame.payload).ok_or(Offence::Malformed)?;
        // With a source route, the destination is only the first hop.
        require(!ip.has_options, Offence::Protocol)?;
        // A later fragment starts at least 8 bytes in, so it cannot replace what is read here.
        match ip.upper {
            Some((ICMP, message)) => {
                let kind = *message.first().ok_or(Offence::Malformed)?;
                let is_a_routers = matches!(kind, REDIRECT | ROUTER_ADVERTISEMENT);
                require(!is_a_routers, Offence::Protocol)?;
            }
            Some((UDP, datagram)) => {
                let udp = Udp::parse(datagram).ok_or(Offence::Malformed)?;
                match udp.ports {
                    (DHCP_CLIENT, DHCP_SERVER) => {
                        self.judge_dhcp(&ip, udp.payload)?;
                        if ip.destination.is_broadcast() && is_group(frame.destination) {
                            return Ok(());
                        }
                    }
                    (DHCP_SERVER, _) | (_, DHCP_SERVER | DHCP_CLIENT) => {
                        return Err(Offence::Protocol);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        self.judge_addresses(frame, ip.source.into(), ip.destination.into())
    }

    /// It may ask for a lease, and may neither relay nor speak of another's.
    fn judge_dhcp(&self, ip: &Ipv4, payload: &[u8]) -> Verdict {
        let message = Dhcp::parse(payload).ok_or(Offence::Malformed)?;
        let is_a_clients = message.operation == Dhcp::REQUEST && message.relay == NOWHERE;
        require(is_a_clients && !ip.is_fragment, Offence::Protocol)?;
        require(self.is_own_mac(message.client_mac), Offence::SourceMac)?;
        let may_claim = |address: Ipv4Addr| address.is_unspecified() || self.is_own(address);
        require(
            may_claim(ip.source) && may_claim(message.client.into()),
            Offence::SourceAddress,
        )
    }

    pub(super) fn welcomes_ipv4(&self, frame: &Ethernet) -> Option<bool> {
        let ip = Ipv4::parse(frame.payload)?;
        if let Some((UDP, datagram)) = ip.upper
            && let Some(udp) = Udp::parse(datagram)
            && udp.ports == (DHCP_SERVER, DHCP_CLIENT)
        {
            let message = Dhcp::parse(udp.payload)?;
            return Some(message.operation == Dhcp::REPLY && self.is_own_mac(message.client_mac));
        }
        Some(self.welcomes_addresses(frame, ip.source.into(), ip.destination.into()))
    }
}
