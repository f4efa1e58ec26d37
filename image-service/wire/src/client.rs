//! The node's end: sessions, retransmission and reassembly.

use alloc::string::String;
use alloc::vec::Vec;
use core::mem;
use core::time::Duration;

use crate::assembly::Assembly;
use crate::congestion::Congestion;
use crate::failover::{Failover, Wait};
use crate::multicast::{MAX_BATCH_CHUNKS, Shape};
use crate::path_mtu::PathMtu;
use crate::{
    Blob, Credentials, Error, Fetch, Hello, Key, MAX_TEXT_BYTES, MIN_DATAGRAM_BYTES, Message,
    Object, Packet, Rejection, Reply, Request, Response, Session, Tag,
};

const HELLO_INTERVAL: Duration = Duration::from_millis(250);

/// After this long with no answer, the service may have forgotten the session.
const SESSION_DOUBT: Duration = Duration::from_secs(2);

/// What the node's network can take.
#[derive(Debug, Clone, Copy)]
pub struct Link {
    /// The largest UDP payload, at least [`MIN_DATAGRAM_BYTES`].
    pub datagram_bytes: usize,
    /// How many whole objects may arrive while nobody polls, without any being dropped.
    pub max_fetches: usize,
}

/// What a datagram brought to an end.
#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    Reply(Tag, Reply),
    Fetched(Object, Blob),
    /// The service cannot serve the object now. The fetch goes on, backing off.
    FetchRefused(Object, String),
}

enum Work {
    Call(Request),
    Fetch(Assembly),
}

struct Pending {
    tag: Tag,
    work: Work,
    attempts: u32,
    first_sent: Duration,
    sent: Duration,
    due: Duration,
    /// Since when it has waited with nothing to show.
    since: Option<Duration>,
    /// A refused fetch loads the network no more than a call, and says nothing of congestion.
    refused: bool,
    wait: Wait,
}

impl Pending {
    /// Forgets the fragments that a fetch has.
    fn start_over(&mut self, fragment_bytes: Option<u16>) {
        if let Work::Fetch(assembly) = &mut self.work {
            assembly.start_over();
            assembly.fetch.fragment_bytes = fragment_bytes.unwrap_or(assembly.fetch.fragment_bytes);
        }
    }
}

/// Repeats every request until it is answered, through any outage or restart of the service.
/// Given [several services](Self::with_services), it moves on from one that fails it.
///
/// Times are those of any monotonic clock. Pass on all datagrams that have arrived before calling
/// [`transmit`](Self::transmit): a caller that polls rarely would otherwise see false losses.
pub struct Client {
    credentials: Credentials,
    seed: Key,
    handshakes: u64,
    link: Link,
    path: PathMtu,
    session: Option<Session>,
    /// A handshake under way. The old session is used until it succeeds, so a forged rejection
    /// costs nothing.
    hello: Option<Hello>,
    hello_due: Duration,
    failover: Failover,
    /// When the oldest request since the last authentic answer was sent.
    waiting_since: Option<Duration>,
    congestion: Congestion,
    pending: Vec<Pending>,
    last_tag: Tag,
    forgeries: u8,
}

impl Client {
    /// `seed` must be fresh randomness: the node's nonces come from it.
    pub fn new(credentials: Credentials, link: Link, seed: Key) -> Self {
        Self {
            failover: Failover::new(1, credentials.deployment),
            credentials,
            seed,
            handshakes: 0,
            link,
            path: PathMtu::new(link.datagram_bytes),
            session: None,
            hello: None,
            hello_due: Duration::ZERO,
            waiting_since: None,
            congestion: Congestion::new(link.max_fetches.max(1)),
            pending: Vec::new(),
            last_tag: Tag(0),
            forgeries: 0,
        }
    }

    /// Makes it choose among this many replicas, at most [`MAX_SERVICES`](crate::MAX_SERVICES).
    pub fn with_services(mut self, services: usize) -> Self {
        self.failover = Failover::new(services, self.credentials.deployment);
        self
    }

    /// Before the first request: begins with this service, whichever the deployment's id picks.
    pub fn start_at(&mut self, service: usize) {
        self.failover.start_at(service);
    }

    /// Which service the datagram from [`transmit`](Self::transmit) is for, counted from 0.
    pub fn service(&self) -> usize {
        self.failover.current()
    }

