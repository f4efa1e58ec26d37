//! A node that makes a list of reads, one after the other, and sends its heartbeat meanwhile.

use std::time::Duration;

use lostwax_wire::{ChunkIndex, Client, Event, Object, Reply, Request, Status};

use crate::{Error, Reference, Task};

/// The hypervisor's own.
const HEARTBEAT: Duration = Duration::from_millis(250);

/// A run of chunks. In JSON it is `[first, count]`.
#[derive(Debug, Clone, Copy, serde::Deserialize)]
pub struct Read {
    pub first: u64,
    pub count: u64,
}

#[derive(Clone, Copy)]
pub enum Manner {
    Background,
    /// A guest waits for each read, and then computes for this long.
    Guest(Duration),
}

pub struct Reader<'a> {
    reference: &'a Reference,
    /// Those that have not ended.
    reads: &'a [Read],
    manner: Manner,
    next_due: Duration,
    /// Of the first read.
    began: Option<Duration>,
    asked: u64,
    arrived: u64,
    report_sent: Option<Duration>,
    report_due: Duration,
    /// When each read began and ended.
    pub read_times: Vec<(Duration, Duration)>,
    pub heartbeat_waits: Vec<Duration>,
    pub chunks: u64,
}

impl<'a> Reader<'a> {
    /// No read may be empty.
    pub fn new(reference: &'a Reference, reads: &'a [Read], manner: Manner) -> Self {
        Self {
            reference,
            reads,
            manner,
            next_due: Duration::ZERO,
            began: None,
            asked: 0,
            arrived: 0,
            report_sent: None,
            report_due: Duration::ZERO,
            read_times: Vec::with_capacity(reads.len()),
            heartbeat_waits: Vec::new(),
            chunks: 0,
        }
    }
}

impl Task for Reader<'_> {
    fn ask(&mut self, client: &mut Client, now: Duration) {
        let Some(read) = self.reads.first().filter(|_| now >= self.next_due) else {
            return;
        };
        self.began.get_or_insert(now);
        while self.asked < read.count && client.can_fetch() {
            let chunk = ChunkIndex(read.first + self.asked);
            client.fetch(
                Object::Chunk(chunk),
                matches!(self.manner, Manner::Guest(_)),
            );
            self.asked += 1;
        }
        if self.report_sent.is_none() && now >= self.report_due {
            client.call(Request::Report(Status::default()));
            (self.report_sent, self.report_due) = (Some(now), now + HEARTBEAT);
        }
    }

    fn hear(&mut self, event: Event, now: Duration) -> Result<(), Error> {
        match event {
            Event::Fetched(Object::Chunk(index), blob) => {
                self.reference.check_chunk(index, &blob)?;
                self.chunks += 1;
                self.arrived += 1;
                if self.arrived == self.reads[0].count {
                    let times = self.began.take().map(|began| (began, now));
                    self.read_times.extend(times);
                    if let Manner::Guest(pause) = self.manner {
                        self.next_due = now + pause;
                    }
                    (self.reads, self.asked, self.arrived) = (&self.reads[1..], 0, 0);
                }
            }
            Event::Reply(_, Reply::Orders(_)) => {
                let wait = self.report_sent.take().map(|sent| now - sent);
                self.heartbeat_waits.extend(wait);
            }
            Event::FetchRefused(_, reason) | Event::Reply(_, Reply::Refused(reason)) => {
                return Err(Error::Refused(reason));
            }
            _ => {}
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.reads.is_empty()
    }
}
