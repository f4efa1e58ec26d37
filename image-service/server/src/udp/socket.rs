//! The service's UDP socket, which moves datagrams in batches.
//!
//! Fragments may fill only half of its buffer. The rest is for handshakes and replies, which never
//! wait for room.

use std::io::{self, IoSliceMut};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use metrics::Counter;
use quinn_udp::{BATCH_SIZE, RecvMeta, Transmit, UdpSocketState};
use rustix::event::{PollFd, PollFlags, Timespec};

use super::meters::counter;
use super::ration::Ration;

/// The kernel may grant less (`net.core.rmem_max`).
const RECEIVE_BUFFER_BYTES: usize = 16 << 20;

/// What lies here can no longer be overtaken, so more would only delay demand reads. The kernel
/// doubles the number, and may grant less (`net.core.wmem_max`).
const SEND_BUFFER_BYTES: usize = 1 << 20;

/// After this long with the buffer full, fragments are dropped. Their node will ask again.
const SEND_PATIENCE: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// The longest UDP payload, which also bounds a run of datagrams that the kernel handles as one.
pub const MAX_RUN_BYTES: usize = 65_507;

/// The two ends of a conversation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Route {
    pub node: SocketAddr,
    /// The address that the node asked, if the socket has several.
    local: Option<IpAddr>,
}

impl Route {
    /// From whichever address the kernel picks.
    pub fn to(node: SocketAddr) -> Self {
        Self { node, local: None }
    }
}

pub struct Socket {
    socket: UdpSocket,
    state: UdpSocketState,
    address: SocketAddr,
    can_segment: bool,
    ration: Ration,
    received: Counter,
    sent: Counter,
    unsent: Counter,
    withheld: Counter,
}

/// Room for one batch. A buffer may take a run of datagrams, so each has the full size.
pub struct Inbox(Box<[u8]>);

impl Default for Inbox {
    fn default() -> Self {
        Self(vec![0; BATCH_SIZE * MAX_RUN_BYTES].into())
    }
}

