//! A session, as multicast needs it.

use std::sync::Arc;

use lostwax_wire::{ChunkIndex, Reply, SessionId, Tag};

use super::Server;
use super::peer::Peer;
use super::read::ReadJob;
use crate::fleet::Member;
use crate::multicast::Line;

pub struct PeerLine {
    pub server: Arc<Server>,
    pub peer: Arc<Peer>,
}

impl Line for PeerLine {
    fn session(&self) -> SessionId {
        self.peer.id
    }

    fn member(&self) -> &Member {
        &self.peer.member
    }

    fn reply(&self, tag: Tag, reply: Reply) {
        self.peer.reply(&self.server.socket, tag, reply);
    }

    fn read_ahead(&self, chunk: ChunkIndex) {
        let job = ReadJob::Ahead(self.peer.member.clone(), chunk);
        self.server.reads.push(job);
    }
}
