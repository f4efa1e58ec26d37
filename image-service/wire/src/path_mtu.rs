//! Noticing a path that carries short datagrams and drops long ones, as a wrong MTU makes it do.
//!
//! Nothing tells of such a loss, so a fetch that keeps timing out is tried in datagrams that every
//! path carries. An outage that ends looks just the same once, but not twice in a row.

use core::time::Duration;

use crate::{Blob, Fetch, MIN_DATAGRAM_BYTES};

/// A fetch is tried in short datagrams after this many tries, if no long one has come for a while.
const TRIES: u32 = 3;
const QUIET: Duration = Duration::from_millis(500);

/// How many fetches, one after the other, must be cured by that.
const CURES: u32 = 2;

pub(crate) struct PathMtu {
    datagram_bytes: usize,
    /// When a fragment of the full length last arrived, and the cures since then.
    proven: Duration,
    cures: u32,
    last_cure: Duration,
}

impl PathMtu {
    pub fn new(datagram_bytes: usize) -> Self {
        Self {
            datagram_bytes: datagram_bytes.max(MIN_DATAGRAM_BYTES),
            proven: Duration::ZERO,
            cures: 0,
            last_cure: Duration::ZERO,
        }
    }

    /// For a new fetch.
    pub fn fragment_bytes(&self) -> u16 {
        Fetch::fragment_bytes_for(self.datagram_bytes)
    }

    /// A fetch to try in place of one that has gone unanswered `tries` times.
    pub fn shorten(&self, fetch: Fetch, tries: u32, now: Duration) -> Option<Fetch> {
        let short = Fetch::fragment_bytes_for(MIN_DATAGRAM_BYTES);
        let suspect = tries >= TRIES && now.saturating_sub(self.proven) >= QUIET;
        let too_long = fetch.fragment_bytes > self.fragment_bytes();
        (fetch.fragment_bytes > short && (suspect || too_long)).then_some(Fetch {
            wanted: u64::MAX,
            fragment_bytes: short,
            ..fetch
        })
    }

    /// A fragment has arrived, be it too late for its fetch.
    pub fn saw(&mut self, fragment_bytes: usize, now: Duration) {
        if fragment_bytes == usize::from(self.fragment_bytes()) {
            (self.proven, self.cures) = (now, 0);
        }
    }

    /// A fetch that was first sent at `began` has brought `blob`. Says whether that has settled the
    /// matter, so that all fetches are short from now on.
    pub fn completed(
        &mut self,
        fetch: &Fetch,
        blob: &Blob,
        began: Duration,
        now: Duration,
    ) -> bool {
        let full = self.fragment_bytes();
        let cured = fetch.fragment_bytes < full && blob.bytes.len() >= full.into();
        if !cured || began < self.last_cure {
            return false;
        }
        (self.cures, self.last_cure) = (self.cures + 1, now);
        if self.cures < CURES {
            return false;
        }
        log::warn!(
            "the image service's short datagrams arrive, but those of {} bytes do not: the MTU is \
             too small at the service's host, a switch or a router. Raise it there, or lower the \
             node's `mtu`. Going on more slowly, with {MIN_DATAGRAM_BYTES} bytes",
            self.datagram_bytes
        );
        self.datagram_bytes = MIN_DATAGRAM_BYTES;
        true
    }
}
