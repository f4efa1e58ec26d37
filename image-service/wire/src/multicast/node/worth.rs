//! Whether a group is worth staying in, and how long to keep away from one that was not.
//!
//! One account covers every way in which a group can fail a node: a network that drops multicast, a
//! forger, a flood, and batches of nothing that it lacks.

use core::time::Duration;

use super::reception::Outcome;
use crate::multicast::MAX_BATCH_CHUNKS;

/// What taking part in a batch costs, and what one brings of which all is of use. So a quarter of
/// each batch must be. One of which all is lost costs that much more.
const BATCH_COST: i32 = 8;
const BATCH_VALUE: i32 = 4 * BATCH_COST;

/// Four batches that are lost, or sixteen that are of no use.
const FIRST_BALANCE: i32 = 16 * BATCH_COST;
const MAX_BALANCE: i32 = 2 * FIRST_BALANCE;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const MAX_DOUBLINGS: u32 = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Unheard,
    Forged,
    Flooded,
}

pub(super) struct Worth {
    balance: i32,
    chunk_value: i32,
    failures: u32,
    /// What has cost the most lately, and what the log was last told.
    trouble: Option<Trouble>,
    logged: Option<Trouble>,
    has_worked: bool,
}

impl Default for Worth {
    fn default() -> Self {
        Self {
            balance: FIRST_BALANCE,
            chunk_value: BATCH_VALUE / i32::from(MAX_BATCH_CHUNKS as u8),
            failures: 0,
            trouble: None,
            logged: None,
            has_worked: false,
        }
    }
}

impl Worth {
    pub fn note_batch(&mut self, outcome: Outcome) {
        let [taken, missed, forged] =
            [outcome.taken, outcome.missed, outcome.forged].map(i32::from);
        self.chunk_value = BATCH_VALUE / i32::from(outcome.shape.chunks);
        self.balance += (taken - missed - forged) * self.chunk_value - BATCH_COST;
        self.trouble = match () {
            () if forged > 0 => Some(Trouble::Forged),
            () if missed > taken => Some(Trouble::Unheard),
            () => None,
        };
        if self.balance >= MAX_BALANCE {
            (self.balance, self.failures) = (MAX_BALANCE, 0);
            if !self.has_worked {
                log::info!("sharing the copy with other nodes, by multicast");
            }
            self.has_worked = true;
        }
    }

    /// Chunks that were counted as taken have proved false once repaired.
    pub fn note_forgeries(&mut self, chunks: u8) {
        if chunks > 0 {
            self.balance -= 2 * i32::from(chunks) * self.chunk_value;
            self.trouble = Some(Trouble::Forged);
        }
    }

    pub fn note_flood(&mut self) {
        (self.balance, self.trouble) = (0, Some(Trouble::Flooded));
    }

    /// How long to keep away, if the node is to leave now.
    pub fn verdict(&mut self) -> Option<Duration> {
        if self.balance > 0 {
            return None;
        }
        if let Some(trouble) = self.trouble.filter(|&it| Some(it) != self.logged) {
            self.logged = Some(trouble);
            let what = match trouble {
                Trouble::Unheard => {
                    "does not arrive: check IGMP snooping on the switches, and the service's \
                     --multicast-ttl"
                }
                Trouble::Forged => "has false chunks: another node of the group forges them",
                Trouble::Flooded => {
                    "is more than was asked for: this node has fallen behind its group, or \
                     something else sends to it"
                }
            };
            log::warn!("the image service's multicast {what}. Going on by unicast");
        }
        (self.balance, self.trouble) = (FIRST_BALANCE, None);
        Some(self.next_pause())
    }

    /// Each is twice as long as the last, until a group has worked well.
    pub fn next_pause(&mut self) -> Duration {
        let pause = FIRST_PAUSE * (1 << self.failures);
        self.failures = (self.failures + 1).min(MAX_DOUBLINGS);
        pause
    }
}
