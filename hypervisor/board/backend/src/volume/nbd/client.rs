//! Many requests at a time over one connection, never blocking.
//!
//! Each of the guest's writes is durable before it is answered. A server can lose its cache while the
//! guest lives on, and a flush on the next connection would not say so.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};

use lostwax_cell::wait::Waits;
use lostwax_hal::Span;
use lostwax_virtq::{Buffers, Memory};
use rustix::fs::OFlags;
use rustix::io::Errno;
use zerocopy::{FromBytes, IntoBytes};

use super::wire::{self, Reply, Request, Verb};
use crate::volume::{Command, Ending, OWN, Op, Storage, Tag};

/// How much is copied out of the guest's memory ahead of the socket, and read from it at a time.
const WINDOW_BYTES: usize = 256 << 10;

struct Pending {
    op: Op,
    span: Span,
    memory: Memory,
    data: Buffers,
}

pub struct Client {
    socket: File,
    flags: u16,
    /// By tag, which is also the cookie.
    pending: Vec<Option<Pending>>,
    unsent: VecDeque<Tag>,
    outbox: Vec<u8>,
    sent: usize,
    inbox: Vec<u8>,
    received: usize,
    /// The read whose data is coming, and how much of it has.
    filling: Option<(Tag, u64)>,
    /// A server with no cache takes no flushes.
    needless: Vec<Tag>,
}

impl Client {
    pub fn new(socket: File, flags: u16) -> io::Result<Self> {
        rustix::fs::fcntl_setfl(&socket, OFlags::NONBLOCK)?;
        Ok(Self {
            socket,
            flags,
            pending: (0..=OWN).map(|_| None).collect(),
            unsent: VecDeque::new(),
            outbox: Vec::new(),
            sent: 0,
            inbox: vec![0; WINDOW_BYTES],
            received: 0,
            filling: None,
            needless: Vec::new(),
        })
    }

    fn encode(&mut self, tag: Tag) -> io::Result<()> {
        let pending = self.pending[tag].as_ref().ok_or_else(nonsense)?;
        let verb = match pending.op {
            Op::Read => Verb::Read,
            Op::Write => Verb::Write,
            Op::Flush => Verb::Flush,
            Op::Discard => Verb::Trim,
            Op::Zero { .. } => Verb::Zero,
        };
        let Span { offset, length } = pending.span;
        let mut request = Request::new(verb, tag as u64, offset, length as u32);
        if pending.op == (Op::Zero { may_unmap: false }) {
            request.flags = wire::NO_HOLE.into();
        }
        let changes = !matches!(pending.op, Op::Read | Op::Flush);
        if changes && tag != OWN && self.flags & wire::CAN_FUA != 0 {
            request.flags |= wire::FUA;
        }
        self.outbox.extend(request.as_bytes());
        if pending.op == Op::Write {
            let at = self.outbox.len();
            self.outbox.resize(at + length as usize, 0);
            let read = pending
                .data
                .read(&pending.memory, 0, &mut self.outbox[at..]);
            read.map_err(io::Error::other)?;
        }
        Ok(())
    }

    fn send(&mut self) -> io::Result<()> {
        if self.sent == self.outbox.len() {
            self.outbox.clear();
            self.sent = 0;
            while self.outbox.len() < WINDOW_BYTES
                && let Some(tag) = self.unsent.pop_front()
            {
                self.encode(tag)?;
            }
        }
        if self.sent < self.outbox.len() {
            self.sent += unless_blocked(self.socket.write(&self.outbox[self.sent..]))?.unwrap_or(0);
        }
        Ok(())
    }

    fn receive(&mut self, ended: &mut Vec<Ending>) -> io::Result<()> {
        match unless_blocked(self.socket.read(&mut self.inbox[self.received..]))? {
            None => return Ok(()),
            Some(0) => return Err(io::Error::other("the NBD server has closed the connection")),
            Some(length) => self.received += length,
        }
        let mut at = 0;
        while let Some(length) = self.digest(at, ended)? {
            at += length;
        }
        self.inbox.copy_within(at..self.received, 0);
        self.received -= at;
        Ok(())
    }

    /// Takes a reply's header or some of its data, and returns how many bytes that was.
    fn digest(&mut self, at: usize, ended: &mut Vec<Ending>) -> io::Result<Option<usize>> {
        let bytes = &self.inbox[at..self.received];
        if let Some((tag, done)) = &mut self.filling {
            let pending = self.pending[*tag].as_ref().ok_or_else(nonsense)?;
            let bytes = &bytes[..bytes.len().min((pending.span.length - *done) as usize)];
            let written = pending.data.write(&pending.memory, *done, bytes);
            written.map_err(io::Error::other)?;
            *done += bytes.len() as u64;
            if *done == pending.span.length {
                ended.push((*tag, Ok(*done)));
                (self.pending[*tag], self.filling) = (None, None);
            }
            return Ok(Some(bytes.len()).filter(|&length| length > 0));
        }
        let Ok((reply, _)) = Reply::read_from_prefix(bytes) else {
            return Ok(None);
        };
        let tag = reply.cookie.get() as usize;
        let pending = self.pending.get(tag).and_then(Option::as_ref);
        let pending = pending.filter(|_| reply.is_sound()).ok_or_else(nonsense)?;
        match reply.outcome() {
            Err(Errno::SHUTDOWN) => return Err(io::Error::other("the NBD server is stopping")),
            Ok(()) if pending.op == Op::Read => self.filling = Some((tag, 0)),
            outcome => {
                ended.push((tag, outcome.map(|()| pending.span.length)));
                self.pending[tag] = None;
            }
        }
        Ok(Some(size_of::<Reply>()))
    }
}

impl Storage for Client {
    fn push(&mut self, command: Command<'_>) -> Result<(), Errno> {
        let (mut span, mut data) = (command.span, Buffers::default());
        match command.op {
            Op::Discard if self.flags & wire::CAN_TRIM == 0 => return Err(Errno::OPNOTSUPP),
            Op::Zero { .. } if self.flags & wire::CAN_ZERO == 0 => return Err(Errno::OPNOTSUPP),
            Op::Flush if self.flags & wire::CAN_FLUSH == 0 => {
                self.needless.push(command.tag);
                return Ok(());
            }
            Op::Flush => span = Span::new(0, 0),
            Op::Read | Op::Write => command
                .data
                .range(command.range)
                .for_each(|it| data.push(it)),
            Op::Discard | Op::Zero { .. } => {}
        }
        self.pending[command.tag] = Some(Pending {
            op: command.op,
            span,
            memory: command.memory.clone(),
            data,
        });
        self.unsent.push_back(command.tag);
        Ok(())
    }

    fn drive(&mut self, ended: &mut Vec<Ending>) -> io::Result<()> {
        ended.extend(self.needless.drain(..).map(|tag| (tag, Ok(0))));
        self.send()?;
        self.receive(ended)
    }

    fn must_flush(&self) -> bool {
        self.flags & wire::CAN_FUA == 0
    }

    fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        waits.readable(&self.socket);
        waits.not_if(!self.needless.is_empty());
        if self.sent < self.outbox.len() || !self.unsent.is_empty() {
            waits.writable(&self.socket);
        }
    }
}

fn unless_blocked(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    match outcome {
        Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

fn nonsense() -> io::Error {
    io::Error::other("the NBD server has answered what was not asked")
}
