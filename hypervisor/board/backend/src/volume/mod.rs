//! A guest's volume: jobs of any size, over storage that takes them a step at a time.

pub mod nbd;
mod uring;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use io_uring::IoUring;
use lostwax_cell::wait::Waits;
use lostwax_hal::Span;
use lostwax_virtq::{Area, Buffers, Memory, Segment};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub(crate) use uring::ring;

/// How many of the guest's requests can be under way.
pub(crate) const MAX_JOBS: usize = 256;
/// The tag of the fill's own job.
pub(crate) const OWN: Tag = MAX_JOBS;

const STEP_BYTES: u64 = 1 << 20;
const RETRY_WHEN_FULL: Duration = Duration::from_millis(250);

pub(crate) type Tag = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// Or a block device.
    File,
    /// A connection that is past its handshake, with the server's transmission flags.
    Nbd { flags: u16 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Op {
    Read,
    Write,
    Flush,
    Discard,
    Zero { may_unmap: bool },
}

pub(crate) struct Job {
    pub op: Op,
    pub span: Span,
    pub memory: Memory,
    /// The data begins `skip` bytes into these.
    pub data: Buffers,
    pub skip: u64,
    /// It is not finished until it is durable.
    pub must_flush: bool,
    done: u64,
    /// What the storage is doing for it.
    step: Op,
}

impl Job {
    /// Zeros that must take up room cost the storage what data does.
    pub fn moved_bytes(&self) -> u64 {
        match self.op {
            Op::Read | Op::Write | Op::Zero { may_unmap: false } => self.span.length,
            _ => 0,
        }
    }
}

/// One step of a job.
struct Command<'a> {
    tag: Tag,
    op: Op,
    span: Span,
    memory: &'a Memory,
    data: &'a Buffers,
    range: Range<u64>,
}

/// How many bytes a step has covered.
type Ending = (Tag, Result<u64, Errno>);

trait Storage {
    /// A tag has one command at a time. The storage keeps its memory mapped until it has ended.
    fn push(&mut self, command: Command<'_>) -> Result<(), Errno>;

    /// Starts what was pushed, and adds what has ended. An error is the loss of the storage.
    fn drive(&mut self, ended: &mut Vec<Ending>) -> io::Result<()>;

    fn watch<'a>(&'a self, waits: &mut Waits<'a>);

    /// Whether each of the guest's writes needs a flush of its own.
    fn must_flush(&self) -> bool {
        false
    }
}

pub(crate) struct Volume {
    storage: Box<dyn Storage>,
    must_flush: bool,
    jobs: Vec<Job>,
    ended: Vec<Ending>,
    finished: VecDeque<(Tag, Result<(), Errno>)>,
    own_outcome: Option<Result<(), Errno>>,
    /// For storage that cannot write zeros by itself.
    zeros: (Memory, Buffers),
    /// How many the guest has had written in that way, and has yet to pay for.
    pub zeros_written: u64,
    /// The jobs that found no room, and when they will next try.
    crowded_out: Vec<Tag>,
    retry_at: Instant,
    /// One flush runs at a time, and the first to fail fails all later ones: Linux reports lost
    /// writes only once, and the guest and the fill must both hear of them.
    is_flushing: bool,
    next_flushes: VecDeque<Tag>,
    pub lost_writes: Option<Errno>,
    loss: Option<io::Error>,
}

impl Volume {
    pub fn new(kind: Kind, fd: OwnedFd, ring: IoUring) -> io::Result<Self> {
        Self::on(match kind {
            Kind::File => Box::new(uring::Uring::new(ring, fd)),
            Kind::Nbd { flags } => Box::new(nbd::Client::new(fd.into(), flags)?),
        })
    }

    fn on(storage: Box<dyn Storage>) -> io::Result<Self> {
        let job = |_| Job {
            op: Op::Flush,
            span: Span::new(0, 0),
            memory: Memory::default(),
            data: Buffers::default(),
            skip: 0,
            must_flush: false,
            done: 0,
            step: Op::Flush,
        };
        let (address, length, mut zeros) = (0, STEP_BYTES as u32, Buffers::default());
        zeros.push(Segment { address, length });
        Ok(Self {
            must_flush: storage.must_flush(),
            storage,
            jobs: (0..=OWN).map(job).collect(),
            ended: Vec::new(),
            finished: VecDeque::new(),
            own_outcome: None,
            zeros: (Memory::of(Area::anonymous(length as usize)?), zeros),
            zeros_written: 0,
            crowded_out: Vec::new(),
            retry_at: Instant::now(),
            is_flushing: false,
            next_flushes: VecDeque::new(),
            lost_writes: None,
            loss: None,
        })
    }

    #[inline]
    pub fn job(&mut self, tag: Tag) -> &mut Job {
        &mut self.jobs[tag]
    }

    #[inline]
    pub fn begin(&mut self, tag: Tag) {
        let job = &mut self.jobs[tag];
        (job.done, job.step) = (0, job.op);
        job.must_flush |= self.must_flush && tag != OWN;
        self.issue(tag);
    }

    /// Drops a job if the storage has none of it, and says whether it did.
    pub fn recall(&mut self, tag: Tag) -> bool {
        self.crowded_out.extract_if(.., |it| *it == tag).count() > 0
    }

