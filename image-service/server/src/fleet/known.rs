//! A replica's copy of a record, how far it can be trusted, and what the store has yet to be told.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use lostwax_store::{Deployment, LogLine, MAX_LOG_LINES, RunId, Sighting};
use lostwax_wire::State;

use super::rounds::ROUND;

/// How long a key is served while the store cannot say whether it is revoked.
const LEASE: Duration = Duration::from_secs(10);

/// How long after its node's last word a deployment is followed, and stays in the bulletin. That
/// must be longer than the silence that a rescue waits for.
const LINGER: Duration = Duration::from_secs(6);

pub struct Known {
    /// As it was read, with the activity that has come since.
    pub record: Deployment,
    /// When that read began.
    pub read: Instant,
    /// When a change was last heard of.
    pub changed: Option<Instant>,
    /// When the copy was last known to be right.
    confirmed: Instant,
    /// When a datagram was last let in.
    attended: Option<Instant>,
    /// When this replica last had a report.
    pub heard: Option<Instant>,
    /// When it last added to the activity, unless that is saved and long ago.
    pub active: Option<Instant>,
    /// The last of the `lines_logged`.
    unsaved_lines: VecDeque<LogLine>,
    lines_logged: usize,
}

impl Known {
    pub fn new(record: Deployment, read: Instant) -> Self {
        Self {
            record,
            read,
            changed: None,
            confirmed: read,
            attended: None,
            heard: None,
            active: None,
            unsaved_lines: VecDeque::new(),
            lines_logged: 0,
        }
    }

    /// Takes the record from a read or write that began at `read`.
    pub fn adopt(&mut self, mut stored: Deployment, read: Instant) {
        self.save_to(&mut stored);
        (self.record, self.read) = (stored, read);
        self.confirmed = self.confirmed.max(read);
    }

    /// Adds the activity to the stored record, and returns the mark for [`Self::saved`].
    pub fn save_to(&self, stored: &mut Deployment) -> usize {
        stored.merge_activity(&self.record.activity);
        for line in &self.unsaved_lines {
            stored.activity.append(line);
        }
        self.lines_logged
    }

    pub fn saved(&mut self, mark: usize) {
        let later = self.lines_logged - mark;
        let saved = self.unsaved_lines.len().saturating_sub(later);
        self.unsaved_lines.drain(..saved);
    }

    pub fn needs_saving(&self, now: Instant) -> bool {
        !self.unsaved_lines.is_empty() || self.has_gone_quiet(now)
    }

    /// The record can take nothing any more.
    pub fn give_up_saving(&mut self) {
        self.unsaved_lines.clear();
    }

    /// Tells whether the line is new.
    pub fn log(&mut self, line: LogLine) -> bool {
        let is_new = self.record.activity.append(&line);
        if is_new {
            if self.unsaved_lines.len() >= MAX_LOG_LINES {
                self.unsaved_lines.pop_front();
            }
            self.unsaved_lines.push_back(line);
            self.lines_logged += 1;
        }
        is_new
    }

    pub fn is_revoked(&self) -> bool {
        self.record.lifecycle.state() == State::Revoked
    }

    pub fn is_outdated(&self) -> bool {
        self.changed.is_some_and(|at| at >= self.read)
    }

    /// The list of changes, as it was at `at`, has been applied.
    pub fn confirm(&mut self, at: Instant) {
        if !self.is_outdated() {
            self.confirmed = self.confirmed.max(at);
        }
    }

    pub fn is_followed(&self, now: Instant) -> bool {
        self.attended.is_some_and(|at| now - at < LINGER)
    }

    /// Whether a node may be answered from this copy. The lease is for bridging an outage, so a
    /// copy that nobody has tried to keep fresh gets none.
    pub fn attend(&mut self, now: Instant) -> bool {
        let limit = if self.is_followed(now) { LEASE } else { ROUND };
        let is_current = now - self.confirmed < limit;
        if is_current {
            self.attended = Some(now);
        }
        is_current
    }

    /// For a copy that has just been read, however long that took.
    pub fn follow(&mut self, now: Instant) {
        self.attended = Some(now);
    }

    pub fn has_gone_quiet(&self, now: Instant) -> bool {
        self.active.is_some_and(|at| now - at >= LINGER)
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        let is_in_use = self.is_followed(now) || self.active.is_some();
        !is_in_use && (self.is_revoked() || self.is_outdated())
    }

    pub fn sighting(&self, run: RunId) -> Option<Sighting> {
        self.active.map(|_| Sighting {
            id: self.record.id,
            traffic: self.record.activity.share(run),
            report: self.record.activity.report,
            account: self.record.activity.account,
            patrol: self.record.activity.patrol,
            silence_ms: self.heard.map(|at| at.elapsed().as_millis() as u64),
        })
    }
}
