//! Many small requests at once.

use std::panic::resume_unwind;
use std::sync::{Mutex, PoisonError};
use std::thread;

use crate::Store;

/// At 64 KiB and 10 ms a request, this many move 400 MB/s.
const S3_REQUESTS: usize = 64;

/// How many chunks are begun between two reports of progress.
pub(crate) const WINDOW: usize = 1024;

/// For work that the processor and a local disk share.
pub(crate) fn local_threads() -> usize {
    thread::available_parallelism().map_or(2, |it| it.get().clamp(2, 16))
}

impl Store {
    /// Does `work` for every item, on as many threads as suit the store, and returns the results in
    /// order. After a failure no more items are begun.
    pub fn each<T: Sync, R: Send, E: Send>(
        &self,
        items: &[T],
        work: impl Fn(&T) -> Result<R, E> + Sync,
    ) -> Result<Vec<R>, E> {
        let threads = match self.backend.folder() {
            Some(_) => local_threads(),
            None => S3_REQUESTS,
        };
        let queue = Mutex::new(items.iter().enumerate());
        let queue = || queue.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || queue().next();
        let drain = || {
            let mut done = Vec::new();
            while let Some((at, item)) = next() {
                let result = work(item).inspect_err(|_| queue().by_ref().for_each(drop));
                done.push((at, result));
            }
            done
        };
        let mut done = thread::scope(|scope| {
            // Where threads are scarce, fewer do the work.
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, drain).ok();
            let others: Vec<_> = (1..threads.min(items.len())).map_while(spawn).collect();
            let mut done = drain();
            for other in others {
                done.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
            }
            done
        });
        done.sort_unstable_by_key(|&(at, _)| at);
        done.into_iter().map(|(_, result)| result).collect()
    }
}
