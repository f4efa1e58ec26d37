//! Filling the chunks of a boot profile before the guest asks for them.

use alloc::vec::Vec;
use core::ops::Range;

use lostwax_wire::{ChunkIndex, MAX_PROFILE_CHUNKS, Slot};

use crate::layout::Layout;
use crate::map::FillMap;

/// How many unfilled chunks are worked on at a time.
const WINDOW: usize = 32;

/// With fewer chunks than this filled ahead of it (16 MiB), the guest is about to wait.
const SAFE_LEAD: usize = 256;

/// A place in the profile.
type Rank = u16;

const _: () = assert!(MAX_PROFILE_CHUNKS <= Rank::MAX as usize);

/// The default has nothing to do.
#[derive(Default)]
pub(crate) struct Prefetch {
    /// The slots, in the order of their first use.
    order: Vec<u32>,
    /// All ranks, sorted by slot.
    index: Vec<Rank>,
    window: Vec<Rank>,
    /// The first that has not been in the window.
    next: Rank,
    /// The furthest that the guest has touched.
    reached: Rank,
}

impl Prefetch {
    pub fn new(chunks: impl Iterator<Item = ChunkIndex>, layout: &Layout) -> Self {
        let slots = chunks.filter_map(|chunk| u32::try_from(layout.slot_of(chunk)?.0).ok());
        let order: Vec<_> = slots.take(MAX_PROFILE_CHUNKS).collect();
        let mut index: Vec<_> = (0..order.len() as Rank).collect();
        index.sort_unstable_by_key(|&rank| order[usize::from(rank)]);
        Self {
            order,
            index,
            ..Self::default()
        }
    }

    /// Moves the window past what is filled.
    pub fn advance(&mut self, map: &FillMap) {
        let is_unfilled = |rank: Rank| !map.is_filled(slot(&self.order, rank));
        self.window.retain(|&rank| is_unfilled(rank));
        while self.window.len() < WINDOW && usize::from(self.next) < self.order.len() {
            self.window
                .extend(Some(self.next).filter(|&rank| is_unfilled(rank)));
            self.next += 1;
        }
    }

    /// The guest has touched these slots.
    pub fn follow(&mut self, slots: Range<u64>) {
        if self.is_done() {
            return;
        }
        let before = |end| {
            let index = &self.index;
            index.partition_point(|&rank| slot(&self.order, rank).0 < end)
        };
        let touched = &self.index[before(slots.start)..before(slots.end)];
        self.reached = touched.iter().copied().fold(self.reached, Rank::max);
    }

    pub fn is_done(&self) -> bool {
        self.window.is_empty() && usize::from(self.next) == self.order.len()
    }

    pub fn is_guest_near(&self) -> bool {
        let safe = usize::from(self.reached) + SAFE_LEAD;
        self.window.first().is_some_and(|&r| usize::from(r) < safe)
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.window.iter().map(|&rank| slot(&self.order, rank))
    }
}

fn slot(order: &[u32], rank: Rank) -> Slot {
    Slot(order[usize::from(rank)].into())
}
