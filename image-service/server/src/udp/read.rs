//! The readers, which wait for the store so that the senders need not.
//!
//! A reader sends no data. It puts the fetch back in the senders' queue, which alone decides the
//! order on the link.

use std::sync::Arc;
use std::time::Instant;

use lostwax_wire::{Blob, ChunkIndex, DeploymentId, Object, Reply};

use super::Server;
use super::fetch::FetchJob;
use super::queue::{Job, RequestId, Urgency};
use super::work::refusal;
use crate::fleet::{Error, Member};

/// How many objects may wait for a sender, besides one for each session: 32 MiB. Any more must be
/// found in the store's cache, or be read again.
const MAX_HELD: usize = 512;

/// Counts held objects, each of which has a clone.
#[derive(Clone, Default)]
pub struct Holds(Arc<()>);

impl Holds {
    fn count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

/// An object that is kept in memory for one fetch.
pub struct Held {
    pub blob: Arc<Blob>,
    _counted: [Holds; 2],
}

pub enum ReadJob {
    Asked(FetchJob),
    /// A chunk that is only to be brought into the store's cache.
    Ahead(Arc<Member>, ChunkIndex),
}

impl Job for ReadJob {
    fn owner(&self) -> DeploymentId {
        match self {
            Self::Asked(job) => job.owner(),
            Self::Ahead(member, _) => member.id,
        }
    }

    fn request(&self) -> Option<RequestId> {
        match self {
            Self::Asked(job) => job.request(),
            Self::Ahead(..) => None,
        }
    }

    fn urgency(&self) -> Urgency {
        match self {
            Self::Asked(job) => job.urgency(),
            Self::Ahead(..) => Urgency::Guess,
        }
    }

    fn replaces(&self, older: &Self) -> bool {
        match (self, older) {
            (Self::Asked(job), Self::Asked(older)) => job.replaces(older),
            (Self::Asked(job), Self::Ahead(_, chunk)) => {
                job.wish.fetch.object == Object::Chunk(*chunk)
            }
            (Self::Ahead(..), _) => false,
        }
    }

    fn inherit(&mut self, older: Self) {
        if let (Self::Asked(job), Self::Asked(older)) = (self, older) {
            job.inherit(older);
        }
    }
}

pub fn serve_reads(server: &Server) {
    loop {
        let (job, turn) = server.reads.pop();
        match job {
            ReadJob::Asked(job) => {
                let outcome = read(server, &job.peer.member, job.wish.fetch.object);
                // First, or the job could come back in time to be taken for its own repeat.
                drop(turn);
                answer(server, job, outcome);
            }
            ReadJob::Ahead(member, chunk) => {
                // An error can wait until the node asks.
                let _ = read(server, &member, Object::Chunk(chunk));
                server.meters.read_ahead.increment(1);
            }
        }
    }
}

fn read(server: &Server, member: &Member, object: Object) -> Result<Option<Arc<Blob>>, Error> {
    member.ensure_alive()?;
    match object {
        Object::Profile => return Ok(Some(member.profile().into())),
        Object::Rules { epoch } => return Ok(member.rules(epoch).map(Arc::new)),
        Object::Chunk(_) | Object::Holes { .. } => {}
    }
    let (view, start) = (member.view()?, Instant::now());
    let blob = view.shared(object)?;
    // What is not in the view takes no time, so a node could make the store look quick by asking.
    if blob.is_some() {
        server.store_pace.note(start.elapsed());
    }
    Ok(blob)
}

fn answer(server: &Server, mut job: FetchJob, outcome: Result<Option<Arc<Blob>>, Error>) {
    match outcome {
        Ok(Some(blob)) => {
            let (all, own) = (&server.holds, &job.peer.holds);
            job.found = (all.count() < MAX_HELD || own.count() == 0).then(|| Held {
                blob,
                _counted: [all.clone(), own.clone()],
            });
            server.sends.push(job);
        }
        Ok(None) => {
            let reason = "that is no part of this deployment's disk view";
            job.refuse(server, Reply::Refused(reason.into()));
        }
        Err(error) => {
            let failed = matches!(error, Error::Store(_));
            server.meters.read_errors.increment(failed.into());
            if let Some(refusal) = refusal(&job.peer.member, error) {
                job.refuse(server, refusal);
            }
        }
    }
}
