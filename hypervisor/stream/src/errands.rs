//! The part of the conversation that is about transfers. The migration engine does the rest.

use core::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_wire::{Errand, Reply, Request, Tag, TransferId, Verdict};

use crate::Service;

#[derive(Default)]
pub(crate) struct Errands {
    offered: Option<Errand>,
    /// The service names a transfer for as long as it is open, which may be after our part in it.
    last_taken: Option<TransferId>,
    /// The question about that one that has no answer yet.
    question: Option<Tag>,
    verdict: Option<Verdict>,
}

impl Errands {
    pub fn offer(&mut self, errand: Option<Errand>) {
        self.offered = errand.filter(|it| Some(it.transfer) != self.last_taken);
    }

    /// Returns a reply that is to another question.
    pub fn claim(&mut self, tag: Tag, reply: Reply) -> Option<Reply> {
        if self.question.take_if(|it| *it == tag).is_none() {
            return Some(reply);
        }
        if let Reply::Verdict(verdict @ (Verdict::Committed | Verdict::Aborted)) = reply {
            self.verdict.get_or_insert(verdict);
        }
        None
    }
}

impl<T: Datagrams> Service<T> {
    /// The errand that the service has given, once. Questions are about this one from now on.
    pub fn take_errand(&mut self) -> Option<Errand> {
        let errand = self.errands.offered.take()?;
        self.forget_question();
        (self.errands.last_taken, self.errands.verdict) = (Some(errand.transfer), None);
        Some(errand)
    }

    /// Asks about the transfer, in place of any earlier question.
    pub fn ask(&mut self, request: Request) {
        self.forget_question();
        self.errands.question = Some(self.call(request));
    }

    pub fn is_answered(&self) -> bool {
        self.errands.question.is_none()
    }

    pub fn verdict(&self) -> Verdict {
        self.errands.verdict.unwrap_or(Verdict::Open)
    }

    /// Takes what has come, and sends what is due.
    pub fn serve(&mut self, now: Duration) {
        self.receive(now);
        self.transmit(now);
    }

    fn forget_question(&mut self) {
        if let Some(tag) = self.errands.question.take() {
            self.forget(tag);
        }
    }
}
