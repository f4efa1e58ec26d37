//! The service's end: who shares a group with whom.

mod group;
mod order;
mod seat;

use alloc::collections::btree_map::Entry;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::net::SocketAddrV4;
use core::time::Duration;

use super::{Ask, Shape, Sharing};
use crate::{ChunkIndex, DeploymentId, SessionId, Tag};
use group::Group;
pub use order::{Order, Sending};
use seat::Seat;

/// One [`Ask`] of a live deployment, as a server knows it. No method may wait.
pub trait Asker {
    fn deployment(&self) -> DeploymentId;

    /// Equal for the deployments of one image, and for no others.
    fn image(&self) -> [u8; 32];

    fn request(&self) -> (SessionId, Tag);

    /// Whether the deployment's view has the image's own data in this chunk.
    fn shares(&self, chunk: ChunkIndex) -> bool;

    fn answer(&self, answer: Sharing);

    /// Sends the answer again, if it has been given.
    fn repeat_answer(&self);
}

/// What the members of a group have in common.
type Kinship = ([u8; 32], Shape);

/// How much sharing goes on.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Census {
    pub groups: usize,
    pub members: usize,
    /// How many times a member was left behind, ever.
    pub stragglers: u64,
}

/// Forms groups, and decides what each is sent and when. It keeps one seat for each deployment.
///
/// A group has an address to itself, so that its members hear nothing but what they have asked for.
/// Nodes for which no address is left go on by unicast.
pub struct Scheduler<A> {
    seats: BTreeMap<DeploymentId, Seat<A>>,
    groups: BTreeMap<Kinship, Group>,
    /// The one that has been free for the longest comes first.
    addresses: VecDeque<SocketAddrV4>,
    stragglers: u64,
}

impl<A: Asker> Scheduler<A> {
    pub fn new(addresses: impl IntoIterator<Item = SocketAddrV4>) -> Self {
        Self {
            seats: BTreeMap::new(),
            groups: BTreeMap::new(),
            addresses: addresses.into_iter().collect(),
            stragglers: 0,
        }
    }

    /// Notes a request, which a [`poll`](Self::poll) will answer. Says whether it is a new one.
    pub fn ask(&mut self, now: Duration, asker: Arc<A>, ask: &Ask) -> bool {
        match self.seats.entry(asker.deployment()) {
            Entry::Occupied(seat) => return seat.into_mut().renew(now, asker, ask),
            Entry::Vacant(room) => room.insert(Seat::new(now, asker, ask)),
        };
        true
    }

    /// Returns the batches that are due. Call it after each `ask` or run of them, and every few
    /// milliseconds while it [`is_holding`](Self::is_holding).
    pub fn poll(&mut self, now: Duration) -> Vec<Order<A>> {
        self.seats.retain(|_, seat| !seat.is_vacated(now));
        let mut kin = BTreeMap::<Kinship, Vec<&mut Seat<A>>>::new();
        for seat in self.seats.values_mut() {
            match seat.is_keen(now) {
                true => kin.entry(seat.kinship()).or_default().push(seat),
                false => seat.dismiss(now),
            }
        }
        let ended = |kinship: &_, _: &mut _| kin.get(kinship).is_none_or(|seats| seats.len() < 2);
        let ended = self.groups.extract_if(.., ended);
        self.addresses.extend(ended.map(|(_, it)| it.address));

        let mut orders = Vec::new();
        for (kinship @ (_, shape), mut seats) in kin {
            if seats.len() >= 2
                && let Entry::Vacant(room) = self.groups.entry(kinship)
                && let Some(address) = self.addresses.pop_front()
            {
                room.insert(Group::new(address, shape));
            }
            match self.groups.get_mut(&kinship) {
                Some(group) => orders.extend(group.poll(now, &mut seats, &mut self.stragglers)),
                None => seats.iter_mut().for_each(|seat| seat.dismiss(now)),
            }
        }
        orders
    }

    /// Whether a request waits for its answer.
    pub fn is_holding(&self) -> bool {
        self.seats.values().any(Seat::is_waiting)
    }

    pub fn census(&self) -> Census {
        Census {
            groups: self.groups.len(),
            members: self.seats.values().filter(|it| it.is_member()).count(),
            stragglers: self.stragglers,
        }
    }
}
