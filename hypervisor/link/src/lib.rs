//! This system's network and clock, as the streaming engine's.

#![forbid(unsafe_code)]

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use lostwax_hal::{Clock, Datagrams};
use lostwax_stream::Service;
use lostwax_wire::{Credentials, Key};
use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::SockRef;

const IP_AND_UDP_HEADER_BYTES: usize = 28;

/// The kernel may grant less (`net.core.rmem_max`).
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// The engine polls without pause. After so many polls with no traffic, each one sleeps a little.
const POLLS_BEFORE_NAP: u32 = 16;
const NAP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 1_000_000,
};

pub struct Stopwatch(pub Instant);

impl Clock for Stopwatch {
    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

pub struct Link {
    /// One for each service.
    sockets: Vec<UdpSocket>,
    current: usize,
    payload_bytes: usize,
    backlog: usize,
    /// `None` once the caller does the waiting.
    quiet_polls: Option<u32>,
}

impl Link {
    /// From now on no poll sleeps: the caller waits for [`socket`](Self::socket) instead.
    pub fn never_nap(&mut self) {
        self.quiet_polls = None;
    }

    /// Where the next datagram will arrive.
    pub fn socket(&self) -> &UdpSocket {
        &self.sockets[self.current]
    }
}

/// The longest datagram on a path with this MTU.
pub fn payload_bytes(mtu: u16) -> usize {
    usize::from(mtu) - IP_AND_UDP_HEADER_BYTES
}

/// A service that this system has no route to is left out, unless all are.
pub fn connect(
    services: &[SocketAddr],
    payload_bytes: usize,
    credentials: Credentials,
) -> io::Result<Service<Link>> {
    let (open, failed): (Vec<_>, _) = services.iter().map(socket_to).partition(Result::is_ok);
    let sockets = if open.is_empty() { failed } else { open };
    let sockets: Vec<_> = sockets.into_iter().collect::<io::Result<_>>()?;
    let link = Link {
        // Linux charges a datagram up to about twice its size.
        backlog: SockRef::from(&sockets[0]).recv_buffer_size()? / (2 * payload_bytes),
        sockets,
        current: 0,
        payload_bytes,
        quiet_polls: Some(0),
    };
    let mut seed = [0; 32];
    getrandom::fill(&mut seed)?;
    Ok(Service::new(
        link,
        credentials,
        Key::new(seed),
        getrandom::u64()?,
    ))
}

fn socket_to(service: &SocketAddr) -> io::Result<UdpSocket> {
    let socket = match service {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(service)?;
    socket.set_nonblocking(true)?;
    SockRef::from(&socket).set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
    Ok(socket)
}

/// An error of the socket is as good as a lost datagram.
impl Datagrams for Link {
    fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    fn backlog(&self) -> usize {
        self.backlog
    }

    fn peers(&self) -> usize {
        self.sockets.len()
    }

    fn turn_to(&mut self, peer: usize) {
        self.current = peer;
    }

    fn send(&mut self, _: Duration, payload: &[u8]) {
        self.quiet_polls = self.quiet_polls.and(Some(0));
        let _ = self.sockets[self.current].send(payload);
    }

    fn receive(&mut self, _: Duration, into: &mut [u8]) -> Option<usize> {
        let socket = &self.sockets[self.current];
        if self.quiet_polls >= Some(POLLS_BEFORE_NAP) {
            let readable = PollFd::new(socket, PollFlags::IN);
            let _ = rustix::event::poll(&mut [readable], Some(&NAP));
        }
        let length = socket.recv(into).ok();
        let count = |polls: u32| length.map_or(polls.saturating_add(1), |_| 0);
        self.quiet_polls = self.quiet_polls.map(count);
        length
    }
}
