//! How many rejections may be sent. Anyone can ask for one, in the name of any address.
//!
//! A datagram for a neighbour that does not exist keeps its room in the send buffer until the
//! kernel gives up looking for it, and fragments wait while half of that buffer is in use.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Linux asks for a neighbour three times, a second apart.
const HELD: Duration = Duration::from_secs(3);
const BURST: Duration = Duration::from_secs(1);

/// About what the kernel charges for a short datagram.
const CHARGE_BYTES: usize = 1024;

/// Rejections hold at most one part in so many of the buffer.
const PARTS: usize = 4;

pub struct Ration {
    interval: Duration,
    /// When the next would be due, if none came early.
    due: Mutex<Instant>,
}

impl Ration {
    pub fn new(buffer_bytes: usize) -> Self {
        let at_once = u32::try_from(buffer_bytes / PARTS / CHARGE_BYTES).unwrap_or(u32::MAX);
        Self {
            interval: (HELD + BURST) / at_once.max(1),
            due: Mutex::new(Instant::now()),
        }
    }

    /// Says whether there was one to take.
    pub fn take(&self, now: Instant) -> bool {
        let mut due = self.due.lock();
        let is_allowed = *due < now + BURST;
        if is_allowed {
            *due = now.max(*due) + self.interval;
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_holds_a_quarter_of_the_buffer_however_long_it_was_quiet() {
        let ration = Ration::new(2 << 20);
        let start = Instant::now() + Duration::from_secs(3600);
        let times = (0..3000).map(|ms| start + Duration::from_millis(ms));
        assert_eq!(times.filter(|&now| ration.take(now)).count(), 512);
        assert!(ration.take(start + HELD + Duration::from_millis(10)));
    }
}
