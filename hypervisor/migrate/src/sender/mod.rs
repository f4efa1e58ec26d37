//! The sending end, while the guest runs: the offer, and the rounds of pre-copy.

mod halt;
mod pause;

use alloc::string::String;
use alloc::vec::Vec;
use core::task::{Poll, ready};
use core::time::Duration;

use lostwax_hal::DiskOp;
use lostwax_wire::{Errand, Nonce, Progress, Role, Step, TransferKey, Verdict};

use crate::copier::Copier;
use crate::pace::Pace;
use crate::{Courier, FORMAT, Failure, Ledger, Link, LinkError, Offer, Record, Source};

/// How long the connection outlasts a failure that the service has not heard of. Else the other end
/// would blame the network first.
pub(crate) const LINGER: Duration = Duration::from_secs(3);

/// What the host is to do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Want {
    /// Poll again, as soon as there is time.
    Time,
    /// The same, but only a device or the other end can help.
    Patience,
    /// Stop every CPU, and call [`Sender::halted`].
    Halt,
    /// The ledger and the tracking of memory are of no more use, and the instance is still here.
    /// The host polls on until the sender [is done](Sender::is_done).
    Release,
}

enum Stage {
    Calling(Vec<u8>),
    Offered,
    Arming,
    /// The gate is shut, for the end of a round.
    Draining,
    Copying,
    Syncing,
    /// The guest runs again, and the service has yet to say that it has everything.
    Delivering,
    Reporting,
    Failed(Failure, Duration),
    Done,
    Gone,
}

pub struct Sender {
    stage: Stage,
    role: Role,
    key: TransferKey,
    link: Link,
    courier: Courier,
    ledger: Ledger,
    copier: Copier,
    pace: Pace,
    downtime: Duration,
    progress: Progress,
    round_began: Duration,
    /// When the guest was last let go, and since when it has been in the way of a halt's purpose.
    released: Duration,
    restless_since: Option<Duration>,
    last_halt: Duration,
}

