//! One protocol client on a socket of its own.

use std::io::{self, IoSliceMut};
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::time::Duration;

use lostwax_wire::{CHUNK_BYTES, Client, Credentials, Event, Key, Link, MIN_DATAGRAM_BYTES};
use nix::sys::socket::{setsockopt, sockopt};
use quinn_udp::{RecvMeta, Transmit, UdpSocketState};

use crate::Error;

const IP_AND_UDP_HEADER_BYTES: usize = 28;

/// The kernel may grant less (`net.core.rmem_max`).
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// With receive offload, one buffer takes a run of datagrams.
const BUFFER_BYTES: usize = 1 << 16;
const BUFFERS: usize = 16;

/// How nodes reach the service.
#[derive(Debug, Clone, Copy, clap::Args)]
pub struct Network {
    /// The service's UDP address
    #[arg(long, value_name = "IP:PORT")]
    pub service: SocketAddrV4,
    /// The MTU of the whole path
    #[arg(long, default_value_t = 1500, value_parser = clap::value_parser!(u16).range(1280..=9000))]
    pub mtu: u16,
    /// The most fetches that a node has in flight. The hypervisor's limit is the default
    #[arg(long, value_name = "CHUNKS", default_value_t = 24)]
    pub window: usize,
    /// Hand datagrams to and from the kernel one by one, without UDP offloads
    #[arg(long)]
    pub no_offload: bool,
    /// Poll without sleeping, as a hypervisor does
    #[arg(long)]
    pub poll: bool,
}

/// Room for one batch of datagrams, which the nodes of a thread share.
pub struct Inbox(Box<[u8]>);

impl Default for Inbox {
    fn default() -> Self {
        Self(vec![0; BUFFERS * BUFFER_BYTES].into())
    }
}

pub struct Node {
    pub client: Client,
    /// Connected to the service, and never blocking.
    pub socket: UdpSocket,
    service: SocketAddrV4,
    offload: UdpSocketState,
    most_in_a_run: usize,
}

impl Node {
    pub fn new(network: Network, credentials: Credentials) -> Result<Self, Error> {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect(network.service)?;
        let offload = UdpSocketState::new((&socket).into())?;
        offload.set_recv_buffer_size((&socket).into(), SOCKET_BUFFER_BYTES)?;
        if network.no_offload {
            setsockopt(&socket, sockopt::UdpGroSegment, &false).map_err(io::Error::from)?;
        }
        // Linux charges a datagram up to about twice its size.
        let room = offload.recv_buffer_size((&socket).into())? / (2 * CHUNK_BYTES);
        let link = Link {
            datagram_bytes: usize::from(network.mtu) - IP_AND_UDP_HEADER_BYTES,
            max_fetches: network.window.min(room),
        };
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(io::Error::from)?;
        Ok(Self {
            client: Client::new(credentials, link, Key::new(seed)),
            socket,
            service: network.service,
            most_in_a_run: match network.no_offload {
                true => 1,
                false => offload
                    .max_gso_segments()
                    .min(BUFFER_BYTES / MIN_DATAGRAM_BYTES),
            },
            offload,
        })
    }

    /// Sends all that is due, with datagrams of one length in one call.
    pub fn transmit(&mut self, now: Duration) {
        let (mut buffer, mut run, mut stride) = ([0; MIN_DATAGRAM_BYTES], Vec::new(), 0);
        while let Some(datagram) = self.client.transmit(now, &mut buffer) {
            if datagram.len() != stride || run.len() == stride * self.most_in_a_run {
                self.send(&mut run, stride);
                stride = datagram.len();
            }
            run.extend_from_slice(datagram);
        }
        self.send(&mut run, stride);
    }

    /// What cannot be sent is as good as lost.
    fn send(&self, run: &mut Vec<u8>, stride: usize) {
        if !run.is_empty() {
            let transmit = Transmit {
                destination: self.service.into(),
                ecn: None,
                contents: run,
                segment_size: Some(stride),
                src_ip: None,
            };
            let _ = self.offload.try_send((&self.socket).into(), &transmit);
            run.clear();
        }
    }

    /// Takes one batch of datagrams, and says whether more may be waiting.
    pub fn receive(&mut self, inbox: &mut Inbox, now: Duration, events: &mut Vec<Event>) -> bool {
        let mut buffers = inbox.0.chunks_mut(BUFFER_BYTES).map(IoSliceMut::new);
        let mut buffers: [_; BUFFERS] =
            std::array::from_fn(|_| buffers.next().expect("the inbox has this many"));
        let mut received = [RecvMeta::default(); BUFFERS];
        let socket = (&self.socket).into();
        let count = match self.offload.recv(socket, &mut buffers, &mut received) {
            Ok(count) => count,
            // Any other error is the report of an ICMP message, which comes once.
            Err(error) => return error.kind() != io::ErrorKind::WouldBlock,
        };
        for (buffer, meta) in buffers.iter_mut().zip(&received[..count]) {
            let datagrams = buffer[..meta.len].chunks_mut(meta.stride.max(1));
            events.extend(datagrams.filter_map(|datagram| self.client.receive(now, datagram)));
        }
        count == BUFFERS
    }
}
