//! What the replicas have seen of a node.
//!
//! Each knows only a part. The parts may be merged in any order and any number of times.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, SystemTime};

use lostwax_wire::{FenceStatus, Progress, Status, Step, TransferId};
use serde::{Deserialize, Serialize};

use crate::document::as_text;
use crate::{Deployment, RunId};

pub const MAX_LOG_LINES: usize = 256;

/// How many runs of a hypervisor are told apart. Only the latest is expected to speak.
const MAX_BOOTS: usize = 4;

/// A hypervisor's report, and when it came.
pub type Report = (Status, SystemTime);

/// A hypervisor's word on its fence, and when it came.
pub type Patrol = (FenceStatus, SystemTime);

/// The latest word on a transfer, and when it came.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Account {
    #[serde(with = "as_text")]
    pub transfer: TransferId,
    pub progress: Progress,
    pub heard: SystemTime,
}

/// Nothing depends on it, so it is saved only now and then.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Activity {
    pub traffic: Traffic,
    pub report: Option<Report>,
    pub log: VecDeque<String>,
    #[serde(default)]
    pub account: Option<Account>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patrol: Option<Patrol>,
    /// How much of `traffic` each run of a replica has counted.
    #[serde(default)]
    shares: BTreeMap<RunId, Traffic>,
    /// The last line of each recent boot.
    #[serde(default)]
    cursors: VecDeque<LineNumber>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub wrong_key_attempts: u64,
    /// The chunks that were asked for whole, uncompressed.
    pub served_bytes: u64,
    /// The UDP payloads that carried fragments.
    pub wire_bytes: u64,
    /// The chunks that the node says it had from a multicast group, uncompressed.
    #[serde(default)]
    pub multicast_bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineNumber {
    pub boot: u64,
    pub line: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LogLine {
    /// The service's own lines have none.
    pub number: Option<LineNumber>,
    pub text: String,
}

fn time<T>(word: Option<(T, SystemTime)>) -> Option<SystemTime> {
    word.map(|(_, at)| at)
}

/// What has just come is the latest, whatever the replicas' clocks say.
fn now_after<T>(last: Option<(T, SystemTime)>) -> SystemTime {
    let next = time(last).and_then(|at| at.checked_add(Duration::from_nanos(1)));
    let now = SystemTime::now();
    next.map_or(now, |next| next.max(now))
}

impl Traffic {
    fn zip(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            wrong_key_attempts: join(self.wrong_key_attempts, other.wrong_key_attempts),
            served_bytes: join(self.served_bytes, other.served_bytes),
            wire_bytes: join(self.wire_bytes, other.wire_bytes),
            multicast_bytes: join(self.multicast_bytes, other.multicast_bytes),
        }
    }
}

impl Activity {
    pub fn share(&self, of: RunId) -> Traffic {
        self.shares.get(&of).copied().unwrap_or_default()
    }

    /// Takes all that a run has counted so far.
    pub fn merge_share(&mut self, of: RunId, counted: Traffic) {
        let known = self.share(of);
        let more = counted.zip(known, u64::saturating_sub);
        if more != Traffic::default() {
            self.traffic = self.traffic.zip(more, u64::saturating_add);
            self.shares.insert(of, known.zip(counted, u64::max));
        }
    }

    /// Keeps the later account. A destination has no figures, so its word only shows that it lives.
    pub fn merge_account(&mut self, account: Option<Account>) {
        let Some(other) = account else { return };
        let ours = self.account.unwrap_or(other);
        let (older, mut newer) = match ours.heard <= other.heard {
            true => (ours, other),
            false => (other, ours),
        };
        if older.transfer == newer.transfer && newer.progress.step == Step::Connecting {
            newer.progress = match older.progress.step {
                Step::Connecting => newer.progress,
                _ => older.progress,
            };
        }
        self.account = Some(newer);
    }

    /// Takes a word that has just come.
    pub fn take_patrol(&mut self, status: FenceStatus) {
        self.patrol = Some((status, now_after(self.patrol)));
    }

    pub fn merge_patrol(&mut self, patrol: Option<Patrol>) {
        if time(patrol) > time(self.patrol) {
            self.patrol = patrol;
        }
    }

    /// Adds a line unless it is a repeat, and tells whether it did. A full log forgets its oldest.
    pub fn append(&mut self, line: &LogLine) -> bool {
        let is_new = match line.number {
            Some(number) => self.advance(number),
            None => !self.log.contains(&line.text),
        };
        if is_new {
            if self.log.len() >= MAX_LOG_LINES {
                self.log.pop_front();
            }
            self.log.push_back(line.text.clone());
        }
        is_new
    }

    fn advance(&mut self, to: LineNumber) -> bool {
        if let Some(last) = self.cursors.iter_mut().find(|it| it.boot == to.boot) {
            let is_new = to.line > last.line;
            last.line = to.line.max(last.line);
            return is_new;
        }
        self.cursors.push_front(to);
        self.cursors.truncate(MAX_BOOTS);
        true
    }
}

impl Deployment {
    /// Takes a report that has just come.
    pub fn take_report(&mut self, status: Status) {
        self.merge_report(Some((status, now_after(self.activity.report))));
    }

    /// Keeps the later report, unless the hypervisor has had its last word.
    pub fn merge_report(&mut self, report: Option<Report>) {
        if !self.lifecycle.left() && time(report) > time(self.activity.report) {
            self.activity.report = report;
        }
    }

    /// Takes the counts and the report of another copy, but not its log.
    pub fn merge_activity(&mut self, other: &Activity) {
        for (&run, &counted) in &other.shares {
            self.activity.merge_share(run, counted);
        }
        self.merge_report(other.report);
        self.activity.merge_account(other.account);
        self.activity.merge_patrol(other.patrol);
    }
}
