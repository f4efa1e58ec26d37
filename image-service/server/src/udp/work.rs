//! The writers, which answer the requests that need the store and are no fetches.

use std::sync::Arc;

use lostwax_store::{Binding, Lifecycle};
use lostwax_wire::{DeploymentId, Finding, Milestone, Misfit, Reply, Status, Tag, TransferId};

use super::Server;
use super::peer::Peer;
use super::queue::{Job, RequestId};
use crate::fleet::{Error, Member, Word};

pub struct WriteJob {
    pub peer: Arc<Peer>,
    pub tag: Tag,
    pub write: Write,
}

/// A request that may change the store, or what a later one writes to it.
pub enum Write {
    Describe {
        keeps_fence: bool,
    },
    Bind(Binding),
    Locate,
    Record(Milestone),
    Fail(String),
    Decline(Misfit, String),
    /// The first report of a resident hypervisor from this address.
    Reside,
    Found(u8, Finding),
    Checked,
    Farewell(Status),
    Transfer(TransferId, Word),
    Trace {
        start: u32,
        chunks: Vec<u32>,
        last: bool,
    },
}

impl Job for WriteJob {
    fn owner(&self) -> DeploymentId {
        self.peer.member.id
    }

    fn request(&self) -> Option<RequestId> {
        Some((self.peer.id, self.tag))
    }
}

pub fn serve_writes(server: &Server) {
    loop {
        let (WriteJob { peer, tag, write }, turn) = server.writes.pop();
        let member = &peer.member;
        let done = |()| Reply::Done;
        let judge = |step: &dyn Fn(&mut Lifecycle) -> _| {
            let outcome = peer.unless_overtaken(tag, || member.step(step));
            outcome.unwrap_or(Ok(()))
        };
        let stop = |cause: &str, step: &dyn Fn(&mut Lifecycle) -> _| {
            let outcome = peer.unless_overtaken(tag, || member.stop(cause, step));
            outcome.unwrap_or(Ok(())).map(done)
        };
        let outcome = match &write {
            Write::Describe { keeps_fence } => {
                member.describe(!peer.is_overtaken(tag), *keeps_fence)
            }
            Write::Bind(asked) => peer
                .unless_overtaken(tag, || member.bind(asked).map(Reply::Plan))
                .unwrap_or_else(|| Ok(Reply::Refused("a later request overtook it".into()))),
            Write::Locate => member.view().map(|view| Reply::Plan(view.plan().clone())),
            Write::Record(milestone) => member.step(|it| it.reach(*milestone)).map(done),
            Write::Fail(cause) => stop(cause, &|it| it.fail(cause)),
            Write::Decline(misfit, cause) => stop(cause, &|it| it.decline(*misfit, cause)),
            Write::Reside => judge(&|it| {
                it.reside(peer.route.node);
                Ok(())
            })
            .map(|()| member.instructions()),
            Write::Found(index, finding) => judge(&|it| it.find(*index, finding)).map(done),
            Write::Checked => member.step(Lifecycle::end_check).map(done),
            Write::Farewell(status) => member.farewell(*status).map(done),
            Write::Transfer(transfer, word) => {
                // From here on, a late repeat of the node's `Describe` is no sign of a reboot.
                peer.unless_overtaken(tag, || ());
                let verdict = server.fleet.hear(member, *transfer, word, peer.route.node);
                verdict.map(Reply::Verdict)
            }
            Write::Trace {
                start,
                chunks,
                last,
            } => member.trace(*start, chunks, *last).map(done),
        };
        // First, or the node's next request could be taken for a repeat of this one.
        drop(turn);
        if let Some(reply) = outcome.map_or_else(|error| refusal(member, error), Some) {
            peer.reply(&server.socket, tag, reply);
        }
    }
}

/// What a node is told of an error, which is nothing about the server's files.
///
/// Trouble that may pass gets no answer. The node then keeps asking, here or at another replica.
pub fn refusal(member: &Member, error: Error) -> Option<Reply> {
    let Error::Store(error) = error else {
        return Some(Reply::Refused(error.to_string()));
    };
    member.complain(&error);
    let reason = "the image service cannot read its store; see the service's log";
    (!error.is_passing()).then(|| Reply::Refused(reason.into()))
}