impl Sender {
    /// The connection must be on its way. `nonce` must be fresh randomness.
    pub fn new(errand: &Errand, offer: &Offer, nonce: Nonce) -> Self {
        let ram = offer.instance.as_ref().map(|it| it.ram.clone());
        let ledger = Ledger::new(ram.unwrap_or_default(), offer.disk.bytes);
        let downtime = Duration::from_millis(errand.downtime_ms.into());
        Self {
            stage: Stage::Calling(offer.to_bytes()),
            role: errand.role,
            key: errand.key.clone(),
            link: Link::call(errand.transfer, &errand.key, nonce),
            courier: Courier::new(errand.transfer),
            copier: Copier::new(&ledger),
            pace: Pace::new(downtime),
            downtime,
            progress: Progress {
                memory_bytes: ledger.ram.iter().map(|it| it.end - it.start).sum(),
                disk_bytes: offer.disk.bytes,
                ..Progress::default()
            },
            ledger,
            round_began: Duration::ZERO,
            released: Duration::ZERO,
            restless_since: None,
            last_halt: Duration::ZERO,
        }
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    pub fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done)
    }

    /// Whether the instance is elsewhere, and must never run here again.
    pub fn is_gone(&self) -> bool {
        matches!(self.stage, Stage::Gone)
    }

    /// Gives up for a reason of the host's, unless the copy is over.
    pub fn refuse(&mut self, now: Duration, reason: String) {
        if self.is_copying() {
            self.fail(now, reason.into());
        }
    }

    /// Does a bounded slice of work.
    pub fn poll(&mut self, node: &mut impl Source) -> Want {
        node.serve();
        if self.is_copying() {
            self.progress.remaining_bytes = self.copier.remaining_bytes();
            self.courier.report(node, self.progress);
        }
        match self.advance(node) {
            Poll::Ready(Ok(want)) => want,
            Poll::Pending => Want::Patience,
            Poll::Ready(Err(failure)) => {
                self.fail(node.now(), failure);
                Want::Time
            }
        }
    }

    fn is_copying(&self) -> bool {
        use Stage::*;
        !matches!(
            self.stage,
            Delivering | Reporting | Failed(..) | Done | Gone
        )
    }

    fn fail(&mut self, now: Duration, failure: Failure) {
        log::warn!("the instance stays here: {failure}");
        self.ledger.is_shut = false;
        self.stage = Stage::Failed(failure, now);
    }

    fn advance(&mut self, node: &mut impl Source) -> Poll<Result<Want, Failure>> {
        let now = node.now();
        if self.is_copying() && node.verdict() != Verdict::Open {
            return Poll::Ready(Err(Failure::Ended));
        }
        self.stage = match &mut self.stage {
            Stage::Calling(offer) => {
                ready!(self.link.shake(node.pipe(), |_| Some(self.key.clone())))?;
                self.link
                    .push(&Record::Offer(FORMAT, core::mem::take(offer)))?;
                Stage::Offered
            }
            Stage::Offered => {
                ready!(self.expect(node, &Record::Accept))?;
                Stage::Arming
            }
            Stage::Arming | Stage::Draining => return self.want_halt(node).map_ok(|()| Want::Halt),
            Stage::Copying
                if self
                    .pace
                    .hold_after(now.saturating_sub(self.released))
                    .is_some() =>
            {
                return Poll::Ready(Ok(Want::Halt));
            }
            Stage::Copying => return self.copy(node).map_ok(|()| Want::Time),
            Stage::Syncing => {
                ready!(self.copier.settle(node))?;
                ready!(self.expect(node, &Record::Synced))?;
                let bytes = core::mem::take(&mut self.copier.data_bytes);
                self.pace
                    .measure(bytes, now.saturating_sub(self.round_began));
                self.ledger.is_shut = true;
                Stage::Draining
            }
            _ => return self.wind_up(node),
        };
        Poll::Ready(Ok(Want::Time))
    }

    fn copy(&mut self, node: &mut impl Source) -> Poll<Result<(), Failure>> {
        if ready!(self.copier.step(node, &mut self.link, &mut self.progress))? {
            self.link.push(&Record::Sync)?;
            // So that the flush of the fence finds little to do.
            if let Role::Depart(_) = self.role {
                self.copier.start(node, DiskOp::Flush);
            }
            self.stage = Stage::Syncing;
        }
        Poll::Ready(Ok(()))
    }

    fn wind_up(&mut self, node: &mut impl Source) -> Poll<Result<Want, Failure>> {
        let is_over = match &self.stage {
            Stage::Gone => return Poll::Pending,
            Stage::Delivering => {
                if self.expect(node, &Record::Ready)?.is_ready() {
                    self.stage = Stage::Reporting;
                }
                false
            }
            Stage::Reporting => self.courier.report(node, self.progress),
            Stage::Failed(failure, since) => {
                self.courier.abort(node, failure);
                if node.now() >= *since + LINGER {
                    node.hang_up();
                }
                ready!(self.copier.abandon(node));
                node.verdict() != Verdict::Open
            }
            _ => true,
        };
        if is_over {
            node.hang_up();
            self.stage = Stage::Done;
        }
        Poll::Ready(Ok(Want::Release))
    }

    fn expect(&mut self, node: &mut impl Source, wanted: &Record) -> Poll<Result<(), Failure>> {
        ready!(self.link.flush(node.pipe()))?;
        Poll::Ready(match ready!(self.link.pull(node.pipe()))? {
            record if record == *wanted => Ok(()),
            Record::Abort(reason) => Err(reason.into()),
            _ => Err(LinkError::Nonsense.into()),
        })
    }

    fn has_memory(&self) -> bool {
        self.progress.memory_bytes > 0
    }

    fn enter(&mut self, step: Step) {
        self.progress.step = step;
    }
}
