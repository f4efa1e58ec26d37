//! Telling the hypervisor's frames from the guest's, on a card whose MAC address they share.
//!
//! What is ours is learnt from what we send. So it takes no settings, and holds whether the two have
//! an IP address each or, as from a DHCP server, the same one.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::net::Ipv4Addr;

use lostwax_hal::GroupAddresses;

use super::packet::{
    ARP, Arp, DHCP_CLIENT, DHCP_SERVER, Dhcp, Ethernet, ICMP, IPV4, Ipv4, UDP, Udp,
};

/// An answer may still come to a port, or to a question to DHCP, that we have since given up.
const REMEMBERED: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Owner {
    Hypervisor,
    Guest,
    Both,
}

/// What an answer to us is known by.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Port(u16),
    Transaction([u8; 4]),
}

pub struct Share {
    /// Ours, which the guest's exits have found in the card's ring.
    waiting: VecDeque<Vec<u8>>,
    backlog: usize,
    vlan: u16,
    address: Option<Ipv4Addr>,
    has_guest_our_address: bool,
    marks: VecDeque<Mark>,
    pub(super) groups: Option<GroupAddresses>,
}

impl Share {
    pub(super) fn new(backlog: usize) -> Self {
        Self {
            waiting: VecDeque::new(),
            backlog,
            vlan: 0,
            address: None,
            has_guest_our_address: false,
            marks: VecDeque::new(),
            groups: None,
        }
    }

    pub(super) fn we_send(&mut self, bytes: &[u8]) {
        let Some(frame) = Ethernet::parse(bytes) else {
            return;
        };
        self.vlan = frame.vlans[0];
        if let Some(address) = sender_of(&frame)
            && self.address.replace(address) != Some(address)
        {
            self.has_guest_our_address = false;
        }
        let mark = udp_in(&frame).and_then(|(_, udp)| match udp.ports {
            (DHCP_CLIENT, DHCP_SERVER) => transaction_of(&udp),
            (port, _) => Some(Mark::Port(port)),
        });
        if let Some(mark) = mark.filter(|mark| self.marks.front() != Some(mark)) {
            self.marks.retain(|&other| other != mark);
            self.marks.push_front(mark);
            self.marks.truncate(REMEMBERED);
        }
    }

    pub(super) fn guest_sends(&mut self, bytes: &[u8]) {
        self.has_guest_our_address |= Ethernet::parse(bytes).is_some_and(|frame| {
            frame.vlans[0] == self.vlan && sender_of(&frame).is_some_and(|it| self.is_ours(it))
        });
    }

    /// Keeps a frame if it is for us, and says whether it is for the guest.
    pub(super) fn sort(&mut self, bytes: &[u8]) -> bool {
        let owner = Ethernet::parse(bytes).and_then(|frame| self.owner_of(&frame));
        let owner = owner.unwrap_or(Owner::Guest);
        if owner != Owner::Guest && self.waiting.len() < self.backlog {
            self.waiting.push_back(bytes.into());
        }
        owner != Owner::Hypervisor
    }

    pub(super) fn has_frame(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn take_frame(&mut self) -> Option<Vec<u8>> {
        self.waiting.pop_front()
    }

    /// `None` for a frame that is nothing to us.
    fn owner_of(&self, frame: &Ethernet) -> Option<Owner> {
        match self.groups {
            _ if frame.vlans[0] != self.vlan => return None,
            Some([group, _]) if frame.destination == group => return Some(Owner::Hypervisor),
            Some([_, queries]) if frame.destination == queries => return Some(Owner::Both),
            _ => {}
        }
        if let Some((destination, udp)) = udp_in(frame) {
            let mark = match udp.ports {
                (DHCP_SERVER, DHCP_CLIENT) => transaction_of(&udp)?,
                (_, port) => self.is_ours(destination).then_some(Mark::Port(port))?,
            };
            return self.marks.contains(&mark).then_some(Owner::Hypervisor);
        }
        let target = match frame.kind {
            ARP => Arp::parse(frame.payload)?.target.into(),
            IPV4 => {
                let ip = Ipv4::parse(frame.payload)?;
                let is_icmp = matches!(ip.upper, Some((ICMP, _)));
                (is_icmp && !self.has_guest_our_address).then_some(ip.destination)?
            }
            _ => return None,
        };
        self.is_ours(target)
            .then_some(match self.has_guest_our_address {
                true => Owner::Both,
                false => Owner::Hypervisor,
            })
    }

    fn is_ours(&self, address: Ipv4Addr) -> bool {
        self.address == Some(address)
    }
}

fn sender_of(frame: &Ethernet) -> Option<Ipv4Addr> {
    let address = match frame.kind {
        ARP => Arp::parse(frame.payload)?.sender.into(),
        IPV4 => Ipv4::parse(frame.payload)?.source,
        _ => return None,
    };
    Some(address).filter(|it| !it.is_unspecified())
}

/// With its destination.
fn udp_in<'a>(frame: &Ethernet<'a>) -> Option<(Ipv4Addr, Udp<'a>)> {
    let ip = Ipv4::parse(frame.payload).filter(|_| frame.kind == IPV4)?;
    let (_, datagram) = ip.upper.filter(|&(protocol, _)| protocol == UDP)?;
    Some((ip.destination, Udp::parse(datagram)?))
}

fn transaction_of(udp: &Udp) -> Option<Mark> {
    Dhcp::parse(udp.payload).map(|message| Mark::Transaction(message.transaction))
}
