//! One stream between the guest and a module: its credit (section 5.10.6.3), and how it ends.

use std::collections::VecDeque;
use std::num::Wrapping;
use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};

use crate::packet::{
    CLOSED, FULL_PAYLOAD_BYTES, Header, Operation, Ports, WILL_NOT_RECEIVE, WILL_NOT_SEND,
};

/// How far a guest may be ahead of a module. Memory is taken only while it is.
pub const WINDOW_BYTES: usize = 1 << 20;

/// The guest has broken the rules.
pub struct Breach;

/// From the guest to the module.
#[derive(Default)]
struct Outward {
    backlog: VecDeque<u8>,
    forwarded: Wrapping<u32>,
    /// What the guest has been told of that.
    announced: Wrapping<u32>,
    is_asked: bool,
    /// Bytes since the module last said anything.
    unanswered: usize,
    is_blocked: bool,
}

/// From the module to the guest.
#[derive(Default)]
struct Inward {
    /// One read from the module, and how much of it the guest has.
    buffer: Vec<u8>,
    delivered: usize,
    sent: Wrapping<u32>,
    window: u32,
    acknowledged: Wrapping<u32>,
    is_readable: bool,
}

impl Inward {
    fn unacknowledged(&self) -> u32 {
        (self.sent - self.acknowledged).0
    }

    fn deliverable(&self) -> usize {
        let credit = self.window.saturating_sub(self.unacknowledged());
        (self.buffer.len() - self.delivered).min(credit as usize)
    }
}

pub struct Connection {
    socket: OwnedFd,
    /// In the ledger.
    pub place: usize,
    /// It waits for its turn to send the guest a packet.
    pub is_in_line: bool,
    is_accepted: bool,
    outward: Outward,
    inward: Inward,
    /// Each side's flags of shutdown, and how many of the module's the guest has been told.
    guest_flags: u32,
    module_flags: u32,
    announced_flags: u32,
}

impl Connection {
    pub fn new(socket: OwnedFd, place: usize, request: &Header) -> Self {
        Self {
            socket,
            place,
            is_in_line: false,
            is_accepted: false,
            outward: Outward::default(),
            inward: Inward {
                window: request.window.get(),
                acknowledged: Wrapping(request.forwarded.get()),
                ..Inward::default()
            },
            guest_flags: 0,
            module_flags: 0,
            announced_flags: 0,
        }
    }

    pub fn hear_guest(&mut self, header: &Header, payload: &[u8]) -> Result<(), Breach> {
        self.inward.window = header.window.get();
        self.inward.acknowledged = Wrapping(header.forwarded.get());
        match header.operation().ok_or(Breach)? {
            Operation::Data => self.take(payload)?,
            Operation::Shutdown => self.shut(header.flags.get()),
            Operation::CreditRequest => self.outward.is_asked = true,
            Operation::CreditUpdate => {}
            Operation::Request | Operation::Response | Operation::Reset => return Err(Breach),
        }
        Ok(())
    }

    fn take(&mut self, mut payload: &[u8]) -> Result<(), Breach> {
        let has_room = self.outward.backlog.len() + payload.len() <= WINDOW_BYTES;
        if !has_room || self.guest_flags & WILL_NOT_SEND != 0 {
            return Err(Breach);
        }
        self.outward.unanswered = self.outward.unanswered.saturating_add(payload.len());
        if self.outward.backlog.is_empty() {
            payload = &payload[self.forward(payload)..];
        }
        if !payload.is_empty() {
            let backlog = &mut self.outward.backlog;
            // Growth by doubling could take nearly twice the window.
            backlog.reserve_exact(WINDOW_BYTES - backlog.len());
            backlog.extend(payload);
        }
        Ok(())
    }

    fn shut(&mut self, flags: u32) {
        self.guest_flags |= flags & CLOSED;
        if flags & WILL_NOT_RECEIVE != 0 {
            let _if_open = rustix::net::shutdown(&self.socket, Shutdown::Read);
            (self.inward.buffer, self.inward.delivered) = (Vec::new(), 0);
        }
        self.pass_on_the_end();
    }

    /// The events are edges, so each holds until the socket says that it would block.
    pub fn hear_module(&mut self, events: EventFlags) {
        let is_closed = events.intersects(EventFlags::HUP | EventFlags::ERR);
        self.inward.is_readable |= is_closed || events.contains(EventFlags::IN);
        if is_closed {
            self.module_flags |= WILL_NOT_RECEIVE;
        }
        if is_closed || events.contains(EventFlags::OUT) {
            self.outward.is_blocked = false;
            self.flush();
        }
    }

