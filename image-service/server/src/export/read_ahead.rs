//! Fetching chunks into the store's cache before they are asked for.
//!
//! That hides the latency of S3 or of a cold disk, and only costs when chunks are at hand. So each
//! slow read earns the right to a few more in the background, and nothing else does.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use lostwax_wire::ChunkIndex;
use parking_lot::Mutex;

use super::disk::{CHUNK, by_chunk};

const THREADS: usize = 16;
/// Past this many, chunks are left to whoever needs them.
const QUEUE_CHUNKS: usize = 64;

/// Several times what it takes to read a chunk from the page cache and check it.
const SLOW: Duration = Duration::from_micros(250);
const CREDIT_PER_SLOW_READ: usize = 4;
const MAX_CREDIT: usize = 64;

/// How far ahead of a reader to be.
const WINDOW_CHUNKS: usize = 16;
const REMEMBERED_CHUNKS: usize = 256;

type Job = Box<dyn FnOnce() + Send>;

/// The threads, which all exports share.
#[derive(Clone)]
pub struct Pool(SyncSender<Job>);

impl Pool {
    pub fn start() -> io::Result<Self> {
        let (sender, jobs) = mpsc::sync_channel::<Job>(QUEUE_CHUNKS);
        let jobs = Arc::new(Mutex::new(jobs));
        for _ in 0..THREADS {
            let jobs = jobs.clone();
            let next = move || jobs.lock().recv().ok();
            crate::threads::spawn("read-ahead", || {
                std::iter::from_fn(next).for_each(|job| job())
            })?;
        }
        Ok(Self(sender))
    }

    /// Tells whether there was room.
    pub fn offer(&self, job: impl FnOnce() + Send + 'static) -> bool {
        self.0.try_send(Box::new(job)).is_ok()
    }
}

/// Decides which chunks of one image to fetch early.
#[derive(Default)]
pub struct ReadAhead(Mutex<Account>);

#[derive(Default)]
struct Account {
    credit: usize,
    started: VecDeque<ChunkIndex>,
}

impl ReadAhead {
    /// Every read of a chunk goes through here, early or not.
    pub fn time<T, E>(&self, read: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        let began = Instant::now();
        let chunk = read()?;
        if began.elapsed() >= SLOW {
            let mut account = self.0.lock();
            account.credit = MAX_CREDIT.min(account.credit + CREDIT_PER_SLOW_READ);
        }
        Ok(chunk)
    }

    /// Calls `start` for the first chunks of `range`. It tells whether it started a fetch.
    pub fn expect(&self, range: Range<u64>, mut start: impl FnMut(ChunkIndex) -> bool) {
        let mut account = self.0.lock();
        for part in by_chunk(range).take(WINDOW_CHUNKS) {
            let at = ChunkIndex::containing(part.start);
            if account.credit > 0 && !account.started.contains(&at) && start(at) {
                account.credit -= 1;
                account.started.truncate(REMEMBERED_CHUNKS - 1);
                account.started.push_front(at);
            }
        }
    }
}

/// Notices a reader that goes through a disk in order.
#[derive(Default)]
pub struct Pattern {
    next: u64,
}

impl Pattern {
    /// What is likely to be read after `range`.
    pub fn after(&mut self, range: Range<u64>) -> Range<u64> {
        let in_order = std::mem::replace(&mut self.next, range.end) == range.start;
        let chunks = if in_order { WINDOW_CHUNKS as u64 } else { 0 };
        range.end..range.end + chunks * CHUNK
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(ahead: &ReadAhead) -> Vec<u64> {
        let mut started = Vec::new();
        ahead.expect(CHUNK + 1..100 * CHUNK, |at| {
            started.push(at.0);
            true
        });
        started
    }

    fn read_slowly(ahead: &ReadAhead, outcome: Result<(), ()>) {
        let read = || {
            std::thread::sleep(SLOW);
            outcome
        };
        assert_eq!(ahead.time(read), outcome);
    }

    #[test]
    fn slow_reads_open_a_window_and_no_chunk_is_fetched_twice() {
        let ahead = ReadAhead::default();
        read_slowly(&ahead, Err(()));
        assert!(started(&ahead).is_empty());
        read_slowly(&ahead, Ok(()));
        assert_eq!(started(&ahead), [1, 2, 3, 4]);
        (0..10).for_each(|_| read_slowly(&ahead, Ok(())));
        assert_eq!(started(&ahead), Vec::from_iter(5..=16));
    }

    #[test]
    fn only_a_reader_in_order_is_run_ahead_of() {
        let mut pattern = Pattern::default();
        assert!(pattern.after(500..600).is_empty());
        assert_eq!(pattern.after(600..700), 700..700 + 16 * CHUNK);
        assert!(pattern.after(100..200).is_empty());
    }
}
