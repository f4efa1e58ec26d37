//! The device's end of a vhost-user connection.

mod session;

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard};

use lostwax_cell::wait::{Signal, Waits};
use lostwax_virtq::{Area, Fault, Memory, Rings};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use vhost::vhost_user::message::{FrontendReq, VhostUserHeaderFlag};
use vhost::vhost_user::{BackendReqHandler, Error};

use session::Session;

/// What a device says of itself.
#[derive(Clone)]
pub struct Offer {
    pub features: u64,
    /// `None` where the front end has the configuration itself, as for a NIC.
    pub configuration: Option<Vec<u8>>,
    pub queues: usize,
}

pub enum Change {
    Start(Start),
    /// The driver is told that the queue has stopped when the next change is asked for.
    Stop(usize),
}

pub struct Start {
    pub queue: usize,
    pub features: u64,
    pub rings: Result<Rings, Fault>,
    pub journal: Area,
}

pub struct Port {
    socket: UnixStream,
    handler: BackendReqHandler<Mutex<Session>>,
    session: Arc<Mutex<Session>>,
    /// The request at the head of the socket is a stop that has been passed on.
    is_stopping: bool,
    // Copies, so that the data path takes no lock.
    memory: Memory,
    kicks: Vec<Arc<Signal>>,
    calls: Vec<Option<Arc<Signal>>>,
    /// The count of kicks that came by eventfds that are gone.
    earlier_kicks: u64,
}

impl Port {
    pub fn new(socket: UnixStream, offer: Offer) -> io::Result<Self> {
        let session = Arc::new(Mutex::new(Session::new(offer)));
        Ok(Self {
            handler: BackendReqHandler::from_stream(socket.try_clone()?, session.clone()),
            socket,
            session,
            is_stopping: false,
            memory: Memory::default(),
            kicks: Vec::new(),
            calls: Vec::new(),
            earlier_kicks: 0,
        })
    }

    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    pub fn interrupt(&self, queue: usize) {
        if let Some(Some(call)) = self.calls.get(queue) {
            call.raise();
        }
    }

    /// How often the guest has kicked any queue.
    pub fn kicks(&self) -> u64 {
        let heard = self.kicks.iter().map(|kick| kick.heard());
        heard.fold(self.earlier_kicks, u64::wrapping_add)
    }

    pub fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        waits.readable(&self.socket);
        self.kicks.iter().for_each(|kick| waits.signal(kick));
    }

    /// Answers the requests that have come, up to one that the device must act on. A front end
    /// that has gone is [`io::ErrorKind::UnexpectedEof`].
    pub fn next_change(&mut self) -> io::Result<Option<Change>> {
        while let Some([request, flags, _, queue]) = self.peek()? {
            if request == u32::from(FrontendReq::GET_VRING_BASE) && !self.is_stopping {
                self.is_stopping = true;
                return Ok(Some(Change::Stop(queue as usize)));
            }
            self.is_stopping = false;
            match self.handler.handle_request() {
                // QEMU enables a NIC's rings before it has negotiated the feature for that.
                Err(Error::InactiveFeature(_)) => self.acknowledge(request, flags)?,
                Err(Error::Disconnected | Error::SocketBroken(_)) => return Err(gone()),
                outcome => outcome.map_err(io::Error::other)?,
            }
            let mut session = lock(&self.session);
            self.memory = session.memory();
            let before = self.kicks();
            (self.kicks, self.calls) = session.signals();
            let gone = before.wrapping_sub(self.kicks());
            self.earlier_kicks = self.earlier_kicks.wrapping_add(gone);
            if let Some(start) = session.take_start() {
                return Ok(Some(Change::Start(start)));
            }
        }
        Ok(None)
    }

    /// The next request's header, and the first word behind it.
    fn peek(&self) -> io::Result<Option<[u32; 4]>> {
        let mut words = [[0; 4]; 4];
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        match rustix::net::recv(&self.socket, words.as_flattened_mut(), flags) {
            Err(Errno::AGAIN | Errno::INTR) => Ok(None),
            Ok((0, _)) | Err(Errno::CONNRESET) => Err(gone()),
            Ok(_) => Ok(Some(words.map(u32::from_ne_bytes))),
            Err(other) => Err(other.into()),
        }
    }

    fn acknowledge(&mut self, request: u32, flags: u32) -> io::Result<()> {
        if flags & VhostUserHeaderFlag::NEED_REPLY.bits() == 0 {
            return Ok(());
        }
        let reply = [request, 1 | VhostUserHeaderFlag::REPLY.bits(), 8, 0, 0];
        self.socket
            .write_all(reply.map(u32::to_ne_bytes).as_flattened())
    }
}

fn lock(session: &Mutex<Session>) -> MutexGuard<'_, Session> {
    session.lock().expect("only this thread takes it")
}

fn gone() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "the guest's machine has gone")
}
