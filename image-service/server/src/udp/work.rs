//! The requests that need the store.

use std::net::UdpSocket;
use std::sync::Arc;

use lostwax_store::Binding;
use lostwax_wire::{
    CHUNK_BYTES, Fetch, MAX_DATAGRAM_BYTES, Message, Milestone, Object, Reply, Response, Status,
    Tag,
};

use super::Server;
use super::peer::Peer;
use crate::fleet::{Error, Member};

pub struct FetchJob {
    pub peer: Arc<Peer>,
    pub tag: Tag,
    pub fetch: Fetch,
}

pub struct WriteJob {
    pub peer: Arc<Peer>,
    pub tag: Tag,
    pub write: Write,
}

/// A request that may change the store, or what a later one writes to it.
pub enum Write {
    Describe,
    Bind(Binding),
    Locate,
    Record(Milestone),
    Fail(String),
    Farewell(Status),
    Trace {
        start: u32,
        chunks: Vec<u32>,
        last: bool,
    },
}

pub fn serve_fetches(server: &Server) {
    let mut buffer = [0; MAX_DATAGRAM_BYTES];
    loop {
        let job = server.fetches.pop();
        if let Err(reason) = job.serve(&server.socket, &mut buffer) {
            let refusal = Reply::Refused(reason);
            job.peer.reply(&server.socket, job.tag, refusal);
        }
    }
}

pub fn serve_writes(server: &Server) {
    loop {
        let WriteJob { peer, tag, write } = server.writes.pop();
        let member = &peer.member;
        let done = |()| Reply::Done;
        let outcome = match &write {
            Write::Describe => Ok(Reply::Brief(member.brief())),
            Write::Bind(asked) => peer
                .unless_overtaken(tag, || member.bind(asked).map(Reply::Plan))
                .unwrap_or_else(|| Ok(Reply::Refused("a later request overtook it".into()))),
            Write::Locate => member.view().map(|view| Reply::Plan(view.plan().clone())),
            Write::Record(milestone) => member.step(|it| it.reach(*milestone)).map(done),
            Write::Fail(cause) => peer
                .unless_overtaken(tag, || member.step(|it| it.fail(cause)))
                .unwrap_or(Ok(()))
                .map(done),
            Write::Farewell(status) => member.farewell(*status).map(done),
            Write::Trace {
                start,
                chunks,
                last,
            } => member.trace(*start, chunks, *last).map(done),
        };
        match outcome {
            Ok(reply) => peer.reply(&server.socket, tag, reply),
            // A refusal would stop the node. With no answer it asks until the store has recovered.
            Err(Error::Store(error @ lostwax_store::Error::Io { .. })) => member.complain(&error),
            Err(error) => peer.reply(&server.socket, tag, Reply::Refused(reason(member, error))),
        }
    }
}

/// What a node is told, which is nothing about the server's files.
fn reason(member: &Member, error: Error) -> String {
    match error {
        Error::Store(error) => {
            member.complain(&error);
            "the image service cannot read its store; see the service's log".into()
        }
        other => other.to_string(),
    }
}

impl FetchJob {
    /// Fails with the reason for a refusal.
    fn serve(&self, socket: &UdpSocket, buffer: &mut [u8]) -> Result<(), String> {
        let (member, fetch, tag) = (&self.peer.member, &self.fetch, self.tag);
        let read = || {
            member.ensure_alive()?;
            match fetch.object {
                Object::Profile => Ok(Some(member.profile())),
                object => Ok(member.view()?.object(object)?),
            }
        };
        let blob = read().map_err(|error| reason(member, error))?;
        let blob = blob.ok_or("that is no part of this deployment's disk view")?;
        let fragments = fetch.fragments(blob.encoding, &blob.bytes);
        let fragments = fragments.map_err(|_| "the fragment size is out of range")?;

        if matches!(fetch.object, Object::Chunk(_)) && fetch.wanted == u64::MAX {
            member.count(|traffic| traffic.served_bytes += CHUNK_BYTES as u64);
        }
        let send = |fragment| {
            let body = Response::Fragment(fragment);
            self.peer.send(socket, &Message { tag, body }, buffer).ok()
        };
        // Once the link takes no more, the rest is left for the node to ask for again.
        let sent: usize = fragments.map_while(send).sum();
        member.count(|traffic| traffic.wire_bytes += sent as u64);
        Ok(())
    }
}
