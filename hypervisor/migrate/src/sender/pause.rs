//! The last round, with the guest stopped, and the source's side of the hand-over.

use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{DiskOp, Part};
use lostwax_wire::{Role, Step, Verdict};

use super::{Sender, Stage};
use crate::{Failure, Fence, LinkError, Record, Source};

/// A pause that has lasted this much longer than it should is given up.
const OVERRUN: Duration = Duration::from_secs(10);
/// The time that the destination has to get the hand-over, before we ask for the opposite.
const HEAD_START: Duration = Duration::from_secs(5);
const UNFENCING_TRIES: usize = 3;
/// For a disk that has failed a command to take another.
const RECOVERY: Duration = Duration::from_secs(2);

impl Sender {
    pub(super) fn pause(&mut self, node: &mut impl Source) -> Result<(), Failure> {
        let began = node.now();
        let parts = node.save(&mut self.ledger)?;
        let saved = node.now();
        self.enter(Step::Paused);
        self.courier.report(node, self.progress);
        let deadline = began + self.downtime + OVERRUN;
        let mut result = self.send_rest(node, &parts, deadline);
        if let (Ok(()), Role::Depart(_)) = (&result, self.role) {
            let fence = Fence::of(node.disk().info());
            result = self.hand_over(node, fence, [began, saved, deadline]);
            if result.is_ok() {
                self.stage = Stage::Gone;
                return Ok(());
            }
            let mut unfence = || self.has_disk(node) && fence.set(node.disk(), false).is_ok();
            if !(0..UNFENCING_TRIES).any(|_| unfence()) {
                log::error!("the disk's partition tables stay fenced until the node's next boot");
            }
        }
        node.revive(&parts);
        result?;
        self.progress.paused_ms = node.now().saturating_sub(began).as_millis() as u32;
        self.enter(Step::Resumed);
        (self.stage, self.ledger.is_shut) = (Stage::Delivering, false);
        Ok(())
    }

    fn send_rest(
        &mut self,
        node: &mut impl Source,
        parts: &[Part],
        deadline: Duration,
    ) -> Result<(), Failure> {
        node.harvest(&mut self.ledger)?;
        self.copier.absorb(&mut self.ledger);
        let state_bytes: usize = parts.iter().map(|part| part.bytes.len()).sum();
        self.progress.paused_bytes = self.copier.remaining_bytes() + state_bytes as u64;
        while !self.wait(node, deadline, |this, node| {
            this.copier.step(node, &mut this.link, &mut this.progress)
        })? {}
        self.progress.remaining_bytes = 0;
        for record in parts.iter().cloned().map(Record::Part).chain([Record::End]) {
            self.progress.memory_sent_bytes += self.send(node, &record, deadline)? as u64;
        }
        Ok(())
    }

    /// Fails only once it is certain that the destination will not run the instance.
    fn hand_over(
        &mut self,
        node: &mut impl Source,
        fence: Fence,
        [began, saved, deadline]: [Duration; 3],
    ) -> Result<(), Failure> {
        node.serve();
        fence.set(node.disk(), true)?;
        self.wait(node, deadline, |this, node| {
            this.expect(node, &Record::Ready)
        })?;
        // From `Go` on only the service can end the pause, so it must have been there during it.
        self.wait(node, deadline, |this, node| {
            match this.courier.report(node, this.progress) {
                true => Poll::Ready(Ok(())),
                false => Poll::Pending,
            }
        })?;
        let now = node.now();
        self.progress.paused_ms = now.saturating_sub(began).as_millis() as u32;
        self.link.push(&Record::Go {
            elapsed_us: now.saturating_sub(saved).as_micros() as u64,
            progress: self.progress,
        })?;
        let mut doubt = None;
        loop {
            node.serve();
            match (node.verdict(), &doubt) {
                (Verdict::Committed, _) => return Ok(()),
                (Verdict::Aborted, _) => return Err(doubt.unwrap_or(Failure::Ended)),
                (Verdict::Open, Some(failure)) => self.courier.abort(node, failure),
                (Verdict::Open, None) => {
                    self.courier.report(node, self.progress);
                    doubt = match self.link.flush(node.pipe()) {
                        Poll::Ready(Err(error @ LinkError::Closed(_))) => Some(error.into()),
                        _ => (node.now() >= now + HEAD_START).then_some(Failure::Overdue),
                    };
                }
            }
        }
    }

    /// Whether the disk takes operations, which a fence would wait for without end.
    fn has_disk(&mut self, node: &mut impl Source) -> bool {
        while self.copier.abandon(node).is_pending() {
            node.serve();
        }
        let deadline = node.now() + RECOVERY;
        node.disk().start(DiskOp::Flush);
        while node.disk().poll().is_pending() {
            if node.now() >= deadline && node.disk().recall() {
                return false;
            }
            node.serve();
        }
        true
    }

    fn send(
        &mut self,
        node: &mut impl Source,
        record: &Record,
        deadline: Duration,
    ) -> Result<usize, Failure> {
        let bytes = self.link.push(record)?;
        self.wait(node, deadline, |this, node| {
            this.link.flush(node.pipe()).map_err(Into::into)
        })?;
        Ok(bytes)
    }

    fn wait<N: Source, T>(
        &mut self,
        node: &mut N,
        deadline: Duration,
        mut step: impl FnMut(&mut Self, &mut N) -> Poll<Result<T, Failure>>,
    ) -> Result<T, Failure> {
        loop {
            if node.verdict() != Verdict::Open {
                return Err(Failure::Ended);
            } else if node.now() >= deadline {
                return Err(Failure::Overdue);
            } else if let Poll::Ready(result) = step(self, node) {
                return result;
            }
            node.serve();
        }
    }
}
