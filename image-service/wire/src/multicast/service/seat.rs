//! One deployment's standing with the scheduler.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use super::{Asker, Kinship};
use crate::ChunkIndex;
use crate::multicast::{ASK_INTERVAL, Ask, MAX_HOLD, MAX_WANTS, Shape, Sharing};

/// A node that has not asked for this long is no company.
const SILENCE: Duration = ASK_INTERVAL.saturating_mul(4);

/// A member that was left behind is kept out for a time that doubles if it soon happens again.
const FIRST_BAN: Duration = Duration::from_secs(1);
const MAX_BAN: Duration = Duration::from_secs(64);

/// How long a seat and its record are kept, after the last request or the end of a ban.
const MEMORY: Duration = Duration::from_secs(60);

pub(super) struct Seat<A> {
    asker: Arc<A>,
    shape: Shape,
    group: Option<SocketAddrV4>,
    /// Without those that are its view's own. None if it does not want to share.
    wants: Option<Vec<ChunkIndex>>,
    asked: Duration,
    /// None while the request waits.
    answered: Option<Duration>,
    /// It took part in the last batch, so the next one waits for it.
    is_member: bool,
    /// How long it can still be kept waiting for other members. All other time adds to this, so
    /// whatever they do, it waits for about half of its time at most.
    patience: Duration,
    ban: Duration,
    ban_ends: Duration,
}

impl<A: Asker> Seat<A> {
    pub fn new(now: Duration, asker: Arc<A>, ask: &Ask) -> Self {
        Self {
            shape: ask.shape,
            group: ask.group,
            wants: wants(&*asker, ask),
            asker,
            asked: now,
            answered: None,
            is_member: false,
            patience: MAX_HOLD,
            ban: Duration::ZERO,
            ban_ends: Duration::ZERO,
        }
    }

    /// Takes a request in the place of the last, unless it is that one again or an earlier one.
    pub fn renew(&mut self, now: Duration, asker: Arc<A>, ask: &Ask) -> bool {
        let ((session, tag), (last_session, last_tag)) = (asker.request(), self.asker.request());
        if session == last_session && tag <= last_tag {
            if tag == last_tag {
                self.asker.repeat_answer();
            }
            return false;
        }
        self.earn(self.answered.map_or(Duration::ZERO, |at| now - at));
        *self = Self {
            is_member: self.is_member && ask.shape == self.shape,
            patience: self.patience,
            ban: self.ban,
            ban_ends: self.ban_ends,
            ..Self::new(now, asker, ask)
        };
        true
    }

    pub fn kinship(&self) -> Kinship {
        (self.asker.image(), self.shape)
    }

    pub fn wants(&self) -> &[ChunkIndex] {
        self.wants.as_deref().unwrap_or_default()
    }

    pub fn shares(&self, chunk: ChunkIndex) -> bool {
        self.asker.shares(chunk)
    }

    pub fn is_keen(&self, now: Duration) -> bool {
        self.wants.is_some() && now >= self.ban_ends && now < self.asked + SILENCE
    }

    pub fn is_vacated(&self, now: Duration) -> bool {
        now >= self.asked.max(self.ban_ends) + MEMORY
    }

    pub fn is_member(&self) -> bool {
        self.is_member
    }

    pub fn is_waiting(&self) -> bool {
        self.answered.is_none()
    }

    /// A node that is no member yet loses nothing by waiting: it copies by unicast meanwhile.
    pub fn has_waited_enough(&self, now: Duration) -> bool {
        let limit = match self.is_member {
            true => self.patience,
            false => MAX_HOLD,
        };
        self.is_waiting() && now >= self.asked + limit
    }

    /// Sends it to the group, if it waits and listens elsewhere.
    pub fn direct(&mut self, now: Duration, group: SocketAddrV4) {
        if self.is_waiting() && self.group != Some(group) {
            self.turn_away(now, Sharing::Join(group));
        }
    }

    pub fn dismiss(&mut self, now: Duration) {
        self.turn_away(now, Sharing::Alone);
    }

    pub fn ban(&mut self, now: Duration) {
        self.ban = match now < self.ban_ends + MEMORY {
            true => (2 * self.ban).clamp(FIRST_BAN, MAX_BAN),
            false => FIRST_BAN,
        };
        (self.ban_ends, self.is_member) = (now + self.ban, false);
    }

    /// Gives it a place in a batch, which is worth `reward` of waiting. The caller answers.
    pub fn admit(&mut self, now: Duration, reward: Duration) -> Arc<A> {
        self.end_wait(now);
        self.earn(reward);
        self.is_member = true;
        self.asker.clone()
    }

    fn turn_away(&mut self, now: Duration, answer: Sharing) {
        if self.is_waiting() {
            self.end_wait(now);
            self.asker.answer(answer);
        }
        self.is_member = false;
    }

    fn end_wait(&mut self, now: Duration) {
        if self.is_member {
            self.patience = self.patience.saturating_sub(now - self.asked);
        }
        self.answered = Some(now);
    }

    fn earn(&mut self, time: Duration) {
        self.patience = (self.patience + time).min(MAX_HOLD);
    }
}

fn wants(asker: &impl Asker, ask: &Ask) -> Option<Vec<ChunkIndex>> {
    let mut wants = Vec::new();
    for &chunk in ask.wants.iter().take(MAX_WANTS) {
        if asker.shares(chunk) && !wants.contains(&chunk) {
            wants.push(chunk);
        }
    }
    (ask.shape.is_sound() && !ask.wants.is_empty()).then_some(wants)
}
