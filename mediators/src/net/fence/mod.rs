//! Judging a fenced guest's frames, exactly as they are on the wire.
//!
//! It keeps no state but its counts, so new rules hold from the next frame on.

mod ipv4;
mod ipv6;

use alloc::sync::Arc;
use core::net::{IpAddr, Ipv4Addr};

use lostwax_wire::{Drops, MacAddress, Prefix, Rules, UNTAGGED};

use super::packet::{ARP, Ethernet, IPV4, IPV6, Mac, is_group};
use super::tenant::announcement;

/// Why a frame is dropped, as [`Drops`] has it.
#[derive(Clone, Copy)]
enum Offence {
    SourceMac,
    SourceAddress,
    Destination,
    Vlan,
    Protocol,
    Malformed,
}

type Verdict = Result<(), Offence>;

fn require(holds: bool, otherwise: Offence) -> Verdict {
    holds.then_some(()).ok_or(otherwise)
}

/// The fence around one card.
pub struct Fence {
    mac: Mac,
    rules: Arc<Rules>,
    drops: Drops,
}

impl Fence {
    /// Nothing passes until it has rules.
    pub fn new(mac: Mac) -> Self {
        Self {
            mac,
            rules: Rules::CLOSED.into(),
            drops: Drops::default(),
        }
    }

    /// They must be [checked](Rules::checked).
    pub fn enforce(&mut self, rules: Arc<Rules>) {
        self.rules = rules;
    }

    pub fn add_drops_to(&self, total: &mut Drops) {
        let drops = &self.drops;
        total.source_mac += drops.source_mac;
        total.source_address += drops.source_address;
        total.destination += drops.destination;
        total.vlan += drops.vlan;
        total.protocol += drops.protocol;
        total.malformed += drops.malformed;
        total.inbound += drops.inbound;
    }

    pub fn lets_out(&mut self, frame: &[u8]) -> bool {
        let Err(offence) = self.judge_outbound(frame) else {
            return true;
        };
        *match offence {
            Offence::SourceMac => &mut self.drops.source_mac,
            Offence::SourceAddress => &mut self.drops.source_address,
            Offence::Destination => &mut self.drops.destination,
            Offence::Vlan => &mut self.drops.vlan,
            Offence::Protocol => &mut self.drops.protocol,
            Offence::Malformed => &mut self.drops.malformed,
        } += 1;
        false
    }

    pub fn lets_in(&mut self, frame: &[u8]) -> bool {
        let is_welcome = self.is_welcome(frame).unwrap_or(false);
        self.drops.inbound += u64::from(!is_welcome);
        is_welcome
    }

    fn judge_outbound(&self, bytes: &[u8]) -> Verdict {
        let frame = Ethernet::parse(bytes).ok_or(Offence::Malformed)?;
        require(self.is_own_mac(frame.source), Offence::SourceMac)?;
        require(self.has_vlans_of(&frame), Offence::Vlan)?;
        match frame.kind {
            ARP => self.judge_arp(&frame),
            IPV4 => self.judge_ipv4(&frame),
            IPV6 => self.judge_ipv6(&frame),
            // After a migration it goes through the guest's ring. It carries nothing but the MAC.
            _ => require(bytes == announcement(frame.source), Offence::Protocol),
        }
    }

    /// `None` for a frame that cannot be read.
    fn is_welcome(&self, bytes: &[u8]) -> Option<bool> {
        let frame = Ethernet::parse(bytes)?;
        let is_addressed = self.is_own_mac(frame.destination) || is_group(frame.destination);
        match frame.kind {
            _ if !is_addressed || !self.has_vlans_of(&frame) => Some(false),
            ARP => self.welcomes_arp(&frame),
            IPV4 => self.welcomes_ipv4(&frame),
            IPV6 => self.welcomes_ipv6(&frame),
            _ => Some(false),
        }
    }

    /// A switch may strip the outer tag and then go by the inner one, so both count.
    fn has_vlans_of(&self, frame: &Ethernet) -> bool {
        let ([outer, inner], vlans) = (frame.vlans, &self.rules.vlans);
        vlans.contains(&outer) && (inner == UNTAGGED || vlans.contains(&inner))
    }

    fn is_own_mac(&self, mac: Mac) -> bool {
        mac == self.mac || self.rules.macs.contains(&MacAddress(mac))
    }

    fn is_own(&self, address: impl Into<IpAddr>) -> bool {
        let address = address.into();
        covers(&self.rules.addresses, address)
            || ipv6::mac_in(address).is_some_and(|mac| self.is_own_mac(mac))
    }

    /// Whether the guest may talk to an address, at this card if one is given.
    ///
    /// A peer's address is good only at its own card, even inside an allowed network.
    fn may_reach(&self, address: impl Into<IpAddr>, card: Option<Mac>) -> bool {
        let (address, peers) = (address.into(), &self.rules.peers);
        let is_there = |mac: Mac| card.is_none_or(|card| card == mac);
        let from_it_on = &peers[peers.partition_point(|peer| peer.address < address)..];
        let mut listed = from_it_on
            .iter()
            .take_while(|peer| peer.address == address)
            .peekable();
        if listed.peek().is_some() {
            return listed.any(|peer| is_there(peer.mac.0));
        }
        match ipv6::mac_in(address) {
            Some(mac) if peers.iter().any(|peer| peer.mac.0 == mac) => is_there(mac),
            _ => covers(&self.rules.networks, address),
        }
    }

    /// For a packet that no protocol has an exception for.
    fn judge_addresses(&self, frame: &Ethernet, source: IpAddr, destination: IpAddr) -> Verdict {
        require(self.is_own(source), Offence::SourceAddress)?;
        let may_reach = self.may_reach(destination, Some(frame.destination));
        // A packet for one host must not be flooded to all.
        let is_for_many = destination.is_multicast() || destination == Ipv4Addr::BROADCAST;
        let is_flooded = is_group(frame.destination) && !is_for_many;
        require(may_reach && !is_flooded, Offence::Destination)
    }

    fn welcomes_addresses(&self, frame: &Ethernet, source: IpAddr, destination: IpAddr) -> bool {
        self.may_reach(source, Some(frame.source))
            && (is_group(frame.destination) || self.is_own(destination))
    }
}

fn covers(prefixes: &[Prefix], address: IpAddr) -> bool {
    prefixes.iter().any(|prefix| prefix.contains(address))
}
