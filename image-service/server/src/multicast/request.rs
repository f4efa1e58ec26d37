//! One node's request for a batch.

use std::sync::{Arc, OnceLock};

use lostwax_store::View;
use lostwax_wire::multicast::{Asker, Sharing};
use lostwax_wire::{ChunkIndex, DeploymentId, Reply, SessionId, Tag};

use crate::fleet::Member;

/// A node's unicast session. No method waits.
pub trait Line: Send + Sync {
    fn session(&self) -> SessionId;

    fn member(&self) -> &Member;

    fn reply(&self, tag: Tag, reply: Reply);

    /// Has a chunk of its view brought from the store into memory.
    fn read_ahead(&self, chunk: ChunkIndex);
}

pub(super) struct Request {
    pub line: Box<dyn Line>,
    pub view: Arc<View>,
    tag: Tag,
    image: [u8; 32],
    answer: OnceLock<Sharing>,
}

impl Request {
    /// None unless the deployment's view is in memory.
    pub fn new(line: Box<dyn Line>, tag: Tag) -> Option<Self> {
        Some(Self {
            view: line.member().view_in_memory()?,
            image: line.member().read(|record| record.image_identity()),
            line,
            tag,
            answer: OnceLock::new(),
        })
    }

    pub fn member(&self) -> &Member {
        self.line.member()
    }
}

impl Asker for Request {
    fn deployment(&self) -> DeploymentId {
        self.member().id
    }

    fn image(&self) -> [u8; 32] {
        self.image
    }

    fn request(&self) -> (SessionId, Tag) {
        (self.line.session(), self.tag)
    }

    fn shares(&self, chunk: ChunkIndex) -> bool {
        self.view.is_of_image(chunk)
    }

    /// A deployment that has ended while its request waited is given no key.
    fn answer(&self, answer: Sharing) {
        let is_alive = self.member().ensure_alive().is_ok();
        let _ = self
            .answer
            .set(if is_alive { answer } else { Sharing::Alone });
        self.repeat_answer();
    }

    fn repeat_answer(&self) {
        if let Some(answer) = self.answer.get() {
            self.line.reply(self.tag, Reply::Sharing(answer.clone()));
        }
    }
}
