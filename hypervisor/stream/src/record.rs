//! Recording a boot profile: the order in which the guest first touches its chunks.

use alloc::vec::Vec;
use core::mem;
use core::ops::Range;
use core::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_wire::{MAX_PROFILE_CHUNKS, MAX_TRACE_CHUNKS, Reply, Request, Slot, Stage, Tag};

use crate::Service;
use crate::bitmap::Bitmap;
use crate::layout::Layout;

/// The boot is over once the OS has touched no new chunk for this long.
const CALM: Duration = Duration::from_secs(15);

/// Or after this long, for a guest that goes straight from its boot to its work.
const MAX_TIME: Duration = Duration::from_secs(300);

pub(crate) struct Recorder {
    seen: Bitmap,
    sent: usize,
    unsent: Vec<u32>,
    touched: bool,
    began: Option<Duration>,
    /// When the OS last touched a new chunk. It may take long to reach its first.
    last_touch: Option<Duration>,
    ended: bool,
    /// A batch that has no answer yet, and whether it is the last.
    in_flight: Option<(Tag, bool)>,
}

impl Recorder {
    pub fn new(layout: &Layout) -> Self {
        Self {
            seen: Bitmap::new(layout.slots()),
            sent: 0,
            unsent: Vec::new(),
            touched: false,
            began: None,
            last_touch: None,
            ended: false,
            in_flight: None,
        }
    }

    pub fn touch(&mut self, slots: Range<u64>, layout: &Layout) {
        for slot in slots.map(Slot) {
            if !self.ended
                && !self.seen.get(slot)
                && let Ok(chunk) = u32::try_from(layout.chunk_of(slot).0)
            {
                self.seen.set(slot);
                self.unsent.push(chunk);
                self.touched = true;
                self.ended = self.sent + self.unsent.len() == MAX_PROFILE_CHUNKS;
            }
        }
    }

    /// A guest that is `waiting` for a chunk is not calm, however long that takes.
    pub fn watch(&mut self, now: Duration, stage: Stage, waiting: bool) {
        if (mem::take(&mut self.touched) || waiting) && stage == Stage::Os {
            self.last_touch = Some(now);
        }
        self.ended |= now >= *self.began.get_or_insert(now) + MAX_TIME
            || self.last_touch.is_some_and(|at| now >= at + CALM);
    }

    pub fn end(&mut self) {
        self.ended = true;
    }

    /// Sends a batch at a time, and says whether there is nothing more to do.
    pub fn send(&mut self, service: &mut Service<impl Datagrams>) -> bool {
        if let Some((tag, last)) = self.in_flight {
            match service.take_reply(tag) {
                None => return false,
                Some(Reply::Done) if !last => self.in_flight = None,
                Some(_) => return true,
            }
        }
        if self.ended && self.sent + self.unsent.len() == 0 {
            return true;
        }
        if self.ended || self.unsent.len() >= MAX_TRACE_CHUNKS {
            let count = self.unsent.len().min(MAX_TRACE_CHUNKS);
            let chunks = self.unsent.drain(..count).collect();
            let (start, last) = (self.sent as u32, self.ended && self.unsent.is_empty());
            let tag = service.call(Request::Trace {
                start,
                chunks,
                last,
            });
            self.in_flight = Some((tag, last));
            self.sent += count;
        }
        false
    }
}
