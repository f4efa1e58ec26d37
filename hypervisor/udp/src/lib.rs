//! UDP to one peer at a time over a polled NIC, with ARP and DHCP from smoltcp, and from one
//! multicast group. A transfer has one TCP connection beside it.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod connection;
mod device;
mod group;
mod vlan;

use alloc::boxed::Box;
use alloc::vec;
use alloc::vec::Vec;
use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use lostwax_hal::{Datagrams, Nic};
use lostwax_wire::multicast::is_group_datagram;
use lostwax_wire::{Addressing, MIN_DATAGRAM_BYTES};
use smoltcp::iface::{Config, Interface, PollResult, SocketHandle, SocketSet};
use smoltcp::socket::{dhcpv4, udp};
use smoltcp::time::Instant;
use smoltcp::wire::{EthernetAddress, IPV4_HEADER_LEN, Ipv4Cidr, UDP_HEADER_LEN};

use device::{Device, Frame};
use group::Group;
use vlan::Vlan;

/// How many datagrams may wait for an ARP reply, if they are as short as a node's requests.
const SEND_QUEUE: usize = 32;

/// A card's link takes seconds to come up after a reset, so the first try is usually lost.
const DISCOVER_INTERVAL: Duration = Duration::from_secs(2);

/// Bounds the time that a flood of other traffic takes from one call.
const FRAMES_PER_RECEIVE: usize = 16;

const DYNAMIC_PORTS: u16 = 0xC000;

pub struct Udp {
    device: Device,
    interface: Interface,
    sockets: SocketSet<'static>,
    socket: SocketHandle,
    dhcp: Option<SocketHandle>,
    connection: Option<SocketHandle>,
    peers: Vec<SocketAddrV4>,
    peer: usize,
    first_port: u16,
    group: Option<Group>,
    payload_bytes: usize,
}

impl Udp {
    /// `random` picks the local port and DHCP's transaction ids.
    pub fn new(nic: Box<dyn Nic>, addressing: Addressing, peer: SocketAddrV4, random: u64) -> Self {
        let mut config = Config::new(EthernetAddress(nic.mac()).into());
        config.random_seed = random;
        let payload_bytes = nic.mtu() - IPV4_HEADER_LEN - UDP_HEADER_LEN;
        let mut device = Device::new(nic);
        let interface = Interface::new(config, &mut device, Instant::ZERO);

        let queue = |datagrams, bytes| {
            let metadata = vec![udp::PacketMetadata::EMPTY; datagrams];
            udp::PacketBuffer::new(metadata, vec![0; datagrams * bytes])
        };
        let mut socket = udp::Socket::new(
            queue(2, payload_bytes),
            queue(SEND_QUEUE, MIN_DATAGRAM_BYTES),
        );
        rebind(&mut socket, random as u16);
        let mut sockets = SocketSet::new(Vec::new());
        let mut udp = Self {
            device,
            interface,
            socket: sockets.add(socket),
            sockets,
            dhcp: None,
            connection: None,
            peers: vec![peer],
            peer: 0,
            first_port: random as u16,
            group: None,
            payload_bytes,
        };
        match addressing {
            Addressing::Dhcp => udp.dhcp = Some(udp.sockets.add(dhcp_client())),
            Addressing::Static {
                address,
                prefix,
                gateway,
            } => udp.configure(Some(Ipv4Cidr::new(address, prefix)), gateway),
        }
        udp
    }

    /// Adds peers to [turn to](Datagrams::turn_to).
    pub fn with_other_peers(mut self, peers: &[SocketAddrV4]) -> Self {
        self.peers.extend(peers);
        self
    }

    /// Tags every frame, those of ARP and DHCP too, and drops the frames of other networks.
    pub fn with_vlan(mut self, id: Option<u16>) -> Self {
        self.device.port.vlan = Vlan(id);
        self
    }

    /// Stops the NIC.
    pub fn close(mut self) {
        self.listen(Duration::ZERO, None);
        self.device.port.nic.stop();
    }

    /// IGMP may be sent without one.
    fn address(&self) -> Ipv4Addr {
        self.interface.ipv4_addr().unwrap_or(Ipv4Addr::UNSPECIFIED)
    }

    fn configure(&mut self, address: Option<Ipv4Cidr>, gateway: Option<Ipv4Addr>) {
        self.interface.update_ip_addrs(|addresses| {
            addresses.clear();
            addresses.extend(address.map(Into::into));
        });
        let routes = self.interface.routes_mut();
        routes.remove_default_ipv4_route();
        if let Some(gateway) = gateway {
            routes
                .add_default_ipv4_route(gateway)
                .expect("room for the only route");
        }
    }