    /// Queues a request that one [`Reply`] answers. Text past [`MAX_TEXT_BYTES`] is cut off.
    pub fn call(&mut self, mut request: Request) -> Tag {
        let cut = |(text, bytes): (&mut String, _)| text.truncate(text.floor_char_boundary(bytes));
        match &mut request {
            Request::Log { text, .. }
            | Request::Fail { cause: text }
            | Request::Abort { cause: text, .. }
            | Request::Decline { cause: text, .. } => cut((text, MAX_TEXT_BYTES)),
            Request::Found { finding, .. } => finding.texts().for_each(cut),
            _ => {}
        }
        self.push(Work::Call(request))
    }

    /// Whether the congestion window has room for another fetch.
    pub fn can_fetch(&self) -> bool {
        let fetches = self.pending.iter();
        let fetches =
            fetches.filter(|pending| matches!(pending.work, Work::Fetch(_)) && !pending.refused);
        fetches.count() < self.congestion.window()
    }

    /// Queues a fetch, which ends in [`Event::Fetched`]. Ask [`can_fetch`](Self::can_fetch) first.
    pub fn fetch(&mut self, object: Object, urgent: bool) -> Tag {
        self.push(Work::Fetch(Assembly::new(Fetch {
            object,
            wanted: u64::MAX,
            fragment_bytes: self.path.fragment_bytes(),
            urgent,
        })))
    }

    /// Whether every request has had its answer.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Queues a fetch of what a multicast group has left missing.
    pub(crate) fn resume(&mut self, assembly: Assembly) {
        self.push(Work::Fetch(assembly));
    }

    /// How many of those have had the wrong hash since the last call, and were fetched again.
    pub(crate) fn take_forgeries(&mut self) -> u8 {
        mem::take(&mut self.forgeries)
    }

    /// Stops repeating a request, and waiting for its answer.
    pub fn forget(&mut self, tag: Tag) {
        self.pending.retain(|pending| pending.tag != tag);
    }

    pub(crate) fn shape(&self) -> Shape {
        Shape {
            fragment_bytes: self.path.fragment_bytes(),
            chunks: self.congestion.limit().min(MAX_BATCH_CHUNKS) as u8,
        }
    }

    /// The longest that any request has gone without a part of its answer.
    pub fn silence(&self, now: Duration) -> Duration {
        let oldest = self.pending.iter().filter_map(|p| p.since).min();
        oldest.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }

    /// The last rejection since the last authentic answer. It is
    /// [`UnknownDeployment`](Rejection::UnknownDeployment) only if that is what every service says.
    pub fn rejection(&self) -> Option<Rejection> {
        self.failover.verdict()
    }

