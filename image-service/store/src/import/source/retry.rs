//! When to ask a server again.

use std::thread;
use std::time::Duration;

use crate::ImportError;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// How much a download puts up with.
#[derive(Debug, Clone, Copy)]
pub struct Patience {
    /// How long a server may keep silent.
    pub silence: Duration,
    /// How often it is asked again with no new byte in between.
    pub retries: u32,
}

impl Patience {
    pub const DEFAULT: Self = Self {
        silence: Duration::from_secs(60),
        retries: 6,
    };
}

impl Default for Patience {
    fn default() -> Self {
        Self::DEFAULT
    }
}

pub(super) enum Retry {
    Never,
    /// No connection: an outage if the server has answered before, and else a wrong address.
    IfReached,
    /// No sooner than this.
    After(Duration),
}

impl Retry {
    pub const SOON: Self = Self::After(Duration::ZERO);
}

/// An attempt that failed.
pub(super) struct Failure {
    pub error: ImportError,
    pub retry: Retry,
}

impl<E: Into<ImportError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let (error, retry) = (error.into(), Retry::Never);
        Self { error, retry }
    }
}

/// Counts the attempts since the last progress.
pub(super) struct Backoff {
    retries: u32,
    used: u32,
    reached: bool,
}

impl Backoff {
    pub fn new(patience: Patience) -> Self {
        Self {
            retries: patience.retries,
            used: 0,
            reached: false,
        }
    }

    pub fn progress(&mut self) {
        (self.used, self.reached) = (0, true);
    }

    /// Waits until the next attempt is due, or gives up with the failure's error.
    pub fn wait(&mut self, failure: Failure) -> Result<(), ImportError> {
        let Some(pause) = self.pause(&failure.retry) else {
            return Err(failure.error);
        };
        let error = failure.error.to_string();
        let cause = error
            .rsplit_once("; ")
            .map_or(&*error, |(cause, _cure)| cause);
        log::warn!("{cause}; trying again in {pause:?}");
        thread::sleep(pause);
        Ok(())
    }

    fn pause(&mut self, retry: &Retry) -> Option<Duration> {
        let least = match *retry {
            Retry::After(least) => least,
            Retry::IfReached if self.reached => Duration::ZERO,
            Retry::IfReached | Retry::Never => return None,
        };
        let doubled = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(self.used));
        (self.used < self.retries).then(|| {
            (self.used, self.reached) = (self.used + 1, true);
            doubled.max(least).min(LONGEST_PAUSE)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn pauses_double_until_the_retries_are_used_and_progress_renews_them() {
        let mut backoff = Backoff::new(Patience::DEFAULT);
        assert_eq!(backoff.pause(&Retry::IfReached), None);
        for retry in [Retry::SOON, Retry::IfReached] {
            let pauses = iter::from_fn(|| backoff.pause(&retry));
            let pauses: Vec<_> = pauses.map(|pause| pause.as_millis()).collect();
            assert_eq!(pauses, [250, 500, 1000, 2000, 4000, 8000]);
            backoff.progress();
        }
        assert_eq!(backoff.pause(&Retry::Never), None);
    }

    #[test]
    fn a_server_may_lengthen_a_pause_up_to_a_minute() {
        let mut backoff = Backoff::new(Patience::DEFAULT);
        let mut after = |seconds| backoff.pause(&Retry::After(Duration::from_secs(seconds)));
        assert_eq!(after(7), Some(Duration::from_secs(7)));
        assert_eq!(after(u64::MAX), Some(LONGEST_PAUSE));
    }
}
