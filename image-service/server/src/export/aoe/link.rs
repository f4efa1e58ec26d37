//! AoE frames on one network interface.

use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::ifaddrs::getifaddrs;
use nix::libc;
use nix::sys::socket::{LinkAddr, bind, recvfrom};
use parking_lot::RwLock;
use socket2::{Domain, Socket, Type};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::bits::ETHER_TYPE;
use super::target::Port;

/// The kernel may grant less (`net.core.rmem_max` and `wmem_max`).
const SOCKET_BUFFER_BYTES: usize = 4 << 20;
/// After this long with the link's queue full, a frame is dropped. Its initiator will ask again.
const SEND_PATIENCE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("there is no such network interface; `ip link` lists them")]
    Missing,
    #[error("it is not an Ethernet interface; give one that is, or a bridge, VLAN or veth")]
    NotEthernet,
    #[error("its MTU of {0} has no room for a sector; raise it")]
    TinyFrames(usize),
    #[error(
        "raw Ethernet needs CAP_NET_RAW; grant it with AmbientCapabilities= in a systemd unit, \
         or with `setcap cap_net_raw+ep` on the program"
    )]
    NoPrivilege,
    #[error("{0}; check that the service may open AF_PACKET and AF_NETLINK sockets")]
    Io(#[from] io::Error),
}

pub struct Link {
    interface: String,
    socket: Socket,
    bound: RwLock<(usize, Port)>,
}

impl Link {
    pub fn open(interface: &str) -> Result<Self, LinkError> {
        let protocol = i32::from(ETHER_TYPE.to_be()).into();
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(protocol));
        let socket = socket.map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => LinkError::NoPrivilege,
            _ => error.into(),
        })?;
        socket.set_write_timeout(Some(SEND_PATIENCE))?;
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        socket.set_send_buffer_size(SOCKET_BUFFER_BYTES)?;
        Ok(Self {
            bound: attach(&socket, interface)?.into(),
            interface: interface.into(),
            socket,
        })
    }

    /// Follows the interface to a new address or MTU, or to its successor of the same name.
    pub fn refresh(&self) -> Result<(), LinkError> {
        let bound = attach(&self.socket, &self.interface)?;
        *self.bound.write() = bound;
        Ok(())
    }

    pub fn port(&self) -> Port {
        self.bound.read().1
    }

    /// Waits for a frame, and gives as much of it as fits.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> io::Result<&'a [u8]> {
        loop {
            let (length, from) = recvfrom::<LinkAddr>(self.socket.as_raw_fd(), buffer)?;
            // The socket also gets the frames of VLANs on this interface, with their tags gone.
            let ours = |from: LinkAddr| {
                from.ifindex() == self.bound.read().0
                    && matches!(from.pkttype(), libc::PACKET_HOST | libc::PACKET_BROADCAST)
            };
            if from.is_some_and(ours) {
                return Ok(&buffer[..length]);
            }
        }
    }

    pub fn send(&self, frame: &[u8]) -> io::Result<usize> {
        self.socket.send(frame)
    }
}

/// Returns the interface's index too.
fn attach(socket: &Socket, interface: &str) -> Result<(usize, Port), LinkError> {
    let all = getifaddrs().map_err(io::Error::from)?;
    let mut named = all.filter(|it| it.interface_name == interface).peekable();
    named.peek().ok_or(LinkError::Missing)?;
    let address = named.find_map(|it| it.address?.as_link_addr().copied());
    let address = address.filter(|it| it.hatype() == libc::ARPHRD_ETHER);
    let address = address.ok_or(LinkError::NotEthernet)?;
    let port = Port {
        mac: address.addr().ok_or(LinkError::NotEthernet)?,
        mtu: mtu(address.ifindex())?,
    };
    if port.sectors() == 0 {
        return Err(LinkError::TinyFrames(port.mtu));
    }
    // The address names no protocol, so the socket keeps its own.
    bind(socket.as_raw_fd(), &address).map_err(io::Error::from)?;
    Ok((address.ifindex(), port))
}

/// `nlmsghdr` and `ifinfomsg` of rtnetlink(7).
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LinkMessage {
    length: u32,
    kind: u16,
    flags: u16,
    sequence_and_sender: [u32; 2],
    family_and_type: [u16; 2],
    index: u32,
    flags_and_change: [u32; 2],
}

/// By netlink, since `/sys` may show another network namespace than ours.
fn mtu(index: usize) -> Result<usize, LinkError> {
    const ATTRIBUTE_HEADER_BYTES: usize = 4;
    let request = LinkMessage {
        length: size_of::<LinkMessage>() as u32,
        kind: libc::RTM_GETLINK,
        flags: libc::NLM_F_REQUEST as u16,
        index: index as u32,
        ..FromZeros::new_zeroed()
    };
    let mut kernel = Socket::new(libc::AF_NETLINK.into(), Type::RAW, None)?;
    kernel.send(request.as_bytes())?;
    let mut answer = [0; 8192];
    let length = kernel.read(&mut answer)?;

    let mut attributes = match LinkMessage::read_from_prefix(&answer[..length]) {
        Ok((message, attributes)) if message.kind == libc::RTM_NEWLINK => attributes,
        _ => return Err(LinkError::Missing),
    };
    while let Ok(([length, kind], value)) = <[u16; 2]>::read_from_prefix(attributes) {
        if let (libc::IFLA_MTU, Ok((mtu, _))) = (kind, u32::read_from_prefix(value)) {
            return Ok(mtu as usize);
        }
        let length = usize::from(length).max(ATTRIBUTE_HEADER_BYTES);
        let next = length.next_multiple_of(ATTRIBUTE_HEADER_BYTES);
        attributes = attributes.get(next..).unwrap_or_default();
    }
    Err(LinkError::NotEthernet)
}
