//! The conversation with the image service: fetches, calls, the heartbeat and the log.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use lostwax_hal::{Clock, Datagrams};
use lostwax_wire::multicast::{Listener, is_group_datagram};
use lostwax_wire::{
    Blob, CHUNK_BYTES, ChunkIndex, Client, Credentials, DeploymentId, Event, Key, Link,
    MIN_DATAGRAM_BYTES, Object, Orders, Rejection, Reply, Request, Stage, State, Status, Tag,
};

use crate::errands::Errands;
use crate::patrol::Patrol;

const HEARTBEAT: Duration = Duration::from_millis(250);

/// Bounds the time that one poll spends in the cipher.
const DATAGRAMS_PER_POLL: usize = 12;

/// Older lines are dropped while the service is away. The serial console still has them.
const MAX_QUEUED_LINES: usize = 128;

const SPARE_SEED_CONTEXT: &str = "lostwax v1 seed of the last words";

/// A node's connection to its image service, or to whichever of the transport's peers works.
pub struct Service<T> {
    transport: T,
    client: Client,
    /// Untouched until [`Self::last_words`].
    spare_client: Client,
    listener: Listener,
    /// When we last took all that had arrived.
    drained_at: Duration,
    has_backlog: bool,
    pub(crate) time_limit: Option<Duration>,
    deployment: DeploymentId,
    inbox: Box<[u8]>,
    replies: Vec<(Tag, Reply)>,
    fetched: VecDeque<(Object, Blob)>,
    /// The objects that the service has refused, and not sent since.
    refused: Vec<Object>,
    orders: Option<Orders>,
    pub(crate) errands: Errands,
    pub(crate) patrol: Option<Patrol>,
    heartbeat: Option<(Tag, Stage)>,
    /// The stage in the heartbeat that `orders` answered.
    heard_stage: Stage,
    pub(crate) is_resident: bool,
    heartbeat_due: Duration,
    boot: u64,
    lines: VecDeque<String>,
    lines_sent: u64,
    line_in_flight: Option<Tag>,
}

impl<T: Datagrams> Service<T> {
    /// `seed` and `boot` must both be fresh randomness.
    pub fn new(transport: T, credentials: Credentials, seed: Key, boot: u64) -> Self {
        let datagram_bytes = transport.payload_bytes();
        // A tenth more than the bare bytes covers the fragments' headers and other traffic.
        let datagrams_per_fetch = (CHUNK_BYTES + CHUNK_BYTES / 10).div_ceil(datagram_bytes);
        let link = Link {
            datagram_bytes,
            // Room for one more, which the guest's first need may take whatever the window says.
            max_fetches: (transport.backlog() / datagrams_per_fetch).saturating_sub(1),
        };
        let spare_seed = Key::new(blake3::derive_key(SPARE_SEED_CONTEXT, seed.expose()));
        let services = transport.peers();
        Self {
            transport,
            deployment: credentials.deployment,
            spare_client: Client::new(credentials.clone(), link, spare_seed)
                .with_services(services),
            client: Client::new(credentials, link, seed).with_services(services),
            listener: Listener::default(),
            drained_at: Duration::ZERO,
            has_backlog: false,
            time_limit: None,
            inbox: vec![0; datagram_bytes].into(),
            replies: Vec::new(),
            fetched: VecDeque::new(),
            refused: Vec::new(),
            orders: None,
            errands: Errands::default(),
            patrol: None,
            heartbeat: None,
            heard_stage: Stage::Preparing,
            is_resident: false,
            heartbeat_due: Duration::ZERO,
            boot,
            lines: VecDeque::new(),
            lines_sent: 0,
            line_in_flight: None,
        }
    }

    /// Queues a line for the deployment's log.
    pub fn log(&mut self, line: String) {
        if self.lines.len() == MAX_QUEUED_LINES {
            self.lines.pop_front();
        }
        self.lines.push_back(line);
    }

