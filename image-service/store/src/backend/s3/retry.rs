//! Riding out an outage.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use metrics::{Counter, counter, describe_counter};

use super::error::{Failure, S3Fault};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// An address that has never answered is more likely a mistake than an outage.
const PATIENCE_WITH_A_STRANGER: Duration = Duration::from_secs(2);

/// After this long with no request, nothing is known about an outage.
const MEMORY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Health {
    has_answered: bool,
    /// The first and the latest of the failures since the last answer.
    outage: Option<(Instant, Instant)>,
}

/// All threads share one view of an outage: they back off together, and once it has outlasted
/// their patience each call costs one pause and one attempt.
pub(super) struct Retries {
    patience: Duration,
    health: Mutex<Health>,
    requests: Counter,
    failures: Counter,
}

impl Retries {
    pub fn new(patience: Duration) -> Self {
        const REQUESTS: &str = "lostwax_store_s3_requests_total";
        const FAILURES: &str = "lostwax_store_s3_failures_total";
        describe_counter!(REQUESTS, "Requests to the S3 server, retries included");
        describe_counter!(FAILURES, "Those that failed or were refused");
        Self {
            patience,
            health: Mutex::default(),
            requests: counter!(REQUESTS),
            failures: counter!(FAILURES),
        }
    }

    /// Repeats `attempt` while it fails in a way that may pass.
    pub fn run<T>(&self, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
        let start = Instant::now();
        if let Some(outage) = self.outage() {
            pause(outage);
        }
        loop {
            let result = self.once(&mut attempt);
            let patience = match result {
                Err(Failure::Fault(S3Fault::Unreachable(_))) if !self.health().has_answered => {
                    self.patience.min(PATIENCE_WITH_A_STRANGER)
                }
                Err(Failure::Fault(S3Fault::Unreachable(_) | S3Fault::Failing(_))) => self.patience,
                _ => return result,
            };
            let waited = self.outage().unwrap_or_default().max(start.elapsed());
            if waited >= patience {
                return result;
            }
            pause(waited);
        }
    }

    pub fn once<T>(&self, attempt: impl FnOnce() -> Result<T, Failure>) -> Result<T, Failure> {
        let outage = self.outage();
        let result = attempt();
        self.requests.increment(1);
        let (mut health, now) = (self.health(), Instant::now());
        if let Err(Failure::Fault(_)) = result {
            self.failures.increment(1);
            let known = health.outage.filter(|_| outage.is_some());
            health.outage = Some((known.map_or(now, |(first, _)| first), now));
        } else {
            (health.has_answered, health.outage) = (true, None);
        }
        result
    }

    /// How long every request has been failing.
    fn outage(&self) -> Option<Duration> {
        let (first, latest) = self.health().outage?;
        (latest.elapsed() < MEMORY).then(|| first.elapsed())
    }

    fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Waiting about as long again as has been waited is exponential back-off. The jitter keeps threads
/// from returning all at once.
fn pause(waited: Duration) {
    let longest = waited.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    thread::sleep(longest.mul_f32(0.5 + fastrand::f32() / 2.0));
}
