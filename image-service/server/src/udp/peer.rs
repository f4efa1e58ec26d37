//! One session with one node.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use lostwax_wire::{
    MIN_DATAGRAM_BYTES, Message, Reply, Request, Response, Sealed, Session, SessionId, Tag,
};
use parking_lot::Mutex;

use crate::fleet::Member;

pub struct Peer {
    pub id: SessionId,
    /// Where the `Welcome` went. Only one who received it there can use the session, and nothing
    /// is sent elsewhere, so a node cannot aim the service's answers at a third party.
    pub address: SocketAddr,
    pub member: Arc<Member>,
    /// Two copies of the session, of which one only opens and one only seals. With one lock for
    /// both, a node could stall the receiving thread behind its own fragments.
    opener: Mutex<Session>,
    sealer: Mutex<Session>,
    last_report: AtomicU64,
    /// The latest request that set or cleared the deployment's error.
    last_verdict: Mutex<Tag>,
}

impl Peer {
    pub fn new([opener, sealer]: [Session; 2], address: SocketAddr, member: Arc<Member>) -> Self {
        Self {
            id: opener.id(),
            address,
            member,
            opener: Mutex::new(opener),
            sealer: Mutex::new(sealer),
            last_report: AtomicU64::new(0),
            last_verdict: Mutex::new(Tag(0)),
        }
    }

    pub fn open(&self, sealed: Sealed<'_>) -> Result<Message<Request>, lostwax_wire::Error> {
        self.opener.lock().open(sealed)
    }

    /// Notes a report's tag, and tells whether no later report came before it.
    pub fn is_latest_report(&self, Tag(tag): Tag) -> bool {
        self.last_report.fetch_max(tag, Ordering::Relaxed) <= tag
    }

    /// Runs a request that sets or clears the deployment's error, unless a later one has run: a
    /// repeat may arrive after its node has moved on.
    pub fn unless_overtaken<T>(&self, tag: Tag, run: impl FnOnce() -> T) -> Option<T> {
        let mut last = self.last_verdict.lock();
        (tag >= *last).then(|| {
            *last = tag;
            run()
        })
    }

    /// Returns the size of the datagram, which is made in `buffer`.
    pub fn send(
        &self,
        socket: &UdpSocket,
        message: &Message<Response<'_>>,
        buffer: &mut [u8],
    ) -> io::Result<usize> {
        // Sent under the lock, or a thread that was preempted would fall behind the node's replay
        // window.
        let mut session = self.sealer.lock();
        let datagram = session.seal(message, buffer).map_err(io::Error::other)?;
        socket.send_to(datagram, self.address)
    }

    /// A reply that cannot be sent is as good as lost, and the node will ask again.
    pub fn reply(&self, socket: &UdpSocket, tag: Tag, reply: Reply) {
        let body = Response::Reply(reply);
        let _ = self.send(socket, &Message { tag, body }, &mut [0; MIN_DATAGRAM_BYTES]);
    }
}
