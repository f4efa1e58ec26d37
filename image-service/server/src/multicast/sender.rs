//! Reading a group's batches from the store, and sending them at its pace.

use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

use lostwax_wire::multicast::{BatchKey, Order, Sending};
use lostwax_wire::{Blob, ChunkIndex, Object};
use metrics::{Counter, counter, describe_counter};
use socket2::SockRef;

use super::Request;
use crate::threads::spawn;

/// After this long with the link's queue full, the rest of a batch is left to its nodes' repairs.
const SEND_PATIENCE: Duration = Duration::from_millis(100);

/// How far sending may run ahead of its rate: what a switch must buffer for a slower port.
const BURST: Duration = Duration::from_micros(500);

/// What Ethernet, IP and UDP add to a datagram's time on the wire.
const FRAMING_BYTES: usize = 66;

/// Enough to keep a gigabit link busy from a store that takes 25 ms for a read.
const CHUNKS_AHEAD: u64 = 48;

type Job = Order<Request>;

/// The socket that all groups are sent from.
pub(super) struct Outlet {
    socket: UdpSocket,
    megabits: u32,
    sent_bytes: Counter,
    batches: Counter,
    send_errors: Counter,
}

impl Outlet {
    pub fn open(source: Ipv4Addr, ttl: u8, megabits: u32) -> io::Result<Self> {
        let socket = UdpSocket::bind((source, 0))?;
        SockRef::from(&socket).set_multicast_if_v4(&source)?;
        socket.set_multicast_ttl_v4(ttl.into())?;
        socket.set_write_timeout(Some(SEND_PATIENCE))?;
        let meter = |what: &str, help: &'static str| {
            let name = format!("lostwax_multicast_{what}_total");
            describe_counter!(name.clone(), help);
            counter!(name)
        };
        Ok(Self {
            socket,
            megabits,
            sent_bytes: meter("sent_bytes", "UDP payload sent to groups"),
            batches: meter("batches", "Batches of chunks sent to groups"),
            send_errors: meter("send_errors", "Batches that could not be sent whole"),
        })
    }

    fn send(&self, job: &Job, sending: Sending<Arc<Blob>>) -> io::Result<()> {
        let mut link_free = Instant::now();
        sending.send(|datagram| {
            let now = Instant::now();
            let bits = 8 * (datagram.len() + FRAMING_BYTES) as u64;
            link_free = link_free.max(now - BURST) + Duration::from_micros(bits) / self.megabits;
            if link_free > now + BURST {
                thread::sleep(link_free - now);
            }
            let sent = self.socket.send_to(datagram, job.group)?;
            self.sent_bytes.increment(sent as u64);
            Ok(())
        })
    }
}

/// The way to one group's thread, which starts with its first batch.
#[derive(Default)]
pub(super) struct Sender(Option<mpsc::SyncSender<Job>>);

impl Sender {
    /// One batch can wait. Only members that ask before they have had the last one get further ahead.
    pub fn submit(&mut self, job: Job, outlet: &Arc<Outlet>) {
        let jobs = self.0.get_or_insert_with(|| {
            let ((jobs, inbox), outlet) = (mpsc::sync_channel(1), outlet.clone());
            if let Err(error) = spawn("multicast-send", move || run(inbox, &outlet)) {
                tracing::warn!("cannot start a thread for multicast: {error}");
            }
            jobs
        });
        match jobs.try_send(job) {
            Ok(()) => {}
            Err(TrySendError::Full(job)) => job.cancel(),
            Err(TrySendError::Disconnected(job)) => {
                job.cancel();
                self.0 = None;
            }
        }
    }
}

fn run(jobs: mpsc::Receiver<Job>, outlet: &Outlet) {
    let (mut read_ahead, mut is_failing) = (0..0, false);
    for job in jobs {
        read_ahead = foretell(&job, &read_ahead);
        let Some(sending) = announce(&job) else {
            job.cancel();
            continue;
        };
        outlet.batches.increment((!job.chunks.is_empty()).into());
        let sent = outlet.send(&job, sending);
        outlet.send_errors.increment(sent.is_err().into());
        if let (Err(error), false) = (&sent, is_failing) {
            tracing::warn!(
                "cannot send to the group {}: {error}. Its nodes go on by unicast; check that the \
                 interface of --wire has multicast on",
                job.group
            );
        }
        is_failing = sent.is_err();
    }
}

/// Starts to read the batch's chunks side by side, and those that follow unless that was `done`.
fn foretell(job: &Job, done: &Range<u64>) -> Range<u64> {
    let (Some(request), Some(last)) = (job.askers.first(), job.chunks.last()) else {
        return done.clone();
    };
    let ahead = last.0 + 1..last.0 + 1 + CHUNKS_AHEAD;
    let chunks = job.chunks.iter().map(|chunk| chunk.0).chain(ahead.clone());
    let chunks = chunks.filter(|chunk| !done.contains(chunk)).map(ChunkIndex);
    for chunk in chunks.filter(|&chunk| request.view.is_only_in_store(chunk)) {
        request.line.read_ahead(chunk);
    }
    ahead
}

fn announce(job: &Job) -> Option<Sending<Arc<Blob>>> {
    let view = &job.askers.first()?.view;
    let read = |&chunk| view.shared(Object::Chunk(chunk)).ok()?;
    let blobs = job.chunks.iter().map(read).collect::<Option<_>>()?;
    let mut key = BatchKey([0; 32]);
    getrandom::fill(&mut key.0).ok()?;
    Some(job.announce(getrandom::u32().ok()?, key, blobs))
}
