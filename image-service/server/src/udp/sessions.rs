//! The table of sessions, bounded for each deployment.
//!
//! Anyone can replay a `Hello`, so the session that it makes waits among the *offers*. It displaces
//! another session only once it has opened a packet.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use lostwax_wire::{DeploymentId, Hello, SessionId, Welcome};

use super::peer::Peer;
use super::socket::Route;

const MAX_OFFERS: usize = 16;
const MAX_PROVEN: usize = 4;

/// A node that comes back later only needs a new handshake.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

struct Offer {
    hello: Hello,
    welcome: Welcome,
    peer: Arc<Peer>,
}

/// The sessions of one deployment, oldest first.
struct Group {
    offers: VecDeque<Offer>,
    proven: VecDeque<SessionId>,
    heard: Instant,
}

pub struct Sessions {
    peers: HashMap<SessionId, Arc<Peer>>,
    groups: HashMap<DeploymentId, Group>,
    swept: Instant,
}

impl Sessions {
    pub fn new(now: Instant) -> Self {
        Self {
            peers: HashMap::new(),
            groups: HashMap::new(),
            swept: now,
        }
    }

    pub fn get(&self, id: SessionId) -> Option<&Arc<Peer>> {
        self.peers.get(&id)
    }

    /// The answer that this very `Hello` from this address got, if its offer still stands.
    pub fn welcome_for(&self, hello: &Hello, from: Route) -> Option<&Welcome> {
        let mut offers = self.groups.get(&hello.deployment())?.offers.iter();
        let offer = offers.find(|offer| offer.answers(hello) && offer.peer.route == from)?;
        Some(&offer.welcome)
    }

    pub fn offer(&mut self, hello: Hello, welcome: Welcome, peer: Peer, now: Instant) {
        self.sweep(now);
        let group = self.groups.entry(peer.member.id).or_insert_with(|| Group {
            offers: VecDeque::new(),
            proven: VecDeque::new(),
            heard: now,
        });
        group.heard = now;
        if group.offers.len() >= MAX_OFFERS
            && let Some(displaced) = group.offers.remove(group.least_deserving_offer())
        {
            self.peers.remove(&displaced.peer.id);
        }
        let peer = Arc::new(peer);
        self.peers.insert(peer.id, peer.clone());
        group.offers.push_back(Offer {
            hello,
            welcome,
            peer,
        });
    }

    /// The session has opened a packet.
    pub fn prove(&mut self, peer: &Peer, now: Instant) {
        let Some(group) = self.groups.get_mut(&peer.member.id) else {
            return;
        };
        group.heard = now;
        group.offers.retain(|offer| offer.peer.id != peer.id);
        group.proven.retain(|&id| id != peer.id);
        group.proven.push_back(peer.id);
        if group.proven.len() > MAX_PROVEN
            && let Some(stalest) = group.proven.pop_front()
        {
            self.peers.remove(&stalest);
        }
    }

    /// Runs when the table grows, so it needs no timer.
    fn sweep(&mut self, now: Instant) {
        if now - self.swept >= IDLE_LIMIT {
            self.swept = now;
            let Self { peers, groups, .. } = self;
            groups.retain(|_, group| now - group.heard < IDLE_LIMIT);
            peers.retain(|_, peer| groups.contains_key(&peer.member.id));
        }
    }
}

impl Group {
    /// The latest replay of another offer's `Hello`, or else the oldest offer.
    fn least_deserving_offer(&self) -> usize {
        let offers = &self.offers;
        let is_replay = |&at: &usize| offers.range(..at).any(|it| it.answers(&offers[at].hello));
        (0..offers.len()).rfind(is_replay).unwrap_or(0)
    }
}

impl Offer {
    fn answers(&self, hello: &Hello) -> bool {
        self.hello.datagram() == hello.datagram()
    }
}