    /// The next datagram to send, if one is due. Call it until there is none.
    pub fn transmit<'a>(
        &mut self,
        now: Duration,
        buffer: &'a mut [u8; MIN_DATAGRAM_BYTES],
    ) -> Option<&'a [u8]> {
        if self.pending.is_empty() {
            return None;
        }
        self.keep_time(now);
        let unheard = now.saturating_sub(*self.waiting_since.get_or_insert(now));
        let doubtful = self.failover.is_rejected() || unheard >= SESSION_DOUBT;
        if (self.session.is_none() || doubtful) && now >= self.hello_due {
            self.hello_due = now + HELLO_INTERVAL;
            let hello = self.hello().datagram();
            buffer[..hello.len()].copy_from_slice(hello);
            return Some(&buffer[..hello.len()]);
        }

        let session = self.session.as_mut()?;
        let pending = self.pending.iter_mut().find(|pending| pending.due <= now)?;
        let fetch;
        let body = match &mut pending.work {
            Work::Call(request) => &*request,
            Work::Fetch(assembly) => {
                if pending.attempts > 0 && !pending.refused {
                    self.congestion.lost(pending.sent, now);
                    if let Some(short) = self.path.shorten(assembly.fetch, pending.attempts, now) {
                        *assembly = Assembly::new(short);
                        // A late fragment of the old length must not be taken for a new one.
                        self.last_tag.0 += 1;
                        pending.tag = self.last_tag;
                    }
                }
                fetch = Request::Fetch(assembly.fetch);
                &fetch
            }
        };
        if pending.attempts == 0 {
            pending.first_sent = now;
        }
        pending.attempts = pending.attempts.saturating_add(1);
        pending.sent = now;
        // A whole group would wait for the timeout of this one, so it goes twice at once.
        if pending.attempts > 1 || !matches!(body, Request::Share(_)) {
            pending.due = now + self.congestion.timeout(pending.attempts);
        }
        let tag = pending.tag;
        let datagram = session.seal(&Message { tag, body }, buffer);
        datagram.ok().map(|datagram| &*datagram)
    }

    /// Takes a datagram from the current [`service`](Self::service). Anything forged or stale is dropped.
    pub fn receive(&mut self, now: Duration, datagram: &mut [u8]) -> Option<Event> {
        match Packet::parse(datagram).ok()? {
            Packet::Hello(_) => None,
            Packet::Rejection(rejection) => {
                self.failover.rejected(rejection);
                None
            }
            Packet::Welcome(welcome) => {
                let session = welcome.accept(&self.credentials.key, self.hello.as_ref()?);
                self.session = Some(session.ok()?);
                self.heard();
                for pending in &mut self.pending {
                    pending.due = now;
                    // Another process may encode an object otherwise, even to the same length.
                    pending.start_over(None);
                }
                None
            }
            Packet::Sealed(sealed) => {
                let message = self.session.as_mut()?.open(sealed).ok()?;
                self.heard();
                self.answered(now, message)
            }
        }
    }

    fn push(&mut self, work: Work) -> Tag {
        self.last_tag.0 += 1;
        self.pending.push(Pending {
            tag: self.last_tag,
            work,
            attempts: 0,
            first_sent: Duration::ZERO,
            sent: Duration::ZERO,
            due: Duration::ZERO,
            since: None,
            refused: false,
            wait: Wait::default(),
        });
        self.last_tag
    }

    /// Counts the time that requests have waited, and leaves a service that has had enough of it.
    fn keep_time(&mut self, now: Duration) {
        let step = self.failover.poll(now, self.waiting_since.is_some());
        for pending in &mut self.pending {
            match pending.since {
                Some(_) => pending.wait.lengthen(step),
                None => pending.since = Some(now),
            }
        }
        let is_neglected = self.pending.iter().any(|p| p.wait.is_too_long());
        let Some(fault) = self.failover.move_on(is_neglected) else {
            return;
        };
        // Nothing that was learnt of the last service, or of the path to it, holds for this one.
        (self.session, self.hello, self.hello_due) = (None, None, now);
        self.path = PathMtu::new(self.link.datagram_bytes);
        self.congestion = Congestion::new(self.link.max_fetches.max(1));
        for pending in &mut self.pending {
            pending.attempts = 0;
            pending.wait.move_on(fault);
            pending.start_over(Some(self.path.fragment_bytes()));
        }
    }

    /// A nonce serves one session only, or a replayed `Welcome` would restart its counters.
    fn hello(&mut self) -> &Hello {
        self.hello.get_or_insert_with(|| {
            self.handshakes += 1;
            let nonce = blake3::keyed_hash(self.seed.expose(), &self.handshakes.to_le_bytes());
            Hello::new(&self.credentials, nonce.into())
        })
    }

    fn heard(&mut self) {
        self.hello = None;
        self.failover.heard();
        self.waiting_since = None;
    }

    fn answered(&mut self, now: Duration, message: Message<Response<'_>>) -> Option<Event> {
        if let Response::Fragment(fragment) = &message.body {
            self.path.saw(fragment.bytes.len(), now);
        }
        let at = self.pending.iter().position(|p| p.tag == message.tag)?;
        let pending = &mut self.pending[at];
        pending.since = Some(now);
        pending.refused = matches!(message.body, Response::Reply(Reply::Refused(_)));
        if !pending.refused {
            pending.wait.restart();
        }
        let event = match (&mut pending.work, message.body) {
            (Work::Call(_), Response::Reply(reply)) => Event::Reply(message.tag, reply),
            (Work::Fetch(assembly), Response::Fragment(fragment)) => {
                let added = assembly.add(&fragment);
                if added == Err(Error::Forged) {
                    // It is a new fetch now, and nothing was lost.
                    (pending.attempts, pending.due) = (0, now);
                    self.forgeries = self.forgeries.saturating_add(1);
                }
                let Some(blob) = added.ok()? else {
                    if pending.attempts == 1 {
                        self.congestion.answered_in_time();
                    }
                    // The rest is probably on its way.
                    pending.due = now + self.congestion.timeout(1);
                    return None;
                };
                // After a repeat there is no telling which request was answered (Karn's rule).
                if pending.attempts == 1 {
                    self.congestion.delivered(now.saturating_sub(pending.sent));
                }
                if self
                    .path
                    .completed(&assembly.fetch, &blob, pending.first_sent, now)
                {
                    // The link holds no more datagrams for their being short.
                    let fetches =
                        self.link.max_fetches * MIN_DATAGRAM_BYTES / self.link.datagram_bytes;
                    self.congestion = Congestion::new(fetches.max(1));
                }
                Event::Fetched(assembly.fetch.object, blob)
            }
            (Work::Fetch(assembly), Response::Reply(Reply::Refused(reason))) => {
                return Some(Event::FetchRefused(assembly.fetch.object, reason));
            }
            _ => return None,
        };
        self.pending.remove(at);
        Some(event)
    }
}
