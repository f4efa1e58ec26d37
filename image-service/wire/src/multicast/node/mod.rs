//! The node's end: when to listen, and what to ask for.

mod reception;
mod worth;

use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::mem;
use core::net::SocketAddrV4;
use core::time::Duration;

use super::{ASK_INTERVAL, Ask, MAX_HOLD, MAX_WANTS, Shape, Sharing};
use crate::assembly::Assembly;
use crate::{Blob, ChunkIndex, Client, Event, Object, Reply, Request, Tag};
use reception::{Inbox, Reception};
use worth::Worth;

/// A service that has not answered by then is away, or too old to know the question.
const ANSWER_TIME: Duration = MAX_HOLD.saturating_mul(2);

/// How long a node stays in its group while it cannot use the data. An idle guest wakes for less.
const LINGER: Duration = Duration::from_millis(200);

/// The service may be restarted with multicast on, or be replaced by another.
const OFF_INTERVAL: Duration = Duration::from_secs(60);

/// Bounds the time that one poll spends in the cipher.
const DATAGRAMS_PER_POLL: usize = 12;

/// Takes chunks from a multicast group, for as long as there is one and that is worth while.
///
/// Its host gives it the [group's datagrams](super::is_group_datagram), offers it each of the
/// client's events, [polls](Self::poll) it, and keeps the network listening to [`group`](Self::group).
#[derive(Default)]
pub struct Listener {
    group: Option<SocketAddrV4>,
    /// It has been told of a batch since it joined.
    is_member: bool,
    question: Option<Question>,
    ask_due: Duration,
    next: ChunkIndex,
    /// When the host last had a use for data.
    welcome_at: Duration,
    worth: Worth,
    inbox: Inbox,
    reception: Option<Reception>,
    /// What batches have left incomplete, waiting for the client's window and then in it.
    leftovers: VecDeque<Assembly>,
    repairs: Vec<ChunkIndex>,
    whole: VecDeque<(ChunkIndex, Blob)>,
    unreported: u8,
}

struct Question {
    tag: Tag,
    shape: Shape,
    deadline: Duration,
    answer: Option<Sharing>,
}

impl Listener {
    pub fn group(&self) -> Option<SocketAddrV4> {
        self.group
    }

    /// Whether the group feeds the copy, so that the host should fetch only what it needs at once.
    pub fn is_sharing(&self) -> bool {
        self.is_member
    }

    /// Takes one of the group's datagrams. That costs a copy: a poll with room opens it.
    pub fn receive(&mut self, datagram: &[u8]) {
        if self.group.is_some() {
            self.inbox.push(datagram);
        }
    }

    /// Keeps an event that ends one of its own requests, and gives any other back.
    pub fn claim(&mut self, event: Event) -> Option<Event> {
        match (event, &mut self.question) {
            (Event::Reply(tag, reply), Some(question)) if tag == question.tag => {
                question.answer = Some(match reply {
                    Reply::Sharing(sharing) => sharing,
                    _ => Sharing::Off,
                });
            }
            (Event::Fetched(Object::Chunk(chunk), blob), _) if self.repairs.contains(&chunk) => {
                self.repairs.retain(|&other| other != chunk);
                self.whole.push_back((chunk, blob));
            }
            (event, _) => return Some(event),
        }
        None
    }

    /// A chunk that is whole, and proven to be the service's.
    pub fn take(&mut self) -> Option<(ChunkIndex, Blob)> {
        self.whole.pop_front()
    }

    /// Does a bounded slice of work, and says whether it opened any datagram.
    ///
    /// `now` is when the host last took all datagrams that had arrived. `room` is how many more
    /// chunks it can hold, or none while it has no time for them. `lacking` lists the chunks that it
    /// needs, in ascending order from the one given.
    pub fn poll<I: Iterator<Item = ChunkIndex>>(
        &mut self,
        now: Duration,
        client: &mut Client,
        room: Option<usize>,
        lacking: impl Fn(ChunkIndex) -> I,
    ) -> bool {
        self.follow_answer(now, client, |chunk| lacking(chunk).next() == Some(chunk));
        let opened = room.is_some() && self.read_inbox(now);
        if room.is_some() {
            self.welcome_at = now;
        }
        self.worth.note_forgeries(client.take_forgeries());
        if self.group.is_some() {
            if self.inbox.is_flooded() {
                self.worth.note_flood();
            }
            if let Some(pause) = self.worth.verdict() {
                self.leave(now, client, pause);
            } else if now >= self.welcome_at + LINGER {
                self.leave(now, client, ASK_INTERVAL);
            }
        }
        if let Some(room) = room {
            self.repair(client);
            self.ask(now, client, room, lacking);
        }
        opened
    }

