//! A node's unicast socket and that of its group, behind a link that loses packets.

use std::io;
use std::net::{SocketAddr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use fastrand::Rng;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use socket2::{Domain, Socket, Type};

/// The kernel may grant less (`net.core.rmem_max`).
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// How often a node that hears nothing looks at its timers.
const TICK: Duration = Duration::from_millis(5);

/// Each datagram is lost with this chance, whichever way it goes.
#[derive(Debug, Clone, Copy)]
pub struct Loss {
    pub percent: f64,
    pub seed: u64,
}

pub(super) struct Port {
    unicast: UdpSocket,
    group: Option<(SocketAddrV4, UdpSocket)>,
    poll: Poll,
    events: Events,
    percent: f64,
    random: Rng,
}

impl Port {
    pub fn new(unicast: &UdpSocket, Loss { percent, seed }: Loss) -> io::Result<Self> {
        let port = Self {
            unicast: unicast.try_clone()?,
            group: None,
            poll: Poll::new()?,
            events: Events::with_capacity(2),
            percent,
            random: Rng::with_seed(seed),
        };
        port.watch(&port.unicast)?;
        Ok(port)
    }

    pub fn listen(&mut self, group: Option<SocketAddrV4>) -> io::Result<()> {
        if self.group.as_ref().map(|(address, _)| *address) != group {
            self.group = group.map(|it| self.join(it)).transpose()?;
        }
        Ok(())
    }

    /// A datagram that cannot be sent is as good as lost.
    pub fn send(&mut self, datagram: &[u8]) {
        if !self.loses() {
            let _ = self.unicast.send(datagram);
        }
    }

    pub fn receive<'a>(&mut self, buffer: &'a mut [u8]) -> Option<&'a mut [u8]> {
        loop {
            // The group's come first: they are many, and each would cost a look at the other socket.
            let group = self.group.as_ref().and_then(|(_, it)| it.recv(buffer).ok());
            let length = group.or_else(|| self.unicast.recv(buffer).ok())?;
            if !self.loses() {
                return Some(&mut buffer[..length]);
            }
        }
    }

    pub fn wait(&mut self) -> io::Result<()> {
        match self.poll.poll(&mut self.events, Some(TICK)) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            outcome => outcome,
        }
    }

    fn loses(&mut self) -> bool {
        100.0 * self.random.f64() < self.percent
    }

    /// On the interface that leads to the service.
    fn join(&self, group: SocketAddrV4) -> io::Result<(SocketAddrV4, UdpSocket)> {
        let SocketAddr::V4(local) = self.unicast.local_addr()? else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let socket = Socket::new(Domain::IPV4, Type::DGRAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        socket.bind(&group.into())?;
        socket.join_multicast_v4(group.ip(), local.ip())?;
        self.watch(&socket)?;
        Ok((group, socket.into()))
    }

    fn watch(&self, socket: &impl AsRawFd) -> io::Result<()> {
        let source = &mut SourceFd(&socket.as_raw_fd());
        let registry = self.poll.registry();
        registry.register(source, Token(0), Interest::READABLE)
    }
}
