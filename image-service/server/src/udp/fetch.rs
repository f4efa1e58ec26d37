//! The senders, which answer fetches from memory and leave the others to the readers.

use std::sync::Arc;
use std::time::Instant;

use lostwax_wire::{Blob, CHUNK_BYTES, DeploymentId, Fetch, Object, Reply, Tag};

use super::peer::{Outbox, Peer};
use super::queue::{Job, RequestId, Urgency};
use super::read::{Held, ReadJob};
use super::socket::MAX_RUN_BYTES;
use super::wish::Wish;
use super::{Server, read_ahead, receiver};

pub struct FetchJob {
    pub peer: Arc<Peer>,
    pub wish: Wish,
    /// What a reader has found for it.
    pub found: Option<Held>,
    since: Instant,
}

impl Job for FetchJob {
    fn owner(&self) -> DeploymentId {
        self.peer.member.id
    }

    fn request(&self) -> Option<RequestId> {
        Some((self.peer.id, self.wish.tag))
    }

    fn urgency(&self) -> Urgency {
        if self.wish.fetch.urgent {
            Urgency::Demand
        } else {
            Urgency::Background
        }
    }

    fn replaces(&self, older: &Self) -> bool {
        self.peer.id == older.peer.id && self.wish.replaces(&older.wish)
    }

    fn inherit(&mut self, older: Self) {
        self.wish.inherit(older.wish);
        self.found = self.found.take().or(older.found);
        self.since = self.since.min(older.since);
    }
}

pub fn serve_fetches(server: &Server) {
    let mut outbox = [0; MAX_RUN_BYTES];
    loop {
        // The next job is chosen as late as can be, so that a demand can still overtake.
        server.socket.wait_for_room();
        let (job, mut turn) = server.sends.pop();
        if let Err(revoked) = job.peer.member.ensure_alive() {
            job.refuse(server, Reply::Refused(revoked.to_string()));
            continue;
        }
        let view = job.peer.member.view_in_memory();
        let blob = match &job.found {
            Some(held) => Some(held.blob.clone()),
            None => view
                .as_ref()
                .and_then(|view| view.cached(job.wish.fetch.object)),
        };
        if let Some(view) = &view {
            read_ahead::follow(server, &job, view);
        }
        match blob {
            Some(blob) => {
                turn.charge(job.send(server, &blob, &mut outbox) as u64);
                // Within the turn, so that this node's next requests wake no other sender.
                if server.sends.is_empty() {
                    receiver::stand_in(server);
                }
            }
            None => {
                // First, or the job could come back in time to be taken for its own repeat.
                drop(turn);
                server.reads.push(ReadJob::Asked(job));
            }
        }
    }
}

impl FetchJob {
    pub fn new(peer: Arc<Peer>, tag: Tag, fetch: Fetch) -> Self {
        Self {
            peer,
            wish: Wish::new(tag, fetch),
            found: None,
            since: Instant::now(),
        }
    }

    pub fn refuse(&self, server: &Server, refusal: Reply) {
        server.meters.refused_fetches.increment(1);
        self.peer.reply(&server.socket, self.wish.tag, refusal);
    }

    /// Returns the bytes sealed. Those that the kernel refuses count too, or a node could have more
    /// than its share of a CPU by asking for fragments that are too long for the route.
    fn send(&self, server: &Server, blob: &Blob, outbox: &mut Outbox) -> usize {
        let (peer, fetch, meters) = (&self.peer, &self.wish.fetch, &server.meters);
        let Ok(answers) = self.wish.answers(blob) else {
            let reason = "the fragment size is out of range";
            self.refuse(server, Reply::Refused(reason.into()));
            return 0;
        };
        if matches!(fetch.object, Object::Chunk(_)) && fetch.wanted == u64::MAX {
            let served = CHUNK_BYTES as u64;
            peer.member.count(|traffic| traffic.served_bytes += served);
        }
        let (mut sent, mut sealed) = (0, 0);
        for (tag, fragments) in answers {
            let (gone, unsent) = peer.send(&server.socket, tag, fragments, outbox);
            sent += gone;
            sealed += gone + unsent;
        }
        peer.member
            .count(|traffic| traffic.wire_bytes += sent as u64);
        if fetch.urgent {
            meters.demand_fetches.increment(1);
            meters.demand_seconds.record(self.since.elapsed());
        } else {
            meters.background_fetches.increment(1);
        }
        sealed
    }
}
