//! When to poll, and how to sleep.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;

/// Work that comes this close together is worth polling for: a sleep and its wake-up cost more.
const POLL: Duration = Duration::from_micros(200);

/// A poller that shares its CPU with a busy stranger waits for whole time slices, and a sleeper is
/// woken ahead of it. So after one such wait, polling stops for this long.
const CROWDED: Duration = Duration::from_millis(100);
const TIME_SLICE: Duration = Duration::from_millis(1);

/// An eventfd: an interrupt, a doorbell or a kick.
#[derive(Debug)]
pub struct Signal {
    fd: OwnedFd,
    heard: AtomicU64,
}

impl Signal {
    pub fn new() -> io::Result<Self> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(eventfd(0, flags)?.into())
    }

    /// It can fail only if it is raised already, or if nobody is left to hear it.
    pub fn raise(&self) {
        let _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
    }

    /// How often it had been raised by the end of the last sleep on it.
    pub fn heard(&self) -> u64 {
        self.heard.load(Ordering::Relaxed)
    }

    fn lower(&self) {
        let mut count = [0; 8];
        if rustix::io::read(&self.fd, &mut count).is_ok() {
            let count = u64::from_ne_bytes(count);
            self.heard.fetch_add(count, Ordering::Relaxed);
        }
    }
}

impl From<OwnedFd> for Signal {
    fn from(fd: OwnedFd) -> Self {
        let heard = AtomicU64::new(0);
        Self { fd, heard }
    }
}

impl From<File> for Signal {
    fn from(file: File) -> Self {
        OwnedFd::from(file).into()
    }
}

impl AsFd for Signal {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// All that would end a sleep.
#[derive(Default)]
pub struct Waits<'a> {
    fds: Vec<PollFd<'a>>,
    /// With their places in `fds`.
    signals: Vec<(usize, &'a Signal)>,
    timeout: Option<Duration>,
}

impl<'a> Waits<'a> {
    /// The sleep lowers it again.
    pub fn signal(&mut self, signal: &'a Signal) {
        self.signals.push((self.fds.len(), signal));
        self.readable(signal);
    }

    pub fn readable(&mut self, fd: &'a impl AsFd) {
        self.fds.push(PollFd::new(fd, PollFlags::IN));
    }

    pub fn writable(&mut self, fd: &'a impl AsFd) {
        self.fds.push(PollFd::new(fd, PollFlags::OUT));
    }

    pub fn at_most(&mut self, time: Duration) {
        self.timeout = Some(self.timeout.map_or(time, |before| before.min(time)));
    }

    /// For work that was found while getting ready to sleep.
    pub fn not_if(&mut self, has_work: bool) {
        if has_work {
            self.at_most(Duration::ZERO);
        }
    }

    /// Says whether anything but the time ended it.
    pub fn sleep(mut self) -> io::Result<bool> {
        let timeout = self.timeout.and_then(|it| Timespec::try_from(it).ok());
        let ready = match poll(&mut self.fds, timeout.as_ref()) {
            Err(Errno::INTR) => return Ok(true),
            other => other?,
        };
        for (at, signal) in self.signals {
            if self.fds[at].revents().contains(PollFlags::IN) {
                signal.lower();
            }
        }
        Ok(ready > 0)
    }
}

/// Waits for one file or socket, and says whether it is ready.
pub fn is_readable(fd: &impl AsFd, within: Duration) -> io::Result<bool> {
    let deadline = Instant::now() + within;
    loop {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
        match poll(&mut [PollFd::new(fd, PollFlags::IN)], left.ok().as_ref()) {
            Err(Errno::INTR) => {}
            ready => return Ok(ready? > 0),
        }
    }
}

/// Polls only while sleeps have been short, so a guest with little to do costs no idle spinning.
pub struct Rhythm {
    worked: Instant,
    patience: Duration,
    crowded_until: Instant,
}

impl Default for Rhythm {
    fn default() -> Self {
        Self {
            worked: Instant::now(),
            patience: Duration::ZERO,
            crowded_until: Instant::now(),
        }
    }
}

impl Rhythm {
    /// How long [`poll`](Self::poll) may keep its caller from all else.
    const SLICE: Duration = Duration::from_millis(1);

    /// Repeats `step`, which says whether it did anything. Returns whether it is time to sleep.
    pub fn poll(&mut self, mut step: impl FnMut(Instant) -> io::Result<bool>) -> io::Result<bool> {
        let start = Instant::now();
        let mut now = start;
        while now < start + Self::SLICE {
            let has_worked = step(now)?;
            now = Instant::now();
            if has_worked {
                self.worked = now;
            } else if now >= self.worked + self.patience {
                return Ok(true);
            } else {
                // The peer that we wait for may need this very CPU.
                thread::yield_now();
                if now.elapsed() >= TIME_SLICE {
                    (self.patience, self.crowded_until) = (Duration::ZERO, now + CROWDED);
                }
            }
        }
        Ok(false)
    }

    pub fn sleep(&mut self, waits: Waits<'_>) -> io::Result<()> {
        waits.sleep()?;
        let now = Instant::now();
        self.patience = match now < self.worked + POLL && now >= self.crowded_until {
            true => POLL,
            false => Duration::ZERO,
        };
        Ok(())
    }
}
