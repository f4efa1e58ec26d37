//! Our one operation at the disk, and what follows from its success or failure.

use core::task::Poll;
use core::time::Duration;

use lostwax_hal::{Disk, DiskError, DiskOp};
use lostwax_wire::Stall;

use crate::Engine;
use crate::fetch::Purpose;
use crate::fill::{Fill, Source};
use crate::schedule::Scope;
use crate::setback::{Retry, retry_time};

/// An operation that takes longer shows as a stall.
const HUNG: Duration = Duration::from_secs(10);

/// Whose operation the disk is carrying out.
pub(crate) enum Owner {
    Filler(Fill, Purpose),
    Committer,
    Serving,
    Phase,
}

pub(crate) struct Job {
    owner: Owner,
    op: DiskOp,
    /// Whether its time counts towards the background's share.
    charged: bool,
    began: Duration,
    last_polled: Duration,
}

/// An owner whose operation failed has not moved on, so it will offer the same one again.
#[derive(Default)]
pub(crate) struct Retries {
    pub committer: Retry,
    pub serving: Retry,
    pub phase: Retry,
}

impl Engine {
    pub(crate) fn running_op(&self) -> Option<DiskOp> {
        self.job.as_ref().map(|job| job.op)
    }

    pub(crate) fn is_disk_failing(&self) -> bool {
        let retries = &self.retries;
        let retries = [&retries.committer, &retries.serving, &retries.phase];
        retries.into_iter().any(Retry::is_set) || self.filler.setbacks.has(Stall::Disk)
    }

    pub(crate) fn is_disk_hung(&self) -> bool {
        matches!(&self.job, Some(job) if self.now >= job.began + HUNG)
    }

    /// Says whether an operation began or ended.
    pub(crate) fn use_disk(&mut self, scope: Scope, disk: &mut dyn Disk) -> bool {
        let began = self.job.is_none()
            && (scope.demanded || scope.disk_available)
            && !self.phase.is_released()
            && self.begin_job(scope, disk);
        self.await_job(disk) || began
    }

    fn begin_job(&mut self, scope: Scope, disk: &mut dyn Disk) -> bool {
        let Some((owner, op)) = self.choose(scope, disk.buffer()) else {
            return false;
        };
        disk.start(op);
        self.served_last = matches!(owner, Owner::Serving);
        self.job = Some(Job {
            owner,
            op,
            charged: !self.served_last && (scope.starved || !scope.free),
            began: self.now,
            last_polled: self.now,
        });
        true
    }

    fn await_job(&mut self, disk: &mut dyn Disk) -> bool {
        let Some(mut job) = self.job.take() else {
            return false;
        };
        let Poll::Ready(result) = disk.poll() else {
            job.last_polled = self.now;
            self.job = Some(job);
            return false;
        };
        if job.charged {
            // It ended at some time between the last two polls, which a busy guest keeps far apart.
            let ended = (job.last_polled + self.now) / 2;
            self.pace.disk.charge(ended.saturating_sub(job.began));
        }
        if let Owner::Filler(_, Purpose::Background) = job.owner {
            self.pace.wrote();
        }
        match result {
            Ok(()) => self.succeeded(job, disk.buffer()),
            Err(error) => self.failed(job, error),
        }
        true
    }

    fn succeeded(&mut self, job: Job, buffer: &[u8]) {
        let was_failing = self.is_disk_failing();
        if job.op == DiskOp::Flush {
            self.writes.flushed(job.began);
        }
        match job.owner {
            Owner::Filler(fill, _) => {
                if fill.source == Source::Erased {
                    self.writes.note_unflushed();
                }
                if self.filler.done(fill, &mut self.map, &self.layout) {
                    self.writes.owed = self.committer.upcoming();
                }
            }
            Owner::Committer => {
                if self.committer.done(&mut self.map) {
                    self.writes.forget_durable(&self.map);
                    self.retries.committer.clear();
                }
            }
            Owner::Phase => {
                self.phase.done(&self.layout, buffer);
                self.retries.phase.clear();
            }
            Owner::Serving => {
                self.serving.iter_mut().for_each(|s| s.done(buffer));
                self.retries.serving.clear();
            }
        }
        if was_failing && !self.is_disk_failing() {
            log::info!("the disk works again");
        }
    }

    fn failed(&mut self, job: Job, error: DiskError) {
        if !self.is_disk_failing() {
            log::warn!("{error}; trying again until it works");
        }
        let due = retry_time(job.began, self.now);
        match job.owner {
            Owner::Filler(fill, _) => self.filler.failed(fill, due),
            Owner::Committer => self.retries.committer.set(due),
            Owner::Phase => self.retries.phase.set(due),
            Owner::Serving => self.retries.serving.set(due),
        }
        if job.op == DiskOp::Flush {
            self.distrust_cache();
        }
    }

    /// A later flush that succeeds says nothing of what this one failed to store.
    fn distrust_cache(&mut self) {
        self.committer.flush_failed(&mut self.map);
        let written = self.writes.flush_failed();
        self.filler.start_over(written, &mut self.map, &self.layout);
        self.phase.flush_failed(&self.map);
        self.waiters.start_over();
        if let Some(serving) = &mut self.serving {
            serving.flush_failed();
        }
    }
}