    fn flush(&mut self) {
        let mut backlog = std::mem::take(&mut self.outward.backlog);
        if backlog.is_empty() {
            return;
        }
        while !backlog.is_empty() && !self.outward.is_blocked {
            let taken = self.forward(backlog.as_slices().0);
            backlog.drain(..taken);
        }
        if !backlog.is_empty() {
            self.outward.backlog = backlog;
        }
        self.pass_on_the_end();
    }

    /// Says how many bytes are done with. Those for a module that has stopped listening all are.
    fn forward(&mut self, bytes: &[u8]) -> usize {
        let (flags, mut done) = (SendFlags::DONTWAIT | SendFlags::NOSIGNAL, 0);
        while done < bytes.len() && !self.outward.is_blocked {
            match rustix::net::send(&self.socket, &bytes[done..], flags) {
                Ok(sent) => done += sent,
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => self.outward.is_blocked = true,
                Err(_) => {
                    self.module_flags |= WILL_NOT_RECEIVE;
                    done = bytes.len();
                }
            }
        }
        self.outward.forwarded += done as u32;
        done
    }

    fn pass_on_the_end(&self) {
        if self.guest_flags & WILL_NOT_SEND != 0 && self.outward.backlog.is_empty() {
            let _if_open = rustix::net::shutdown(&self.socket, Shutdown::Write);
        }
    }

    /// Reads from the module, if the guest has all of the last read.
    pub fn replenish(&mut self) {
        let inward = &mut self.inward;
        if !inward.is_readable || inward.delivered < inward.buffer.len() {
            return;
        }
        inward.delivered = 0;
        inward.buffer.clear();
        if self.guest_flags & WILL_NOT_RECEIVE != 0 || self.module_flags & WILL_NOT_SEND != 0 {
            return;
        }
        inward.buffer.reserve_exact(FULL_PAYLOAD_BYTES);
        let read = rustix::io::retry_on_intr(|| {
            let into = spare_capacity(&mut inward.buffer);
            rustix::net::recv(&self.socket, into, RecvFlags::DONTWAIT)
        });
        match read {
            Err(Errno::AGAIN) => inward.is_readable = false,
            Ok((0, _)) | Err(_) => self.module_flags |= WILL_NOT_SEND,
            Ok(_) => self.outward.unanswered = 0,
        }
    }

    /// The guest has closed it, and the module has been given all that came before.
    pub fn is_over(&self) -> bool {
        self.guest_flags == CLOSED && self.outward.backlog.is_empty()
    }

    /// The guest is in the middle of a long message, or has yet to give back credit.
    pub fn is_more_due(&self) -> bool {
        self.outward.unanswered >= FULL_PAYLOAD_BYTES || self.inward.unacknowledged() != 0
    }

    /// What the guest should be sent next.
    pub fn news(&self) -> Option<Operation> {
        if !self.is_accepted {
            Some(Operation::Response)
        } else if self.inward.deliverable() > 0 {
            Some(Operation::Data)
        } else if self.announced_flags != self.module_flags {
            Some(Operation::Shutdown)
        } else {
            self.owes_credit().then_some(Operation::CreditUpdate)
        }
    }

    /// Every packet carries credit, so one of its own goes only to a guest that would soon run out.
    /// Newer Linux uses no more of our window than the size of its own.
    fn owes_credit(&self) -> bool {
        let usable = (self.inward.window as usize).min(WINDOW_BYTES);
        let unannounced = (self.outward.forwarded - self.outward.announced).0 as usize;
        self.outward.is_asked || unannounced > usable / 4 * 3
    }

    /// Takes the [news](Self::news), with a payload of up to `room` bytes.
    pub fn tell(&mut self, ports: Ports, room: usize) -> Option<(Header, &[u8])> {
        let operation = self.news()?;
        let mut header = Header {
            window: (WINDOW_BYTES as u32).into(),
            forwarded: self.outward.forwarded.0.into(),
            ..Header::to_guest(ports, operation)
        };
        (self.outward.announced, self.outward.is_asked) = (self.outward.forwarded, false);
        let (inward, mut length) = (&mut self.inward, 0);
        match operation {
            Operation::Response => self.is_accepted = true,
            Operation::Data => length = inward.deliverable().min(room),
            Operation::Shutdown => {
                header.flags.set(self.module_flags);
                self.announced_flags = self.module_flags;
            }
            _ => {}
        }
        header.length.set(length as u32);
        inward.sent += length as u32;
        inward.delivered += length;
        let payload = &inward.buffer[inward.delivered - length..inward.delivered];
        Some((header, payload))
    }
}
