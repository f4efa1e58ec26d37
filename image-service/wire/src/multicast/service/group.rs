//! When a group's next batch goes, and what is in it.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use super::{Asker, Order, Seat};
use crate::ChunkIndex;
use crate::multicast::{MAX_HOLD, Shape};

/// The waiting that a chunk is worth, for each member: half of its time on a gigabit link. By
/// unicast, a node would wait twice as long for the others' copies of it to be sent.
const CHUNK_REWARD: Duration = Duration::from_micros(250);

pub(super) struct Group {
    pub address: SocketAddrV4,
    shape: Shape,
    /// Where the members were told to begin their wants. It goes round and round the image, so a
    /// node that comes late gets the rest first and the start afterwards.
    cursor: ChunkIndex,
}

impl Group {
    pub fn new(address: SocketAddrV4, shape: Shape) -> Self {
        Self {
            address,
            shape,
            cursor: ChunkIndex(0),
        }
    }

    /// A batch goes once every member has asked. If one of them runs out of patience before that,
    /// the fewer give way: the stragglers are left behind, or it goes on by unicast.
    pub fn poll<A: Asker>(
        &mut self,
        now: Duration,
        seats: &mut Vec<&mut Seat<A>>,
        stragglers: &mut u64,
    ) -> Option<Order<A>> {
        seats.iter_mut().for_each(|it| it.direct(now, self.address));
        let members = || seats.iter().filter(|seat| seat.is_member());
        let ready = members().filter(|seat| seat.is_waiting()).count();
        let awaited = members().count() - ready;
        let abandons =
            (1..=ready).contains(&awaited) && members().any(|it| it.has_waited_enough(now));
        if abandons {
            let late = seats
                .iter_mut()
                .filter(|it| it.is_member() && !it.is_waiting());
            late.for_each(|seat| seat.ban(now));
            *stragglers += awaited as u64;
        }

        seats.retain(|seat| seat.is_waiting());
        let is_held_up = awaited > 0 && !abandons;
        if is_held_up || seats.len() < 2 {
            for seat in seats {
                if seat.has_waited_enough(now) || (seat.is_member() && !is_held_up) {
                    seat.dismiss(now);
                }
            }
            return None;
        }
        let chunks = self.choose(seats);
        self.cursor = self.next_cursor(seats, &chunks);
        // With the patience that stragglers have used up, the next lost packet would cost a member.
        let reward = match abandons {
            true => MAX_HOLD,
            false => CHUNK_REWARD * (chunks.len() * seats.len()) as u32,
        };
        Some(Order {
            group: self.address,
            shape: self.shape,
            chunks,
            next: self.cursor,
            askers: seats.iter_mut().map(|it| it.admit(now, reward)).collect(),
        })
    }

    /// The first chunks that at least two want, and that all of them may read.
    fn choose<A: Asker>(&self, seats: &[&mut Seat<A>]) -> Vec<ChunkIndex> {
        let mut votes = BTreeMap::<_, usize>::new();
        for &chunk in seats.iter().flat_map(|seat| seat.wants()) {
            *votes.entry((self.distance(chunk), chunk)).or_default() += 1;
        }
        let common = votes.into_iter().filter(|&(_, votes)| votes >= 2);
        let chunks = common.map(|((_, chunk), _)| chunk);
        let chunks = chunks.filter(|&chunk| seats.iter().all(|seat| seat.shares(chunk)));
        chunks.take(self.shape.chunks.into()).collect()
    }

    /// A member that gets nothing is ahead of the others, so they skip to where it is. What they
    /// skip comes round again, and the wants of a newcomer began elsewhere.
    fn next_cursor<A: Asker>(&self, seats: &[&mut Seat<A>], chunks: &[ChunkIndex]) -> ChunkIndex {
        let counted = seats
            .iter()
            .filter(|it| it.is_member() || chunks.is_empty());
        let wants = counted.map(|seat| seat.wants());
        let unmet = wants.filter(|wants| !wants.iter().any(|chunk| chunks.contains(chunk)));
        let places = unmet.filter_map(|wants| wants.first().copied());
        let furthest = places.max_by_key(|&chunk| self.distance(chunk));
        let following = chunks.last().map(|last| ChunkIndex(last.0 + 1));
        furthest.or(following).unwrap_or(ChunkIndex(0))
    }

    fn distance(&self, chunk: ChunkIndex) -> u64 {
        chunk.0.wrapping_sub(self.cursor.0)
    }
}
