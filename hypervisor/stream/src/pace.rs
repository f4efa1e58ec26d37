//! How much time the background may take from the guest.
//!
//! BMcast's moderation (section 3.3 of the paper) stops the copy while the guest uses its disk. Here
//! the copy then keeps a share of the time, so that it ends under any load, and it also stands back
//! for a guest that is busy on its CPUs.

use core::mem;
use core::time::Duration;

use lostwax_wire::Moderation;

const SECOND: Duration = Duration::from_secs(1);

/// The longest burst that the background can save up for.
const MAX_SAVINGS: Duration = Duration::from_millis(4);

/// One slow operation, or a long boot, must not stop the copy for long after it.
const MAX_DEBT: Duration = Duration::from_millis(100);

/// What a guest is reckoned to issue while a command of its waits for us. Its reads may be queueing
/// behind the copy, and would then be so few that it passed for a quiet guest.
const COMMANDS_A_SECOND_WHILE_HELD: u32 = 100;

/// A guest that halted a CPU this recently will soon do so again.
const NEXT_HALT: Duration = Duration::from_millis(8);

/// Whose time a poll runs on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    /// The guest has halted this CPU, and most of its others.
    Idle,
    /// The guest has halted this CPU, but it probably shares a core with a busy one.
    Spare,
    /// The guest has work for this CPU, and is waiting to get it back.
    Borrowed,
}

impl Turn {
    /// What so much time on this turn is reckoned to cost a busy guest.
    pub(crate) fn cost(self, time: Duration) -> Duration {
        match self {
            Self::Idle => time / 4,
            Self::Spare => time / 2,
            Self::Borrowed => time,
        }
    }
}

/// The time that the background may still take of something that it shares with the guest.
#[derive(Default)]
pub(crate) struct Budget {
    /// How far the savings are from their greatest.
    spent: Duration,
}

impl Budget {
    pub fn charge(&mut self, time: Duration) {
        self.spent = (self.spent + time).min(MAX_SAVINGS + MAX_DEBT);
    }

    fn earn(&mut self, time: Duration) {
        self.spent = self.spent.saturating_sub(time);
    }
}

#[derive(Default)]
pub(crate) struct Pace {
    pub cpu: Budget,
    pub disk: Budget,
    moderation: Moderation,
    commands: u64,
    /// How long the guest's recent commands would take at the threshold's rate: a leaky bucket.
    load: Duration,
    is_guest_held: bool,
    last_busy: Option<Duration>,
    last_halt: Option<Duration>,
    last_write: Option<Duration>,
    now: Duration,
}

impl Pace {
    /// `commands` counts all that the guest has issued, and `held` says that one of them waits for us.
    pub fn advance(&mut self, now: Duration, commands: u64, held: bool, moderation: Moderation) {
        let elapsed = now.saturating_sub(self.now);
        let earned = elapsed * u32::from(moderation.busy_share_percent) / 100;
        self.cpu.earn(earned);
        self.disk.earn(earned);
        self.load = self.load.saturating_sub(elapsed);
        let new = u32::try_from(commands.saturating_sub(self.commands)).unwrap_or(u32::MAX);
        let mut weight = SECOND * new;
        if mem::replace(&mut self.is_guest_held, held) {
            weight += elapsed * COMMANDS_A_SECOND_WHILE_HELD;
        }
        if !weight.is_zero() {
            let added = weight.checked_div(moderation.guest_io_threshold);
            let load = added.map_or(Duration::MAX, |added| self.load + added);
            if load > SECOND {
                self.last_busy = Some(now);
            }
            self.load = load.min(SECOND);
        }
        (self.now, self.commands, self.moderation) = (now, commands, moderation);
    }

    /// Notes whose turn it is, and says whether the background had better wait for a cheaper one.
    pub fn passes_up(&mut self, turn: Turn) -> bool {
        if turn != Turn::Borrowed {
            self.last_halt = Some(self.now);
            return false;
        }
        self.last_halt.is_some_and(|at| self.now < at + NEXT_HALT)
    }

    /// Whether this turn costs the guest nothing.
    pub fn is_free(&self, turn: Turn) -> bool {
        let suspension = self.remaining(self.last_busy, self.moderation.suspend_interval_ms);
        turn == Turn::Idle && suspension.is_zero()
    }

    pub fn has_cpu_time(&self) -> bool {
        self.has_credit(&self.cpu)
    }

    pub fn has_disk_time(&self) -> bool {
        self.has_credit(&self.disk)
    }

    pub fn until_next_write(&self) -> Duration {
        self.remaining(self.last_write, self.moderation.write_interval_ms)
    }

    /// A write of the background has ended.
    pub fn wrote(&mut self) {
        self.last_write = Some(self.now);
    }

    fn has_credit(&self, budget: &Budget) -> bool {
        self.moderation.busy_share_percent > 0 && budget.spent < MAX_SAVINGS
    }

    /// Intervals are measured when asked about, so that a change of orders cuts them short.
    fn remaining(&self, since: Option<Duration>, millis: u32) -> Duration {
        let end = since.map(|since| since + Duration::from_millis(millis.into()));
        end.unwrap_or_default().saturating_sub(self.now)
    }
}