impl Socket {
    pub fn new(socket: UdpSocket) -> io::Result<Self> {
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), RECEIVE_BUFFER_BYTES)?;
        state.set_send_buffer_size((&socket).into(), SEND_BUFFER_BYTES)?;
        Ok(Self {
            address: socket.local_addr()?,
            // Asked only now: later one refusal on one route would turn it off for all.
            can_segment: state.max_gso_segments() > 1,
            ration: Ration::new(state.send_buffer_size((&socket).into())?),
            socket,
            state,
            received: counter(
                "received_datagrams",
                "Datagrams that reached the service",
                &[],
            ),
            sent: counter("sent_bytes", "UDP payload sent by unicast", &[]),
            unsent: counter("send_errors", "Sends that the kernel refused", &[]),
            withheld: counter(
                "withheld_rejections",
                "Rejections that were too many to send",
                &[],
            ),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn wait_for_datagrams(&self) {
        self.wait(PollFlags::IN, None);
    }

    /// Takes one batch of datagrams, if any are waiting.
    pub fn receive(&self, inbox: &mut Inbox, mut take: impl FnMut(&mut [u8], Route)) {
        let mut buffers = inbox.0.chunks_mut(MAX_RUN_BYTES).map(IoSliceMut::new);
        let mut buffers: [_; BATCH_SIZE] =
            std::array::from_fn(|_| buffers.next().expect("the inbox has this many"));
        let mut metas = [RecvMeta::default(); BATCH_SIZE];
        // An unconnected socket has no lasting errors.
        let count = self
            .state
            .recv((&self.socket).into(), &mut buffers, &mut metas);
        for (buffer, meta) in buffers.iter_mut().zip(metas).take(count.unwrap_or(0)) {
            let route = Route {
                node: meta.addr,
                local: meta.dst_ip.filter(|_| self.address.ip().is_unspecified()),
            };
            for datagram in buffer[..meta.len].chunks_mut(meta.stride.max(1)) {
                self.received.increment(1);
                take(datagram, route);
            }
        }
    }

    /// Never waits. A datagram that cannot be sent is as good as lost.
    pub fn send(&self, datagram: &[u8], route: Route) {
        let _ = self.count(self.transmit(datagram, None, route), datagram);
    }

    /// For an answer to a datagram that proves nothing about its sender.
    pub fn send_rationed(&self, datagram: &[u8], route: Route) {
        match self.ration.take(Instant::now()) {
            true => self.send(datagram, route),
            false => self.withheld.increment(1),
        }
    }

    /// Sleeps until less than half of the buffer is in use.
    pub fn wait_for_room(&self) {
        self.wait(PollFlags::OUT, None);
    }

    /// Sends datagrams that lie end to end, all of `stride` bytes but perhaps the last.
    ///
    /// The kernel or the NIC cuts them apart, unless this route has refused that: IPsec does, and
    /// so do some devices without checksum offload. `refused` is the route's memory of it.
    pub fn send_run(
        &self,
        run: &[u8],
        stride: usize,
        route: Route,
        refused: &AtomicBool,
    ) -> io::Result<()> {
        if run.len() > stride && self.can_segment && !refused.load(Ordering::Relaxed) {
            match self.send_patiently(run, Some(stride), route) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => {
                    // If one datagram fails too, then the run was not to blame.
                    let (first, rest) = run.split_at(stride);
                    self.send_patiently(first, None, route)?;
                    refused.store(true, Ordering::Relaxed);
                    return self.send_run(rest, stride, route, refused);
                }
                outcome => return outcome,
            }
        }
        let mut datagrams = run.chunks(stride);
        datagrams.try_for_each(|datagram| self.send_patiently(datagram, None, route))
    }

    fn send_patiently(&self, bytes: &[u8], stride: Option<usize>, route: Route) -> io::Result<()> {
        let mut outcome = self.transmit(bytes, stride, route);
        while matches!(&outcome, Err(error) if error.kind() == io::ErrorKind::WouldBlock)
            && self.wait(PollFlags::OUT, Some(&SEND_PATIENCE))
        {
            outcome = self.transmit(bytes, stride, route);
        }
        self.count(outcome, bytes)
    }

    fn transmit(&self, contents: &[u8], stride: Option<usize>, route: Route) -> io::Result<()> {
        let transmit = Transmit {
            destination: route.node,
            ecn: None,
            contents,
            segment_size: stride,
            src_ip: route.local,
        };
        self.state.try_send((&self.socket).into(), &transmit)
    }

    fn count(&self, outcome: io::Result<()>, bytes: &[u8]) -> io::Result<()> {
        match outcome {
            Ok(()) => self.sent.increment(bytes.len() as u64),
            Err(_) => self.unsent.increment(1),
        }
        outcome
    }

    /// Says whether the event came in time.
    fn wait(&self, event: PollFlags, patience: Option<&Timespec>) -> bool {
        let watched = &mut [PollFd::new(&self.socket, event)];
        rustix::io::retry_on_intr(|| rustix::event::poll(watched, patience)) == Ok(1)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use socket2::{Domain, Type};

    use super::*;

    fn node() -> UdpSocket {
        let node = UdpSocket::bind("127.0.0.1:0").unwrap();
        let deadline = Duration::from_secs(120);
        node.set_read_timeout(Some(deadline)).unwrap();
        node
    }

    /// Sends a run, checks what arrives, and says whether the route was found to refuse runs.
    fn refuses(stride: usize, bytes: usize) -> bool {
        let socket = Socket::new(UdpSocket::bind("127.0.0.1:0").unwrap()).unwrap();
        let node = node();
        let route = Route {
            node: node.local_addr().unwrap(),
            local: None,
        };
        let run: Vec<_> = (0..bytes).map(|at| (at % 251) as u8).collect();
        let refused = AtomicBool::new(false);
        socket.send_run(&run, stride, route, &refused).unwrap();
        let mut buffer = [0; MAX_RUN_BYTES];
        for datagram in run.chunks(stride) {
            let length = node.recv(&mut buffer).unwrap();
            assert_eq!(&buffer[..length], datagram);
        }
        refused.into_inner()
    }

    #[test]
    fn on_a_wildcard_address_answers_come_from_the_one_that_was_asked() {
        let everywhere = socket2::Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        everywhere.bind_device(Some(b"lo")).unwrap();
        let any = SocketAddr::from(([0; 4], 0));
        everywhere.bind(&any.into()).unwrap();
        let socket = Socket::new(everywhere.into()).unwrap();
        let node = node();
        for host in [2, 3] {
            let asked = SocketAddr::from(([127, 0, 0, host], socket.address().port()));
            node.send_to(b"ab", asked).unwrap();
            socket.wait_for_datagrams();
            socket.receive(&mut Inbox::default(), |datagram, route| {
                socket.send(datagram, route);
                let refused = AtomicBool::new(false);
                socket.send_run(datagram, 1, route, &refused).unwrap();
            });
            for length in [2, 1, 1] {
                assert_eq!(node.recv_from(&mut [0; 8]).unwrap(), (length, asked));
            }
        }
    }

    #[test]
    fn a_run_arrives_as_its_datagrams() {
        assert!(!refuses(1400, 10_000));
    }

    #[test]
    fn a_run_that_the_kernel_refuses_is_sent_one_by_one() {
        // Linux cuts a run into at most 128.
        assert!(refuses(10, 1305));
    }
}
