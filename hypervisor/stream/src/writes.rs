//! What the guest has written that is not safe yet.
//!
//! A disk that fails a flush may have dropped anything in its cache, and may then call the next
//! flush a success. When that flush was ours, we must fill our chunks again without touching the
//! guest's sectors, and pass the error on to the guest.

use alloc::collections::BTreeMap;
use core::mem;
use core::time::Duration;

use lostwax_hal::Span;
use lostwax_wire::Slot;

use crate::commit::CommitNumber;
use crate::layout::{CHUNK, Layout};
use crate::map::FillMap;

/// Bounds the memory. A write that would go past it waits for a commit.
const MAX_CHUNKS: usize = 1024;

/// We never see a guest's write end. A flush is taken to cover those that began this long before.
const WRITE_TIME: Duration = Duration::from_secs(2);

const SECTOR: u64 = CHUNK / u128::BITS as u64;

/// A set of one chunk's sectors.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Sectors(u128);

impl Sectors {
    /// Those that a span touches, of the chunk at `place`.
    pub fn touched(place: Span, span: Span) -> Self {
        let below = |offset: u64| {
            let sectors = offset.saturating_sub(place.offset).min(place.length) / SECTOR;
            !u128::MAX.unbounded_shl(sectors as u32)
        };
        Self(below(span.end()) & !below(span.offset))
    }

    pub fn without(self, others: Self) -> Self {
        Self(self.0 & !others.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// The first sectors that follow each other, in the chunk at `place`.
    pub fn first_run(self, place: Span) -> Span {
        let first = self.0.trailing_zeros();
        let count = self.0.unbounded_shr(first).trailing_ones();
        Span::new(
            place.offset + u64::from(first) * SECTOR,
            u64::from(count) * SECTOR,
        )
    }
}

#[derive(Clone, Copy, Default)]
enum Unflushed {
    #[default]
    None,
    /// The gate has no clock, so the next poll notes the time.
    JustNow,
    LastAt(Duration),
}

#[derive(Default)]
pub(crate) struct GuestWrites {
    /// The commit that covers every chunk that the guest has changed.
    pub owed: CommitNumber,
    /// What it wrote in chunks that are not durable.
    sectors: BTreeMap<Slot, Sectors>,
    unflushed: Unflushed,
    /// A flush of ours has taken an error that the guest's next one would have had.
    error_swallowed: bool,
}

impl GuestWrites {
    pub fn has_room(&self, slots: impl Iterator<Item = Slot>) -> bool {
        let mut new = slots.filter(|slot| !self.sectors.contains_key(slot));
        new.nth(MAX_CHUNKS - self.sectors.len()).is_none()
    }

    pub fn note_sectors(&mut self, slot: Slot, span: Span, layout: &Layout) {
        let home = layout.home(layout.chunk_of(slot));
        self.sectors.entry(slot).or_default().0 |= Sectors::touched(home, span).0;
    }

    pub fn note_unflushed(&mut self) {
        self.unflushed = Unflushed::JustNow;
    }

    pub fn tick(&mut self, now: Duration) {
        if let Unflushed::JustNow = self.unflushed {
            self.unflushed = Unflushed::LastAt(now);
        }
    }

    /// A flush that began at this time has succeeded, or is the guest's own to watch.
    pub fn flushed(&mut self, began: Duration) {
        if matches!(self.unflushed, Unflushed::LastAt(at) if began >= at + WRITE_TIME) {
            self.unflushed = Unflushed::None;
        }
    }

    pub fn forget_durable(&mut self, map: &FillMap) {
        self.sectors.retain(|&slot, _| !map.is_durable(slot));
    }

    /// Yields the guest's sectors in each chunk that is not durable.
    pub fn flush_failed(&mut self) -> impl Iterator<Item = (Slot, Sectors)> {
        self.error_swallowed |= !matches!(self.unflushed, Unflushed::None);
        self.sectors.iter().map(|(&slot, &sectors)| (slot, sectors))
    }

    pub fn owes_error(&self) -> bool {
        self.error_swallowed
    }

    pub fn take_error(&mut self) -> bool {
        mem::take(&mut self.error_swallowed)
    }
}
