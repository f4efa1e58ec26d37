//! Network Block Device, read-only. Each connection has a thread, and nothing is shared between
//! them but the store's cache, so a client that stalls delays nobody else.

mod bits;
mod handshake;
mod reply;
#[cfg(test)]
mod tests;
mod transmission;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};

use super::catalog::Catalog;
use super::meters::{Connections, Meters};
use transmission::Session;

/// What the protocol tells every server to take.
const MAX_REQUEST_BYTES: u32 = 32 << 20;
const MAX_CONNECTIONS: usize = 256;
const MAX_CONNECTIONS_PER_HOST: usize = 64;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
/// A client may be idle for ever, so one that has vanished is found by TCP's probes.
const KEEPALIVE: Duration = Duration::from_secs(60);
/// After `accept` fails, as it does with no file descriptor left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Our number for `base:allocation`.
const ALLOCATION_CONTEXT: u32 = 0;

struct Server {
    catalog: Arc<Catalog>,
    meters: Meters,
    connections: Connections,
}

/// Serves until the process ends. Returns the address that it listens on.
pub fn start(address: SocketAddr, catalog: Arc<Catalog>) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind(address)?;
    let address = listener.local_addr()?;
    let server = Arc::new(Server {
        catalog,
        meters: Meters::new("nbd"),
        connections: Connections::new(),
    });
    crate::threads::spawn("nbd-accept", move || server.listen(&listener))?;
    Ok(address)
}

impl Server {
    fn listen(self: Arc<Self>, listener: &TcpListener) {
        let mut open: Vec<(IpAddr, Weak<TcpStream>)> = Vec::new();
        loop {
            let Ok((stream, peer)) = listener.accept() else {
                thread::sleep(ACCEPT_PAUSE);
                continue;
            };
            open.retain(|(_, stream)| stream.strong_count() > 0);
            let of_host = open.iter().filter(|(host, _)| *host == peer.ip()).count();
            if open.len() >= MAX_CONNECTIONS || of_host >= MAX_CONNECTIONS_PER_HOST {
                self.connections.refused.increment(1);
                continue;
            }
            let (server, stream) = (self.clone(), Arc::new(stream));
            open.push((peer.ip(), Arc::downgrade(&stream)));
            let spawned = crate::threads::spawn("nbd", move || {
                server.connections.open.increment(1);
                // Anyone may connect, so what they do wrong must not fill the log.
                if let Err(error) = server.converse(&stream) {
                    tracing::debug!("NBD client {peer}: {error}");
                }
                server.connections.open.decrement(1);
            });
            if spawned.is_err() {
                self.connections.refused.increment(1);
            }
        }
    }

    fn converse(&self, stream: &Arc<TcpStream>) -> io::Result<()> {
        stream.set_nodelay(true)?;
        SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        let deadline = Instant::now() + HANDSHAKE_TIME;
        let mut hurried = Hurried { stream, deadline };
        let Some(terms) = handshake::negotiate(&mut hurried, || self.catalog.nbd())? else {
            return Ok(());
        };
        stream.set_read_timeout(None)?;
        stream.set_write_timeout(None)?;
        terms.disk.hang_up_when_withdrawn(stream);
        let session = Session {
            terms,
            meters: &self.meters,
            patience: OUTAGE_PATIENCE,
        };
        session.serve(&**stream, &**stream)
    }
}

/// A socket with one deadline for all calls, which a trickle of bytes cannot put off.
struct Hurried<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Hurried<'_> {
    fn time_left(&self) -> io::Result<Duration> {
        let left = self.deadline.checked_duration_since(Instant::now());
        left.ok_or(ErrorKind::TimedOut.into())
    }
}

impl Read for Hurried<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.set_read_timeout(Some(self.time_left()?))?;
        self.stream.read(buffer)
    }
}

impl Write for Hurried<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.set_write_timeout(Some(self.time_left()?))?;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Skips a payload, so that what follows it is understood.
fn discard(input: &mut impl Read, length: u32) -> io::Result<()> {
    if length > MAX_REQUEST_BYTES {
        return Err(violation("a payload past the maximum block size"));
    }
    io::copy(&mut input.take(length.into()), &mut io::sink()).map(drop)
}

fn violation(what: &'static str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, what)
}