    pub fn is_full(&self) -> bool {
        !self.crowded_out.is_empty()
    }

    /// Says whether anything has happened.
    pub fn drive(&mut self) -> io::Result<bool> {
        if self.is_full() && Instant::now() >= self.retry_at {
            for tag in std::mem::take(&mut self.crowded_out) {
                self.issue(tag);
            }
        }
        self.storage.drive(&mut self.ended)?;
        let has_ended = !self.ended.is_empty();
        let mut at = 0;
        // A step that is refused on the spot joins the list.
        while let Some(&(tag, outcome)) = self.ended.get(at) {
            self.advance(tag, outcome);
            at += 1;
        }
        self.ended.clear();
        Ok(has_ended)
    }

    #[inline]
    pub fn next_finished(&mut self) -> Option<(Tag, Result<(), Errno>)> {
        self.finished.pop_front()
    }

    pub fn own_outcome(&mut self) -> Option<Result<(), Errno>> {
        self.own_outcome.take()
    }

    /// If the storage is lost meanwhile, [`check`](Self::check) says how.
    pub fn await_own(&mut self) -> Result<(), Errno> {
        while self.loss.is_none() {
            let driven = self.drive();
            if let Some(outcome) = self.own_outcome() {
                return outcome;
            }
            self.loss = driven
                .and_then(|moved| if moved { Ok(()) } else { self.wait() })
                .err();
        }
        Err(Errno::IO)
    }

    pub fn check(&mut self) -> io::Result<()> {
        self.loss.take().map_or(Ok(()), Err)
    }

    pub fn watch<'a>(&'a self, waits: &mut Waits<'a>) {
        self.storage.watch(waits);
        if self.is_full() {
            waits.at_most(self.retry_at.saturating_duration_since(Instant::now()));
        }
    }

    /// Until a [`drive`](Self::drive) can do more.
    pub fn wait(&self) -> io::Result<()> {
        let mut waits = Waits::default();
        self.watch(&mut waits);
        waits.sleep().map(drop)
    }

    #[inline]
    fn issue(&mut self, tag: Tag) {
        let job = &self.jobs[tag];
        if job.step == Op::Flush && std::mem::replace(&mut self.is_flushing, true) {
            return self.next_flushes.push_back(tag);
        }
        let mut span = Span::new(job.span.offset + job.done, job.span.length - job.done);
        if let Op::Read | Op::Write = job.step {
            span.length = span.length.min(STEP_BYTES);
        }
        let (memory, data, start) = match job.step == job.op {
            true => (&job.memory, &job.data, job.skip + job.done),
            false => (&self.zeros.0, &self.zeros.1, 0),
        };
        let command = Command {
            tag,
            op: job.step,
            span,
            memory,
            data,
            range: start..start + span.length,
        };
        if let Err(errno) = self.storage.push(command) {
            self.ended.push((tag, Err(errno)));
        }
    }

    #[inline]
    fn advance(&mut self, tag: Tag, outcome: Result<u64, Errno>) {
        let job = &mut self.jobs[tag];
        match (job.step, outcome) {
            (Op::Flush, _) => return self.end_flush(tag, outcome.err()),
            // A device with larger sectors than the guest's finds some ranges invalid.
            (Op::Discard, Err(Errno::OPNOTSUPP | Errno::INVAL)) => job.done = job.span.length,
            (Op::Zero { .. }, Err(Errno::OPNOTSUPP | Errno::INVAL)) => {
                job.step = Op::Write;
                self.zeros_written += u64::from(tag != OWN) * (job.span.length - job.moved_bytes());
            }
            // An error would have the guest's file system give up. A slow disk does not.
            (_, Err(Errno::NOSPC | Errno::DQUOT)) => {
                self.retry_at = Instant::now() + RETRY_WHEN_FULL;
                return self.crowded_out.push(tag);
            }
            (_, Err(Errno::INTR | Errno::AGAIN)) => {}
            (_, Err(errno)) => return self.finish(tag, Err(errno)),
            // The file has been cut short.
            (_, Ok(0)) => return self.finish(tag, Err(Errno::IO)),
            (_, Ok(bytes)) => job.done += bytes,
        }
        if job.done >= job.span.length {
            if !job.must_flush || job.op == Op::Read {
                return self.finish(tag, Ok(()));
            }
            job.step = Op::Flush;
        }
        self.issue(tag);
    }

    fn end_flush(&mut self, tag: Tag, error: Option<Errno>) {
        if let (None, Some(errno)) = (self.lost_writes, error) {
            log::error!("a flush of the volume has failed, so writes are lost: {errno}");
            self.lost_writes = error;
        }
        self.finish(tag, self.lost_writes.map_or(Ok(()), Err));
        self.is_flushing = false;
        if let Some(next) = self.next_flushes.pop_front() {
            self.issue(next);
        }
    }

    #[inline]
    fn finish(&mut self, tag: Tag, outcome: Result<(), Errno>) {
        match tag {
            OWN => self.own_outcome = Some(outcome),
            _ => self.finished.push_back((tag, outcome)),
        }
    }
}

#[cfg(test)]
mod tests;
