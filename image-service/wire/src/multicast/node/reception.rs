//! Putting the chunks of one batch together, from datagrams that any member may have made.

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::time::Duration;

use crate::assembly::Assembly;
use crate::multicast::{Batch, Listing, Piece, Shape};
use crate::packet::{Header, Kind};
use crate::{Blob, ChunkIndex, Message, Sealed, Session, SessionId, Tag};

/// A batch whose end was lost is over after this long with nothing new.
const QUIET: Duration = Duration::from_millis(100);

/// However a forger spins it out.
const MAX_BATCH_TIME: Duration = Duration::from_secs(1);

/// The group may be this many batches ahead of a node that has just joined it, and no more.
const FLOOD_BATCHES: usize = 4;

/// Besides its fragments, a batch has a few ends.
const SPARE_DATAGRAMS: usize = 8;

/// The latest datagrams, one batch's worth. They may come before their key does.
#[derive(Default)]
pub(super) struct Inbox {
    datagrams: VecDeque<Vec<u8>>,
    capacity: usize,
    /// Since the last batch began.
    arrivals: usize,
    batch: Option<SessionId>,
}

impl Inbox {
    pub fn new(shape: Shape) -> Self {
        let capacity = shape.fragments() + SPARE_DATAGRAMS;
        Self {
            capacity,
            ..Self::default()
        }
    }

    pub fn push(&mut self, datagram: &[u8]) {
        self.arrivals += 1;
        if self.datagrams.len() >= self.capacity {
            self.datagrams.pop_front();
        }
        self.datagrams.push_back(datagram.into());
    }

    pub fn begin_batch(&mut self, id: u32) {
        (self.batch, self.arrivals) = (Some(SessionId(id)), 0);
    }

    /// Takes up to `count` of the current batch's, and drops those of others on the way.
    pub fn take(&mut self, count: usize) -> impl Iterator<Item = Vec<u8>> {
        let batch = self.batch;
        let batch_of = |datagram: &[u8]| Some(Header::of_kind(datagram, Kind::Group)?.session());
        let datagrams = core::iter::from_fn(|| self.datagrams.pop_front());
        datagrams
            .filter(move |it| batch_of(it) == batch)
            .take(count)
    }

    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    pub fn is_flooded(&self) -> bool {
        self.arrivals > FLOOD_BATCHES * self.capacity
    }
}

/// What a batch came to, in chunks that the node lacked.
#[derive(Clone, Copy)]
pub(super) struct Outcome {
    pub shape: Shape,
    /// At least half of their fragments came. The others are fetched whole.
    pub taken: u8,
    pub missed: u8,
    pub forged: u8,
}

pub(super) struct Reception {
    session: Session,
    /// By their place in the batch. None for a chunk that is not wanted, or whole.
    chunks: Vec<Option<Assembly>>,
    outcome: Outcome,
    has_ended: bool,
    began: Duration,
    last_news: Duration,
}

impl Reception {
    pub fn new(
        batch: &Batch,
        shape: Shape,
        wanted: impl Fn(ChunkIndex) -> bool,
        now: Duration,
    ) -> Self {
        let expect = |listing: &Listing| {
            wanted(listing.chunk).then(|| Assembly::listed(shape.fetch(listing.chunk), listing))?
        };
        let listings = batch.chunks.iter().take(shape.chunks.into());
        Self {
            session: batch.session(),
            chunks: listings.map(expect).collect(),
            outcome: Outcome {
                shape,
                taken: 0,
                missed: 0,
                forged: 0,
            },
            has_ended: batch.chunks.is_empty(),
            began: now,
            last_news: now,
        }
    }

    /// Returns the chunk that a datagram completes, if its hash is right.
    pub fn add(&mut self, datagram: &mut [u8], now: Duration) -> Option<(ChunkIndex, Blob)> {
        let sealed = Sealed::of_kind(datagram, Kind::Group)?;
        let Message { tag, body } = self.session.open(sealed).ok()?;
        self.last_news = now;
        let (Tag(place), Piece::Fragment(fragment)) = (tag, body) else {
            self.has_ended = true;
            return None;
        };
        let entry = self.chunks.get_mut(usize::try_from(place).ok()?)?;
        // One that has proved false is no longer listed, and takes nothing more from the group.
        let assembly = entry.as_mut().filter(|it| it.expects(&fragment))?;
        let blob = assembly.add(&fragment).ok()??;
        self.outcome.taken += 1;
        Some((entry.take()?.chunk()?, blob))
    }

    pub fn is_over(&self, now: Duration) -> bool {
        self.has_ended || now >= (self.last_news + QUIET).min(self.began + MAX_BATCH_TIME)
    }

    pub fn finish(mut self, leftovers: &mut impl Extend<Assembly>) -> Outcome {
        for assembly in self.chunks.iter_mut().flatten() {
            match assembly.progress() {
                Some((there, all)) if 2 * there >= all => self.outcome.taken += 1,
                Some(_) => {
                    self.outcome.missed += 1;
                    assembly.start_over();
                }
                None => self.outcome.forged += 1,
            }
        }
        leftovers.extend(self.chunks.into_iter().flatten());
        self.outcome
    }
}
