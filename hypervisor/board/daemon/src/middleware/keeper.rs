//! Keeps one process running. It waits only moments for it, so one that hangs holds up nothing else.

use std::io::ErrorKind;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use lostwax_backend::protocol::Handles;

use crate::confined::{Answer, Confined};
use crate::{Context, Result};

/// An answer that takes longer is read on the next round.
const MOMENT: Duration = Duration::from_millis(5);
/// One that has lived this long is replaced at once.
const MATURITY: Duration = Duration::from_secs(2);
/// For each further one that dies younger, the pause doubles.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Keeper<S> {
    /// As in "the channel".
    title: String,
    /// In a runtime folder.
    place: PathBuf,
    pub running: Option<Confined<S>>,
    began: Instant,
    /// One that has been started, and has yet to say that it is confined.
    successor: Option<Confined<S>>,
    /// Failures in a row.
    setbacks: u32,
    next_start: Instant,
    trouble: Option<String>,
}

impl<S: Answer> Keeper<S> {
    /// Takes over the one that runs, if any.
    pub fn adopt(title: String, place: PathBuf) -> Result<Self> {
        Ok(Self {
            running: Confined::find(&place)?,
            title,
            place,
            began: Instant::now(),
            successor: None,
            setbacks: 0,
            next_start: Instant::now(),
            trouble: None,
        })
    }

    /// Also for a while after a restart, if that was not the first.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// One that cannot be reached is ended, which the next [`check`](Self::check) finds.
    pub fn post(&mut self, order: &S::Order, handles: &Handles) {
        if let Some(it) = &mut self.running {
            let _found_later = it.post(order, handles);
        }
    }

    /// Renews the status, and says whether it has.
    pub fn check(&mut self) -> bool {
        if self.running.take_if(|it| !it.is_running()).is_some() {
            self.fail(format!("{} has ended, and the log says why", self.title));
        }
        if self.running.as_ref().is_some_and(Confined::has_answered) {
            self.post(&S::REPORT, &Handles::default());
        }
        let Some(it) = &mut self.running else {
            return false;
        };
        let heard = it.hear(MOMENT);
        let is_fresh = it.has_answered();
        if heard.is_err_and(|error| error.kind() == ErrorKind::TimedOut) {
            self.note(format!("{} does not answer, and is killed", self.title));
        } else if is_fresh && self.began.elapsed() >= MATURITY {
            (self.setbacks, self.trouble) = (0, None);
        }
        is_fresh
    }

    /// If none runs: starts one when that is due, and returns it once it stands by.
    pub fn successor(
        &mut self,
        launch: impl FnOnce() -> Result<Confined<S>>,
    ) -> Option<Confined<S>> {
        if self.running.is_none() && self.successor.is_none() && Instant::now() >= self.next_start {
            match launch() {
                Ok(it) => self.successor = Some(it),
                Err(error) => self.fail(error.to_string()),
            }
        }
        if let Err(cause) = self.successor.as_mut()?.hear(Duration::ZERO) {
            let trouble = format!("cannot start {}: {cause}", self.title);
            match self.successor.take_if(|it| !it.is_running()) {
                Some(_) => self.fail(trouble),
                None => self.note(trouble),
            }
        }
        self.successor.take_if(|it| it.has_answered())
    }

    /// Waits until one that has just been launched stands by.
    pub fn await_ready(&self, mut successor: Confined<S>) -> Result<Confined<S>> {
        let answer = successor.hear_out();
        answer.to(format_args!("start {}", self.title))?;
        Ok(successor)
    }

    /// Ends the one that runs. `serve` gives the successor its orders, with the `Control` for them.
    pub fn install(
        &mut self,
        mut successor: Confined<S>,
        serve: impl FnOnce(&mut Confined<S>, Handles) -> Result<()>,
    ) -> Result<()> {
        let served = self.end().and_then(|()| {
            let control = successor.record(&self.place)?;
            serve(&mut successor, control)
        });
        if let Err(error) = &served {
            let _first_error_counts = successor.end();
            self.fail(error.to_string());
            return served;
        }
        (self.running, self.began) = (Some(successor), Instant::now());
        self.trouble.take_if(|_| self.setbacks <= 1);
        Ok(())
    }

    fn fail(&mut self, trouble: String) {
        let pause = match self.setbacks.checked_sub(1) {
            Some(doublings) => FIRST_PAUSE.saturating_mul(2u32.saturating_pow(doublings)),
            None => Duration::ZERO,
        };
        self.next_start = Instant::now() + pause.min(LONGEST_PAUSE);
        self.setbacks = self.setbacks.saturating_add(1);
        self.note(trouble);
    }

    fn note(&mut self, trouble: String) {
        if self.trouble() != Some(trouble.as_str()) {
            tracing::warn!("{trouble}");
        }
        self.trouble = Some(trouble);
    }

    fn end(&mut self) -> Result<()> {
        let mut both = self.running.iter().chain(&self.successor);
        both.try_for_each(Confined::end)?;
        (self.running, self.successor) = (None, None);
        Ok(())
    }

    /// Ends it, and forgets its failures.
    pub fn dismiss(&mut self) -> Result<()> {
        self.end()?;
        (self.setbacks, self.trouble, self.next_start) = (0, None, Instant::now());
        Ok(())
    }

    /// Readable when there is something to do.
    pub fn watch(&self) -> Option<OwnedFd> {
        match &self.successor {
            Some(it) => it.mailbox().try_clone_to_owned().ok(),
            None => self.running.as_ref()?.deathwatch(),
        }
    }
}
