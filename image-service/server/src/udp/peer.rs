//! One session with one node.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use lostwax_wire::{
    Fragment, MIN_DATAGRAM_BYTES, Message, Reply, Request, Response, Sealed, Session, SessionId,
    Tag,
};
use parking_lot::Mutex;

use super::read::Holds;
use super::read_ahead::ReadAhead;
use super::socket::{MAX_RUN_BYTES, Route, Socket};
use crate::fleet::Member;

/// How many replies may wait for a chunk to be sent. Any more are dropped.
const MAX_WAITING_REPLIES: usize = 8;

/// Where fragments are sealed: room for the longest run.
pub type Outbox = [u8; MAX_RUN_BYTES];

pub struct Peer {
    pub id: SessionId,
    /// Where the `Welcome` went. Only one who received it there can use the session, and nothing
    /// is sent elsewhere, so a node cannot aim the service's answers at a third party.
    pub route: Route,
    pub member: Arc<Member>,
    pub holds: Holds,
    pub read_ahead: Mutex<ReadAhead>,
    /// Two copies of the session, of which one only opens and one only seals. With one lock for
    /// both, a node could stall the receiving thread behind its own fragments.
    opener: Mutex<Session>,
    /// Held until the datagrams are sent, or those of a thread that was preempted would fall
    /// behind the node's replay window.
    sealer: Mutex<Session>,
    replies: Mutex<VecDeque<(Tag, Reply)>>,
    refuses_runs: AtomicBool,
    last_report: AtomicU64,
    /// The latest request that a late repeat of an earlier one could undo.
    last_verdict: Mutex<Tag>,
}

impl Peer {
    pub fn new([opener, sealer]: [Session; 2], route: Route, member: Arc<Member>) -> Self {
        Self {
            id: opener.id(),
            route,
            member,
            holds: Holds::default(),
            read_ahead: Mutex::default(),
            opener: Mutex::new(opener),
            sealer: Mutex::new(sealer),
            replies: Mutex::default(),
            refuses_runs: AtomicBool::new(false),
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

    /// Runs a request that may undo another, such as an error, unless a later one has run: a
    /// repeat may arrive after its node has moved on.
    pub fn unless_overtaken<T>(&self, tag: Tag, run: impl FnOnce() -> T) -> Option<T> {
        let mut last = self.last_verdict.lock();
        (tag >= *last).then(|| {
            *last = tag;
            run()
        })
    }

    pub fn is_overtaken(&self, tag: Tag) -> bool {
        tag < *self.last_verdict.lock()
    }

    /// Takes fragments of one length, but for a shorter last one, and returns the bytes sent and
    /// those sealed in vain. Once the link takes no more, the node must ask for the rest again.
    pub fn send<'a>(
        &self,
        socket: &Socket,
        tag: Tag,
        fragments: impl Iterator<Item = Fragment<'a>>,
        outbox: &mut Outbox,
    ) -> (usize, usize) {
        let mut session = self.sealer.lock();
        let mut bodies = fragments.map(Response::Fragment).peekable();
        let (mut sent, mut unsent, mut filled, mut stride) = (0, 0, 0, 0);
        while let Some(body) = bodies.next() {
            let datagram = session.seal(&Message { tag, body }, &mut outbox[filled..]);
            let length = datagram.expect("a fragment fits a datagram").len();
            stride = stride.max(length);
            filled += length;
            if filled + stride > MAX_RUN_BYTES || bodies.peek().is_none() {
                let run = &outbox[..std::mem::take(&mut filled)];
                match socket.send_run(run, stride, self.route, &self.refuses_runs) {
                    Ok(()) => sent += run.len(),
                    Err(_) => {
                        unsent = run.len();
                        break;
                    }
                }
            }
        }
        drop(session);
        self.send_replies(socket);
        (sent, unsent)
    }

    /// Never waits: a thread that is sending to this node takes the reply along. One that cannot
    /// be sent is as good as lost, and the node will ask again.
    pub fn reply(&self, socket: &Socket, tag: Tag, reply: Reply) {
        let mut replies = self.replies.lock();
        if replies.len() < MAX_WAITING_REPLIES {
            replies.push_back((tag, reply));
        }
        drop(replies);
        self.send_replies(socket);
    }

    /// Whoever lets go of the sealer looks here afterwards, so no reply is left behind.
    fn send_replies(&self, socket: &Socket) {
        while !self.replies.lock().is_empty()
            && let Some(mut session) = self.sealer.try_lock()
        {
            let next = self.replies.lock().pop_front();
            if let Some((tag, reply)) = next {
                let (body, buffer) = (Response::Reply(reply), &mut [0; MIN_DATAGRAM_BYTES]);
                if let Ok(datagram) = session.seal(&Message { tag, body }, buffer) {
                    socket.send(datagram, self.route);
                }
            }
        }
    }
}