    /// Makes [`Startup`](crate::Startup) give up on a service that is silent for this long.
    pub fn give_up_after(&mut self, silence: Duration) {
        self.time_limit = Some(silence);
    }

    /// Whether the hypervisor is to stay, as the last [`describe`](crate::Startup::describe) said.
    pub fn is_resident(&self) -> bool {
        self.is_resident
    }

    /// The answer to the latest heartbeat.
    pub fn orders(&self) -> Option<Orders> {
        self.orders
    }

    /// Tells the service why the hypervisor has stopped, and says whether it heard in time.
    ///
    /// This is for a panic, which may have interrupted any other method. So it has a session of its
    /// own, and shares only the transport with them.
    pub fn last_words(&mut self, clock: &impl Clock, cause: String, patience: Duration) -> bool {
        let client = &mut self.spare_client;
        client.start_at(self.client.service());
        let tag = client.call(Request::Fail { cause });
        let deadline = clock.now().saturating_add(patience);
        loop {
            let now = clock.now();
            if now >= deadline {
                return false;
            }
            flush(client, &mut self.transport, now);
            if let Some(length) = self.transport.receive(now, &mut self.inbox)
                && let Some(event) = client.receive(now, &mut self.inbox[..length])
            {
                return event == Event::Reply(tag, Reply::Done);
            }
        }
    }

    /// Wipes the keys and gives the transport back.
    pub fn close(self) -> T {
        self.transport
    }

