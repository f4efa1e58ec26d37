//! Reading ahead of a background copy.
//!
//! A node keeps eight such fetches in flight, so a store that takes 30 ms for a read would hold it
//! to 17 MB/s. With a quick store, reading ahead is only more work.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use lostwax_store::View;
use lostwax_wire::{ChunkIndex, Object};

use super::Server;
use super::fetch::FetchJob;
use super::read::ReadJob;

const MAX_CHUNKS_AHEAD: u64 = 48;

/// A fetch this close to the furthest one belongs to the same pass over the disk.
const NEAR: u64 = 64;

const SLOW: Duration = Duration::from_millis(2);

/// The moving average of the store's reads, in microseconds.
#[derive(Default)]
pub struct StorePace(AtomicU64);

impl StorePace {
    /// A sample that is lost to a race does no harm.
    pub fn note(&self, read: Duration) {
        let average = (7 * self.0.load(Ordering::Relaxed) + read.as_micros() as u64) / 8;
        self.0.store(average, Ordering::Relaxed);
    }

    fn is_slow(&self) -> bool {
        Duration::from_micros(self.0.load(Ordering::Relaxed)) >= SLOW
    }
}

/// Where one session's background copy stands.
#[derive(Default)]
pub struct ReadAhead {
    furthest: u64,
    /// How many steps the pass has taken. It earns a chunk with each, so scattered reads waste little.
    steps: u64,
    /// The first chunk that has not been read ahead.
    next: u64,
}

impl ReadAhead {
    /// The chunks to read now that this one is asked for.
    fn advance(&mut self, chunk: u64) -> Range<u64> {
        if chunk.abs_diff(self.furthest) > NEAR {
            (self.furthest, self.steps, self.next) = (chunk, 0, chunk);
        } else if chunk > self.furthest {
            (self.furthest, self.steps) = (chunk, MAX_CHUNKS_AHEAD.min(self.steps + 1));
        }
        let after = self.furthest.saturating_add(1);
        let start = self.next.max(after);
        self.next = start.max(after.saturating_add(self.steps));
        start..self.next
    }
}

/// Queues the reads that this fetch foretells.
pub fn follow(server: &Server, job: &FetchJob, view: &View) {
    if let Object::Chunk(ChunkIndex(chunk)) = job.wish.fetch.object
        && !job.wish.fetch.urgent
        && server.store_pace.is_slow()
    {
        let ahead = job.peer.read_ahead.lock().advance(chunk).map(ChunkIndex);
        for chunk in ahead.filter(|&chunk| view.is_only_in_store(chunk)) {
            let member = job.peer.member.clone();
            server.reads.push(ReadJob::Ahead(member, chunk));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_ahead_of(fetches: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let mut state = ReadAhead::default();
        let ahead = fetches.into_iter().flat_map(|chunk| state.advance(chunk));
        ahead.collect()
    }

    #[test]
    fn a_pass_is_led_by_a_bounded_distance_and_each_chunk_is_read_once() {
        let repeated = (1000..2000).flat_map(|chunk| [chunk, chunk, chunk.max(1005) - 5]);
        let expected: Vec<_> = (1002..2000 + MAX_CHUNKS_AHEAD).collect();
        assert_eq!(read_ahead_of(repeated), expected);
    }

    #[test]
    fn scattered_and_absurd_fetches_lead_to_nothing() {
        let fetches = [5000, 200, 9000, u64::MAX - 1, u64::MAX, 700];
        assert!(read_ahead_of(fetches).is_empty());
    }

    #[test]
    fn the_store_counts_as_slow_only_while_its_reads_are() {
        let pace = StorePace::default();
        let slow_after = |micros| {
            (0..50).for_each(|_| pace.note(Duration::from_micros(micros)));
            pace.is_slow()
        };
        assert_eq!([100, 30_000, 100].map(slow_after), [false, true, false]);
    }
}
