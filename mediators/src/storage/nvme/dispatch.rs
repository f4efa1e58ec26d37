//! Giving the guest's commands to the controller.

use core::time::Duration;

use lostwax_hal::{Clock, Gate, GuestMemory, Registers, Verdict};

use super::Nvme;
use super::admin::{self, Change, Plan};
use super::command::Command;
use super::io::Context;
use super::life::Phase;
use super::regs::{ADMIN, Doorbell};
use super::ring::Submissions;
use super::traffic::{Flow, Traffic};

/// The most admin commands that one call passes. Their completions bring the next call.
const BUDGET: usize = 32;

/// The longest that the guest's CPU is kept at a register, for work of ours that is usually brief.
pub const STALL: Duration = Duration::from_secs(1);

impl<R: Registers, M: GuestMemory, C: Clock> Nvme<R, M, C> {
    pub(super) fn release_held(&mut self, gate: &mut dyn Gate) {
        self.dispatch_admin();
        self.io.cancel_withdrawn(gate);
        self.shutdown.ask(gate);
        // What the guest is owed must reach the disk all the same.
        self.shutdown.persist();
        self.cache_off.ask(gate);
        if self.cache_off.is_raised() {
            self.dispatch_admin();
            self.io.cancel_withdrawn(gate);
        }
        if let Some(traffic) = self.traffic.as_mut().filter(|_| self.usable) {
            let now = self.clock.now();
            traffic.settle(&self.guest, &self.controller, &mut self.io, now);
        }
        self.log_unlogged(gate.dma_log());
        let is_draining = self.traffic.as_ref().is_some_and(Traffic::is_draining);
        // A write that was passed during a shutdown would look durable, and need not be.
        if self.usable && !self.shutdown.is_raised() && !is_draining {
            let context = Context {
                guest: &self.guest,
                namespace: self.namespace,
                caching: self.caching,
                sink: self.worker.pair.sink(),
            };
            self.io
                .release(&context, &self.controller, gate, self.clock.now());
        }
    }

    /// Admin commands keep their order.
    pub(super) fn dispatch_admin(&mut self) {
        if !matches!(self.phase, Phase::Running) {
            return;
        }
        self.follow_admin();
        for _ in 0..BUDGET {
            let idle = |admin: &&mut admin::AdminQueue| self.usable && admin.watched.is_none();
            let Some(admin) = self.admin.as_mut().filter(idle) else {
                return;
            };
            let next = admin.waiting.take();
            let Some(command) = next.or_else(|| admin.submissions.take(&self.guest)) else {
                return;
            };
            let decision = self.decide(command);
            let Some(admin) = &mut self.admin else {
                return;
            };
            let Some((sent, change)) = decision else {
                admin.waiting = Some(command);
                return;
            };
            admin.watched = change.map(|change| (command.id, change));
            admin.pass(&self.guest, sent.with_id(command.id));
            if let Some(traffic) = &mut self.traffic {
                traffic.unlogged.push((ADMIN, sent));
            }
            self.controller
                .ring(Doorbell::Submitted(ADMIN), admin.submissions.passed);
        }
    }

    /// What to send in a command's name, and what to watch for. `None` while the gate holds it.
    fn decide(&mut self, command: Command) -> Option<(Command, Option<Change>)> {
        let our_queue = self.worker.pair.queue;
        let sent = match admin::plan(&self.guest, command, &self.identity, our_queue) {
            Plan::Send(sent) => sent,
            Plan::Refuse => admin::refusal(),
            Plan::Watch(_, Change::NewQueue(queue, _)) if self.io.exists(queue) => admin::refusal(),
            Plan::Watch(sent, change) => {
                // The guest must not hear of that completion until we have changed it.
                if let Change::QueueCounts(_) = change {
                    self.vector.mask(&self.controller);
                    self.admin_used_at = self.clock.now();
                }
                return Some((sent, Some(change)));
            }
            Plan::DeleteQueue(deleted) => {
                self.remove_queues(|queue| queue == deleted);
                command
            }
            // Passing a stand-in takes a tail that is known.
            Plan::Abort { .. } if !self.is_settled() => command,
            Plan::Abort { queue, id } => {
                self.io
                    .abort(&self.guest, &self.controller, self.namespace, queue, id);
                command
            }
            Plan::ShareVector => {
                self.admin.as_mut()?.shares_vector = true;
                command
            }
            Plan::CacheOff => self.turn_cache_off(command)?,
        };
        Some((sent, None))
    }

    pub(super) fn remove_queues(&mut self, which: impl Fn(u16) -> bool) {
        self.io.remove(&which);
        if let Some(traffic) = &mut self.traffic {
            traffic.remove(which);
        }
    }

    fn add_queue(&mut self, queue: u16, submissions: Submissions) {
        self.io.add(queue, submissions);
        let pair = self.admin.as_ref().and_then(|it| it.setup.pair(queue));
        let rings = pair.and_then(|pair| self.rings(pair).ok());
        if let Some((traffic, (_, completions))) = self.traffic.as_mut().zip(rings) {
            traffic.flows.insert(queue, Flow::new(completions));
        }
    }

    fn turn_cache_off(&mut self, command: Command) -> Option<Command> {
        if self.caching {
            self.caching = false;
            self.io.recall();
        }
        self.cache_off.raise();
        let sent = match self.cache_off.verdict? {
            Verdict::Hold => return None,
            Verdict::Fail => admin::refusal(),
            Verdict::Pass | Verdict::Served => command,
        };
        self.cache_off.lower();
        Some(sent)
    }

    fn follow_admin(&mut self) {
        let Some(admin) = &mut self.admin else {
            return;
        };
        let (change, is_watching) = (admin.follow(&self.guest), admin.watched.is_some());
        match change {
            Some(Change::NewQueue(queue, submissions)) => self.add_queue(queue, submissions),
            Some(Change::CacheOn) => self.caching = self.identity.has_write_cache(),
            _ => {}
        }
        if self.vector.is_masked()
            && (!is_watching || self.clock.now() > self.admin_used_at + STALL)
        {
            self.vector.unmask(&self.controller);
        }
    }
}
