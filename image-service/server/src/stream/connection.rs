//! Records over a socket, for a thread that may wait.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::{Duration, Instant};

use lostwax_hal::{Closed, Pipe};
use lostwax_migrate::{Link, LinkError, Record};
use lostwax_store::Transfer;
use lostwax_wire::{Nonce, TransferId};

use super::{Meters, StreamError};
use crate::node_log::sanitize;

/// How long a stranger has for the handshake and its first record together.
const GREETING_LIMIT: Duration = Duration::from_secs(20);
/// How long any later record may take.
const RECORD_LIMIT: Duration = Duration::from_secs(120);
/// How often a call that waits looks at its deadline.
const TICK: Duration = Duration::from_secs(1);

pub struct Connection<'a> {
    link: Link,
    socket: Socket<'a>,
    is_proven: bool,
}

/// Its calls wait until they have moved something, so the link never has to be polled again.
struct Socket<'a> {
    stream: TcpStream,
    deadline: Instant,
    is_cut: Arc<AtomicBool>,
    meters: &'a Meters,
}

impl Socket<'_> {
    fn wait(&self, mut call: impl FnMut(&TcpStream) -> io::Result<usize>) -> Result<usize, Closed> {
        while Instant::now() < self.deadline && !self.is_cut.load(Ordering::Relaxed) {
            match call(&self.stream).map_err(|error| error.kind()) {
                Ok(count @ 1..) => return Ok(count),
                Err(ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                _ => break,
            }
        }
        Err(Closed)
    }
}

impl Pipe for Socket<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Closed> {
        let count = self.wait(|mut stream| stream.write(bytes))?;
        self.meters.sent_bytes.increment(count as u64);
        Ok(count)
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Closed> {
        let count = self.wait(|mut stream| stream.read(into))?;
        self.meters.received_bytes.increment(count as u64);
        Ok(count)
    }
}

fn finished<T>(poll: Poll<Result<T, LinkError>>) -> Result<T, LinkError> {
    match poll {
        Poll::Ready(result) => result,
        Poll::Pending => Err(Closed.into()),
    }
}

impl<'a> Connection<'a> {
    /// Shakes hands for the transfer that the caller names, if `find` has it.
    pub fn answer(
        stream: TcpStream,
        meters: &'a Meters,
        find: impl FnOnce(TransferId) -> Option<Transfer>,
    ) -> Result<(Self, Transfer), LinkError> {
        let mut nonce = Nonce::default();
        getrandom::fill(&mut nonce).map_err(|_| Closed)?;
        let prepare = || {
            stream.set_read_timeout(Some(TICK))?;
            stream.set_write_timeout(Some(TICK))?;
            stream.set_nodelay(true)
        };
        prepare().map_err(|_| Closed)?;
        let mut socket = Socket {
            stream,
            deadline: Instant::now() + GREETING_LIMIT,
            is_cut: Arc::default(),
            meters,
        };
        let (mut link, mut transfer) = (Link::answer(nonce), None);
        finished(link.shake(&mut socket, |id| {
            Some(transfer.insert(find(id?)?).key.clone())
        }))?;
        let connection = Self {
            link,
            socket,
            is_proven: false,
        };
        Ok((connection, transfer.ok_or(LinkError::Forged)?))
    }

    /// Whether a record has come, which takes the key. The handshake could be a replay.
    pub fn is_proven(&self) -> bool {
        self.is_proven
    }

    /// Once it is set, every call fails.
    pub fn cut_switch(&self) -> Arc<AtomicBool> {
        self.socket.is_cut.clone()
    }

    /// Returns the record's length on the connection.
    pub fn send(&mut self, record: &Record) -> Result<usize, StreamError> {
        self.renew();
        // What a failed call has left must go first.
        finished(self.link.flush(&mut self.socket))?;
        let length = self.link.push(record)?;
        finished(self.link.flush(&mut self.socket))?;
        Ok(length)
    }

    /// An `Abort` is an error.
    pub fn receive(&mut self) -> Result<Record<'_>, StreamError> {
        self.renew();
        let record = finished(self.link.pull(&mut self.socket))?;
        self.is_proven = true;
        match record {
            Record::Abort(reason) => Err(StreamError::Declined(sanitize(&reason))),
            record => Ok(record),
        }
    }

    pub fn expect(&mut self, wanted: &Record) -> Result<(), StreamError> {
        match self.receive()? == *wanted {
            true => Ok(()),
            false => Err(StreamError::Nonsense("a record out of turn")),
        }
    }

    fn renew(&mut self) {
        if self.is_proven {
            self.socket.deadline = Instant::now() + RECORD_LIMIT;
        }
    }
}
