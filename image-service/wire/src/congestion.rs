//! How long to wait for an answer, and how much to ask for at once.

use core::time::Duration;

const MIN_TIMEOUT: Duration = Duration::from_millis(40);
const MAX_TIMEOUT: Duration = Duration::from_secs(1);
const INITIAL_ROUND_TRIP: Duration = Duration::from_millis(50);
const INITIAL_WINDOW: usize = 4;

/// TCP's retransmission timer (RFC 6298) and congestion window (RFC 5681), counted in fetches.
pub(crate) struct Congestion {
    round_trip: Duration,
    deviation: Duration,
    window: usize,
    limit: usize,
    threshold: usize,
    /// Fetches completed since the window last grew.
    credit: usize,
    last_cut: Option<Duration>,
    /// Doublings of the timeout that outlast a request, until an answer can be timed again (5.5).
    backoff: u32,
}

impl Congestion {
    pub fn new(limit: usize) -> Self {
        Self {
            round_trip: INITIAL_ROUND_TRIP,
            deviation: INITIAL_ROUND_TRIP / 2,
            window: INITIAL_WINDOW.min(limit),
            limit,
            threshold: limit,
            credit: 0,
            last_cut: None,
            backoff: 0,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn window(&self) -> usize {
        self.window
    }

    /// How long to wait after sending a request for the `attempt`th time, counted from 1.
    pub fn timeout(&self, attempt: u32) -> Duration {
        let base = (self.round_trip + 4 * self.deviation).max(MIN_TIMEOUT);
        let doublings = attempt.saturating_sub(1).max(self.backoff);
        (base * (1 << doublings.min(8))).min(MAX_TIMEOUT)
    }

    /// A fetch that was sent only once has completed.
    pub fn delivered(&mut self, round_trip: Duration) {
        let sample = round_trip.min(MAX_TIMEOUT);
        self.deviation = (3 * self.deviation + self.round_trip.abs_diff(sample)) / 4;
        self.round_trip = (7 * self.round_trip + sample) / 8;
        self.backoff = 0;
        self.credit += 1;
        if self.window < self.threshold || self.credit >= self.window {
            self.window = (self.window + 1).min(self.limit);
            self.credit = 0;
        }
    }

    /// A fetch that was sent only once has a part of its answer, so the timeout is long enough. On
    /// a lossy path few fetches arrive whole, and waiting for one would leave it at its ceiling.
    pub fn answered_in_time(&mut self) {
        self.backoff = 0;
    }

    /// A fetch has timed out. Those sent before the last cut were lost to the same congestion.
    pub fn lost(&mut self, sent: Duration, now: Duration) {
        if self.last_cut.is_none_or(|cut| sent >= cut) {
            self.window = self.window.div_ceil(2);
            self.threshold = self.window;
            self.credit = 0;
            self.backoff = self.backoff.saturating_add(1);
            self.last_cut = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: Duration = Duration::from_millis(1);

    #[test]
    fn the_window_grows_to_its_limit_and_halves_once_for_each_burst_of_losses() {
        let mut congestion = Congestion::new(16);
        (0..100).for_each(|_| congestion.delivered(MS));
        assert_eq!(congestion.window(), 16);

        (0..5).for_each(|_| congestion.lost(10 * MS, 50 * MS));
        assert_eq!(congestion.window(), 8);

        (0..8).for_each(|_| congestion.delivered(MS));
        assert_eq!(congestion.window(), 9);
    }

    #[test]
    fn the_timeout_follows_the_path_and_backs_off_to_a_ceiling() {
        let mut congestion = Congestion::new(1);
        (0..100).for_each(|_| congestion.delivered(MS));
        assert_eq!(congestion.timeout(1), MIN_TIMEOUT);
        assert_eq!(congestion.timeout(3), 4 * MIN_TIMEOUT);
        assert_eq!(congestion.timeout(u32::MAX), MAX_TIMEOUT);

        (0..100).for_each(|_| congestion.delivered(300 * MS));
        assert!(congestion.timeout(1) >= 299 * MS);
    }
}