    fn follow_answer(
        &mut self,
        now: Duration,
        client: &mut Client,
        lacks: impl Fn(ChunkIndex) -> bool,
    ) {
        let is_over = |it: &mut Question| it.answer.is_some() || now >= it.deadline;
        let Some(question) = self.question.take_if(is_over) else {
            return;
        };
        match question.answer {
            None => {
                client.forget(question.tag);
                let pause = self.worth.next_pause();
                self.withdraw(now + pause);
            }
            Some(Sharing::Off) => self.withdraw(now + OFF_INTERVAL),
            Some(Sharing::Join(group)) if group.ip().is_multicast() => {
                self.withdraw(now);
                (self.group, self.inbox) = (Some(group), Inbox::new(question.shape));
            }
            Some(Sharing::Batch(batch)) if self.group.is_some() => {
                let wanted = |chunk| lacks(chunk) && !self.has_in_hand(chunk);
                self.reception = Some(Reception::new(&batch, question.shape, wanted, now));
                self.inbox.begin_batch(batch.id);
                (self.is_member, self.next) = (true, batch.next);
            }
            Some(_) => self.withdraw(now + ASK_INTERVAL),
        }
    }

    fn read_inbox(&mut self, now: Duration) -> bool {
        let Some(reception) = &mut self.reception else {
            return false;
        };
        let mut opened = false;
        for mut datagram in self.inbox.take(DATAGRAMS_PER_POLL) {
            self.whole.extend(reception.add(&mut datagram, now));
            opened = true;
        }
        let is_over = |it: &mut Reception| self.inbox.is_empty() && it.is_over(now);
        if let Some(reception) = self.reception.take_if(is_over) {
            let outcome = reception.finish(&mut self.leftovers);
            self.unreported = self.unreported.saturating_add(outcome.taken);
            self.worth.note_batch(outcome);
        }
        opened
    }

    fn repair(&mut self, client: &mut Client) {
        while client.can_fetch()
            && let Some(assembly) = self.leftovers.pop_front()
        {
            self.repairs.extend(assembly.chunk());
            client.resume(assembly);
        }
    }

    fn has_in_hand(&self, chunk: ChunkIndex) -> bool {
        self.repairs.contains(&chunk)
            || self.leftovers.iter().any(|it| it.chunk() == Some(chunk))
            || self.whole.iter().any(|&(other, _)| other == chunk)
    }

    fn ask<I: Iterator<Item = ChunkIndex>>(
        &mut self,
        now: Duration,
        client: &mut Client,
        room: usize,
        lacking: impl Fn(ChunkIndex) -> I,
    ) {
        let is_free = self.question.is_none() && self.reception.is_none() && now >= self.ask_due;
        let in_hand = self.leftovers.len() + self.repairs.len() + self.whole.len();
        if !is_free || room < in_hand + usize::from(client.shape().chunks) {
            return;
        }
        let before = lacking(ChunkIndex(0)).take_while(|&chunk| chunk < self.next);
        let wants = lacking(self.next).chain(before);
        let wants = wants.filter(|&chunk| !self.has_in_hand(chunk));
        let wants: Vec<_> = wants.take(MAX_WANTS).collect();
        match (wants.is_empty(), self.group) {
            (false, _) => self.send(now, client, wants),
            (true, Some(_)) => self.leave(now, client, ASK_INTERVAL),
            (true, None) => self.ask_due = now + ASK_INTERVAL,
        }
    }

    fn send(&mut self, now: Duration, client: &mut Client, wants: Vec<ChunkIndex>) {
        let shape = client.shape();
        let tag = client.call(Request::Share(Ask {
            shape,
            group: self.group,
            wants,
            taken: mem::take(&mut self.unreported),
        }));
        self.question = Some(Question {
            tag,
            shape,
            deadline: now + ANSWER_TIME,
            answer: None,
        });
    }

    /// Tells the service too, so that the other members do not wait.
    fn leave(&mut self, now: Duration, client: &mut Client, pause: Duration) {
        if let Some(question) = &self.question {
            client.forget(question.tag);
        }
        self.withdraw(now + pause);
        self.send(now, client, Vec::new());
    }

    /// What is dropped here is still lacking, so the host's own copy will come to it.
    fn withdraw(&mut self, ask_due: Duration) {
        (self.group, self.is_member, self.reception) = (None, false, None);
        self.inbox = Inbox::default();
        self.leftovers.clear();
        self.ask_due = self.ask_due.max(ask_due);
    }
}