    pub fn link(&self) -> &T {
        &self.transport
    }

    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }

    pub fn deployment(&self) -> DeploymentId {
        self.deployment
    }

    /// Whether there is anything to send or to wait for.
    pub(crate) fn has_business(&self, now: Duration) -> bool {
        !self.client.is_idle()
            || self.listener.group().is_some()
            || !self.lines.is_empty()
            || now >= self.heartbeat_due
    }

    /// Takes a bounded number of datagrams, and says whether there were any.
    pub(crate) fn receive(&mut self, now: Duration) -> bool {
        for received in 0..DATAGRAMS_PER_POLL {
            let Some(length) = self.transport.receive(now, &mut self.inbox) else {
                (self.has_backlog, self.drained_at) = (false, now);
                return received > 0;
            };
            let datagram = &mut self.inbox[..length];
            if is_group_datagram(datagram) {
                self.listener.receive(datagram);
            } else if let Some(event) = self.client.receive(now, datagram) {
                self.handle(event);
            }
        }
        self.has_backlog = true;
        true
    }

    pub(crate) fn call(&mut self, request: Request) -> Tag {
        self.client.call(request)
    }

    pub(crate) fn forget(&mut self, tag: Tag) {
        self.client.forget(tag);
    }

    pub(crate) fn take_reply(&mut self, tag: Tag) -> Option<Reply> {
        let at = self.replies.iter().position(|(t, _)| *t == tag)?;
        Some(self.replies.swap_remove(at).1)
    }

    pub(crate) fn can_fetch(&self) -> bool {
        self.client.can_fetch()
    }

    pub(crate) fn fetch(&mut self, object: Object, urgent: bool) {
        self.client.fetch(object, urgent);
    }

    pub(crate) fn take_fetched(&mut self) -> Option<(Object, Blob)> {
        self.fetched.pop_front()
    }

    /// Takes part in a multicast group as [`Listener::poll`] describes.
    pub(crate) fn share<I: Iterator<Item = ChunkIndex>>(
        &mut self,
        room: Option<usize>,
        lacking: impl Fn(ChunkIndex) -> I,
    ) -> bool {
        let (now, client) = (self.drained_at, &mut self.client);
        let room = room.filter(|_| self.transport.has_multicast());
        let opened = self.listener.poll(now, client, room, lacking);
        self.transport.listen(now, self.listener.group());
        opened
    }

    pub(crate) fn is_sharing(&self) -> bool {
        self.listener.is_sharing()
    }

    pub(crate) fn take_shared(&mut self) -> Option<(ChunkIndex, Blob)> {
        self.listener.take()
    }

    /// Sends a heartbeat if one is due.
    pub(crate) fn report(&mut self, now: Duration, status: Status) {
        self.report_every(HEARTBEAT, now, status);
    }

    pub(crate) fn report_every(&mut self, interval: Duration, now: Duration, status: Status) {
        if self.heartbeat.is_none() && now >= self.heartbeat_due {
            self.heartbeat = Some((self.call(Request::Report(status)), status.stage));
            self.heartbeat_due = now + interval;
        }
    }

    pub(crate) fn knows_us_resident(&self) -> bool {
        let is_complete = self.orders.is_some_and(|it| it.state == State::Complete);
        is_complete && self.heard_stage == Stage::Resident
    }

    pub(crate) fn has_backlog(&self) -> bool {
        self.has_backlog
    }

    pub(crate) fn hasten_report(&mut self) {
        self.heartbeat_due = Duration::ZERO;
    }

    pub(crate) fn is_log_sent(&self) -> bool {
        self.lines.is_empty() && self.line_in_flight.is_none()
    }

    /// An answer that we have been too busy to look at is no silence.
    pub(crate) fn silence(&self) -> Duration {
        self.client.silence(self.drained_at)
    }

    pub(crate) fn rejection(&self) -> Option<Rejection> {
        self.client.rejection()
    }

    pub(crate) fn is_refusing(&self) -> bool {
        !self.refused.is_empty()
    }

    fn handle(&mut self, event: Event) {
        let event = match &mut self.patrol {
            Some(patrol) => patrol.claim(event, &mut self.client),
            None => Some(event),
        };
        let Some(event) = event else {
            return;
        };
        if let Event::Fetched(object, _) = &event {
            self.refused.retain(|refused| refused != object);
        }
        let Some(event) = self.listener.claim(event) else {
            return;
        };
        match event {
            Event::Fetched(object, blob) => self.fetched.push_back((object, blob)),
            Event::FetchRefused(object, reason) => {
                if self.refused.is_empty() {
                    log::warn!("the image service cannot serve the image: {reason}");
                }
                if !self.refused.contains(&object) {
                    self.refused.push(object);
                }
            }
            Event::Reply(tag, reply) if self.heartbeat.is_some_and(|(it, _)| it == tag) => {
                match (self.heartbeat.take(), reply) {
                    (Some((_, stage)), Reply::Orders(orders)) => {
                        (self.orders, self.heard_stage) = (Some(orders), stage);
                        self.errands.offer(None);
                    }
                    (_, Reply::Errand(errand)) => self.errands.offer(Some(errand)),
                    _ => {}
                }
            }
            Event::Reply(tag, _) if self.line_in_flight == Some(tag) => self.line_in_flight = None,
            Event::Reply(tag, reply) => {
                let unclaimed = self.errands.claim(tag, reply);
                self.replies.extend(unclaimed.map(|reply| (tag, reply)));
            }
        }
    }

    /// Sends what is due, unless datagrams are waiting: they may be the answers that seem lost.
    pub(crate) fn transmit(&mut self, now: Duration) {
        if self.has_backlog {
            return;
        }
        // One line at a time keeps them in order.
        if self.line_in_flight.is_none()
            && let Some(text) = self.lines.pop_front()
        {
            self.lines_sent += 1;
            self.line_in_flight = Some(self.call(Request::Log {
                boot: self.boot,
                line: self.lines_sent,
                text,
            }));
        }
        if let Some(patrol) = &mut self.patrol {
            patrol.poll(now, &mut self.client);
        }
        flush(&mut self.client, &mut self.transport, now);
    }
}

fn flush(client: &mut Client, transport: &mut impl Datagrams, now: Duration) {
    let mut buffer = [0; MIN_DATAGRAM_BYTES];
    while let Some(datagram) = client.transmit(now, &mut buffer) {
        transport.turn_to(client.service());
        transport.send(now, datagram);
    }
}