    fn receive_unicast(&mut self, now: Instant, into: &mut [u8]) -> Option<usize> {
        let (device, sockets) = (&mut self.device, &mut self.sockets);
        self.interface.poll_ingress_single(now, device, sockets);
        let received = sockets.get_mut::<udp::Socket>(self.socket).recv_slice(into);
        // The sender's address is not checked: a service with several may answer from any.
        received.ok().map(|(length, _)| length)
    }

    /// Sends what is queued, and keeps the lease.
    fn flush(&mut self, now: Instant) {
        // Each round sends at most one packet for each socket.
        for _ in 0..=SEND_QUEUE {
            let sent = self
                .interface
                .poll_egress(now, &mut self.device, &mut self.sockets);
            let queued = self.sockets.get::<udp::Socket>(self.socket).send_queue();
            if queued == 0 && (self.connection.is_none() || sent == PollResult::None) {
                break;
            }
        }
        let Some(dhcp) = self.dhcp else { return };
        let (address, gateway) = match self.sockets.get_mut::<dhcpv4::Socket>(dhcp).poll() {
            None => return,
            Some(dhcpv4::Event::Deconfigured) => (None, None),
            Some(dhcpv4::Event::Configured(lease)) => {
                log::info!("DHCP gave the address {}", lease.address);
                // Some servers send 0.0.0.0 for "no router".
                let real =
                    |r: &Ipv4Addr| !(r.is_unspecified() || r.is_multicast() || r.is_broadcast());
                (Some(lease.address), lease.router.filter(real))
            }
        };
        self.configure(address, gateway);
    }
}

impl Datagrams for Udp {
    fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    fn backlog(&self) -> usize {
        self.device.port.nic.backlog()
    }

    fn peers(&self) -> usize {
        self.peers.len()
    }

    /// Each peer is spoken to from a port of its own, which tells its answers from the others'.
    fn turn_to(&mut self, peer: usize) {
        if peer != self.peer {
            self.peer = peer;
            let port = self.first_port.wrapping_add(peer as u16);
            rebind(self.sockets.get_mut(self.socket), port);
        }
    }

    fn has_multicast(&self) -> bool {
        true
    }

    fn listen(&mut self, now: Duration, address: Option<SocketAddrV4>) {
        if self.group.as_ref().map(|group| group.address) != address {
            let (source, port) = (self.address(), &mut self.device.port);
            if let Some(group) = self.group.take() {
                group.leave(port, source);
            }
            self.group = address.map(|address| Group::join(address, now, port, source));
        }
    }

    fn send(&mut self, now: Duration, payload: &[u8]) {
        if self.interface.ipv4_addr().is_some() {
            let socket = self.sockets.get_mut::<udp::Socket>(self.socket);
            // A full queue is a loss like any other.
            let _ = socket.send_slice(payload, self.peers[self.peer]);
            self.flush(instant(now));
        }
    }

    fn receive(&mut self, now: Duration, into: &mut [u8]) -> Option<usize> {
        for _ in 0..FRAMES_PER_RECEIVE {
            let length = match (self.device.take_frame(), &mut self.group) {
                (None, _) => break,
                (Some(Frame::Waiting), _) => self.receive_unicast(instant(now), into),
                (Some(Frame::Multicast(frame)), Some(group)) => {
                    let payload = group.receive(now, frame);
                    payload.filter(|it| is_group_datagram(it)).and_then(|it| {
                        into.get_mut(..it.len())?.copy_from_slice(it);
                        Some(it.len())
                    })
                }
                (Some(Frame::Multicast(_) | Frame::Foreign), _) => None,
            };
            if length.is_some() {
                return length;
            }
        }
        let source = self.address();
        if let Some(group) = &mut self.group {
            group.poll(now, &mut self.device.port, source);
        }
        self.flush(instant(now));
        None
    }
}

/// Drops what is queued, since a datagram for a host that answers no ARP holds up all behind it.
fn rebind(socket: &mut udp::Socket<'_>, port: u16) {
    socket.close();
    socket
        .bind(DYNAMIC_PORTS | port)
        .expect("a closed socket, and a port that is not 0");
}

fn dhcp_client() -> dhcpv4::Socket<'static> {
    let mut socket = dhcpv4::Socket::new();
    let mut retries = socket.get_retry_config();
    retries.discover_timeout = DISCOVER_INTERVAL.into();
    socket.set_retry_config(retries);
    socket
}

fn instant(now: Duration) -> Instant {
    Instant::ZERO + now.into()
}
