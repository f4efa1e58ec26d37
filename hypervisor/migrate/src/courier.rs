//! Keeping the image service told, which is also how a node hears that a transfer is over.

use alloc::string::ToString;
use core::mem::{self, Discriminant};
use core::time::Duration;

use lostwax_wire::{Progress, Request, Step, TransferId};

use crate::{Failure, Node};

const INTERVAL: Duration = Duration::from_millis(500);
/// A service that has answered this lately will probably decide a hand-over at once.
const FRESH: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Courier {
    pub(crate) transfer: TransferId,
    /// What was last sent, and when.
    sent: Option<(Subject, Duration)>,
    /// When the last question that has had an answer was sent.
    heard: Option<Duration>,
}

type Subject = (Discriminant<Request>, Option<Step>);

impl Courier {
    pub fn new(transfer: TransferId) -> Self {
        Self {
            transfer,
            sent: None,
            heard: None,
        }
    }

    /// Says whether the service has heard of this step.
    pub fn report(&mut self, node: &mut impl Node, progress: Progress) -> bool {
        let transfer = self.transfer;
        self.say(node, Request::Progress { transfer, progress })
    }

    pub(crate) fn abort(&mut self, node: &mut impl Node, failure: &Failure) {
        let (transfer, cause) = (self.transfer, failure.to_string());
        self.say(node, Request::Abort { transfer, cause });
    }

    /// Sends a new subject at once, and the same one again a while after its answer.
    pub(crate) fn say(&mut self, node: &mut impl Node, request: Request) -> bool {
        let step = match &request {
            Request::Progress { progress, .. } => Some(progress.step),
            _ => None,
        };
        let (subject, now) = ((mem::discriminant(&request), step), node.now());
        let same = self.sent.filter(|(sent, _)| *sent == subject);
        let is_heard = same.is_some() && node.is_answered();
        if node.is_answered() {
            self.heard = self.sent.map(|(_, at)| at);
        }
        if same.is_none_or(|(_, at)| is_heard && now >= at + INTERVAL) {
            node.ask(request);
            self.sent = Some((subject, now));
        }
        is_heard
    }

    pub(crate) fn is_in_touch(&self, now: Duration) -> bool {
        self.heard.is_some_and(|at| now < at + FRESH)
    }
}
