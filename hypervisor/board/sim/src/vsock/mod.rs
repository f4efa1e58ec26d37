//! A guest's virtio-vsock driver, for tests. It reaches a channel, or a card's function 2, by
//! vhost-user. It gives and takes credit as Linux 6.12 does, and fails if the device breaks a rule.

mod rings;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::num::Wrapping;
use std::os::unix::net::UnixStream;

pub use lostwax_channel::packet::Ports as Stream;
use lostwax_channel::packet::{
    CLOSED, FULL_PAYLOAD_BYTES, Header, Operation, WILL_NOT_RECEIVE, WILL_NOT_SEND,
};
pub use rings::Queues;

/// A socket's, unless its program asks for another.
const USUAL_WINDOW: u32 = 256 << 10;

#[derive(Default)]
struct Socket {
    is_accepted: bool,
    is_reset: bool,
    /// The host's flags of shutdown.
    flags: u32,
    unread: Vec<u8>,
    read: Wrapping<u32>,
    sent: Wrapping<u32>,
    host_window: u32,
    host_forwarded: Wrapping<u32>,
}

pub struct Guest {
    pub queues: Queues,
    /// Of each socket.
    pub window: u32,
    sockets: BTreeMap<Stream, Socket>,
    last_port: u32,
}

impl Guest {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self {
            queues: Queues::new(socket)?,
            window: USUAL_WINDOW,
            sockets: BTreeMap::new(),
            last_port: 1023,
        })
    }

    /// As at a reboot.
    pub fn reset(&mut self) -> io::Result<()> {
        self.sockets.clear();
        self.queues.reset()
    }

    pub fn connect(&mut self, port: u32) -> io::Result<Stream> {
        self.last_port += 1;
        let stream = Stream {
            guest: self.last_port,
            host: port,
        };
        self.sockets.insert(stream, Socket::default());
        self.tell(stream, Operation::Request, 0, &[])?;
        match self.until(stream, |it| it.is_accepted)?.is_accepted {
            true => Ok(stream),
            false => Err(ErrorKind::ConnectionRefused.into()),
        }
    }

    /// Waits for credit as need be.
    pub fn send(&mut self, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        let window = self.window;
        let credit = |it: &Socket| {
            let in_flight = (it.sent - it.host_forwarded).0;
            it.host_window.min(window).saturating_sub(in_flight) as usize
        };
        let is_deaf = |it: &Socket| it.flags & WILL_NOT_RECEIVE != 0;
        while !bytes.is_empty() {
            let socket = self.until(stream, |it| credit(it) > 0 || is_deaf(it))?;
            if socket.is_reset {
                return Err(ErrorKind::ConnectionReset.into());
            } else if is_deaf(socket) {
                return Err(ErrorKind::BrokenPipe.into());
            }
            let length = bytes.len().min(credit(socket)).min(FULL_PAYLOAD_BYTES);
            socket.sent += length as u32;
            self.tell(stream, Operation::Data, 0, &bytes[..length])?;
            bytes = &bytes[length..];
        }
        Ok(())
    }

    /// Waits for so many bytes, and returns fewer only at the stream's end.
    pub fn receive(&mut self, stream: Stream, length: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, has_ended) = (Vec::new(), |it: &Socket| it.flags & WILL_NOT_SEND != 0);
        while bytes.len() < length {
            let socket = self.until(stream, |it| !it.unread.is_empty() || has_ended(it))?;
            let taken = socket.unread.len().min(length - bytes.len());
            match taken {
                0 if has_ended(socket) => break,
                0 => return Err(ErrorKind::ConnectionReset.into()),
                _ => bytes.extend(socket.unread.drain(..taken)),
            }
            socket.read += taken as u32;
            if socket.unread.is_empty() && !socket.is_reset {
                self.tell(stream, Operation::CreditUpdate, 0, &[])?;
            }
        }
        Ok(bytes)
    }

    pub fn shut_down(&mut self, stream: Stream, flags: u32) -> io::Result<()> {
        self.tell(stream, Operation::Shutdown, flags, &[])
    }

    /// Returns once the device has let go of it.
    pub fn close(&mut self, stream: Stream) -> io::Result<()> {
        self.shut_down(stream, CLOSED)?;
        self.until(stream, |it| it.is_reset)?;
        self.sockets.remove(&stream);
        Ok(())
    }

    fn tell(&mut self, to: Stream, what: Operation, flags: u32, payload: &[u8]) -> io::Result<()> {
        let header = Header {
            length: (payload.len() as u32).into(),
            flags: flags.into(),
            window: self.window.into(),
            forwarded: self.socket(to)?.read.0.into(),
            ..Header::to_host(to, what)
        };
        self.queues.send(&header, payload)
    }

    fn socket(&mut self, stream: Stream) -> io::Result<&mut Socket> {
        let socket = self.sockets.get_mut(&stream);
        socket.ok_or_else(|| ErrorKind::NotConnected.into())
    }

    /// Takes packets until the socket is as wanted, or has been reset.
    fn until(&mut self, stream: Stream, test: impl Fn(&Socket) -> bool) -> io::Result<&mut Socket> {
        while self.socket(stream).map(|it| !it.is_reset && !test(it))? {
            self.hear()?;
        }
        self.socket(stream)
    }

    fn hear(&mut self) -> io::Result<()> {
        let (header, payload) = self.queues.receive()?;
        let wrong = |what| io::Error::other(format!("the device has sent {what}: {header:?}"));
        let stream = header.answer(Operation::Reset).ports();
        let stream = stream.ok_or_else(|| wrong("a wrong address"))?;
        let Some(socket) = self.sockets.get_mut(&stream) else {
            return Ok(());
        };
        if header.length.get() as usize != payload.len() {
            return Err(wrong("a wrong length"));
        } else if socket.unread.len() + payload.len() > self.window as usize {
            return Err(wrong("more than its credit"));
        }
        socket.host_window = header.window.get();
        socket.host_forwarded = Wrapping(header.forwarded.get());
        match (header.operation(), socket.is_accepted) {
            (Some(Operation::Reset), _) => socket.is_reset = true,
            (Some(Operation::Response), false) => socket.is_accepted = true,
            (Some(Operation::Data), true) => socket.unread.extend(payload),
            (Some(Operation::Shutdown), true) => socket.flags |= header.flags.get(),
            (Some(Operation::CreditUpdate), true) => {}
            _ => return Err(wrong("a packet out of turn")),
        }
        Ok(())
    }
}
