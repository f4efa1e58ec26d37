//! A packet socket that moves frames in batches, and never sleeps.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{self, LinkAddr, MsgFlags, MultiHeaders};
use socket2::{Domain, Protocol, Socket, Type};

use super::frame::ETHER_TYPE;
use crate::Error;

/// The kernel may grant less (`net.core.rmem_max`).
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

const BATCH: usize = 32;
const MAX_FRAME_BYTES: usize = 9216;

pub struct Port {
    pub address: [u8; 6],
    /// How many frames may wait to be read, without any being dropped.
    pub backlog: usize,
    socket: Socket,
    incoming: MultiHeaders<()>,
    outgoing: MultiHeaders<()>,
    buffers: Box<[u8]>,
}

impl Port {
    pub fn open(interface: &str) -> Result<Self, Error> {
        let missing = || Error::NoInterface(interface.into());
        let link: LinkAddr = nix::ifaddrs::getifaddrs()
            .map_err(io::Error::from)?
            .filter(|it| it.interface_name == interface)
            .find_map(|it| it.address?.as_link_addr().copied())
            .ok_or_else(missing)?;
        let protocol = Protocol::from(i32::from(ETHER_TYPE.to_be()));
        let socket = Socket::new(Domain::PACKET, Type::RAW, Some(protocol))?;
        socket.set_recv_buffer_size(SOCKET_BUFFER_BYTES)?;
        socket::bind(socket.as_raw_fd(), &link).map_err(io::Error::from)?;
        Ok(Self {
            address: link.addr().ok_or_else(missing)?,
            // Linux charges a frame up to about twice its size.
            backlog: socket.recv_buffer_size()? / (2 * MAX_FRAME_BYTES),
            socket,
            incoming: MultiHeaders::preallocate(BATCH, None),
            outgoing: MultiHeaders::preallocate(BATCH, None),
            buffers: vec![0; BATCH * MAX_FRAME_BYTES].into(),
        })
    }

    pub fn send<'a>(&mut self, frames: impl Iterator<Item = &'a [u8]>) -> io::Result<()> {
        let frames: Vec<_> = frames.map(|frame| [IoSlice::new(frame)]).collect();
        for batch in frames.chunks(BATCH) {
            let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::empty());
            socket::sendmmsg(socket, &mut self.outgoing, batch, [None; BATCH], [], flags)?;
        }
        Ok(())
    }

    /// The frames of one batch, which may be none.
    pub fn receive(&mut self) -> io::Result<impl Iterator<Item = &[u8]>> {
        let buffers = self.buffers.chunks_mut(MAX_FRAME_BYTES);
        let mut buffers: Vec<_> = buffers.map(|buffer| [IoSliceMut::new(buffer)]).collect();
        let (socket, flags) = (self.socket.as_raw_fd(), MsgFlags::MSG_DONTWAIT);
        let received = socket::recvmmsg(socket, &mut self.incoming, &mut buffers, flags, None);
        let lengths: Vec<_> = match received {
            Ok(messages) => messages.map(|message| message.bytes).collect(),
            Err(Errno::EAGAIN) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        let frames = self.buffers.chunks(MAX_FRAME_BYTES).zip(lengths);
        Ok(frames.map(|(buffer, length)| &buffer[..length]))
    }
}
