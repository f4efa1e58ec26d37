//! A moment at which the power fails, and the promises that must hold there.

use std::time::Duration;

use fastrand::Rng;
use lostwax_hal::Span;
use lostwax_sim::medium::{GARBAGE, Medium, Survivors};
use lostwax_sim::rig::Rig;
use lostwax_simulator::{Model, Server, Trace, View, WrongData};
use lostwax_wire::{Moderation, State};

use crate::Violation;
use crate::guest::Kind;
use crate::node::Node;

/// All that outlives a machine's power.
#[derive(Clone)]
pub struct Cut {
    pub view: &'static View,
    pub medium: Medium,
    pub server: Server,
    pub model: Model,
}

impl Cut {
    /// A new deployment, and a disk that is full of garbage.
    pub fn blank(view: &'static View, caching: bool) -> Self {
        Self {
            view,
            medium: Medium::new(view.disk_bytes, view.sector_bytes, caching),
            server: Server::new(view, Trace::default()),
            model: Model::new(view),
        }
    }

    /// What the next boot finds, with the service well again.
    pub fn aftermath(&self, survivors: Survivors) -> Self {
        let mut next = self.clone();
        next.medium = self.medium.after_power_cut(survivors);
        next.model.power_cut();
        let server = &mut next.server;
        (server.outage, server.loss_percent) = (None, 0);
        server.moderation = Moderation::default();
        next
    }

    /// Checks the disk as firmware would find it, and then what the hypervisor makes of it.
    pub fn check<R: Rig>(self, random: Rng) -> Result<(), Violation> {
        let (view, medium) = (self.view, &self.medium);
        match self.server.state {
            State::New => {
                let is_touched =
                    |&span: &Span| medium.peek(span) != [GARBAGE].repeat(span.length as usize);
                if let Some(span) = view.body().into_iter().find(is_touched) {
                    return Err(Violation::Premature(span));
                }
            }
            State::Streaming if view.tables().iter().all(|&table| medium.is_zero(table)) => {}
            State::Streaming => self.compare(view.body()).map_err(Violation::Bootable)?,
            State::Complete | State::Revoked => {
                return Ok(self.compare(view.tables().into_iter().chain(view.body()))?);
            }
        }
        self.resume::<R>(random)
    }

    /// The guest reads its tables, as a boot does, and the copy runs to its end.
    fn resume<R: Rig>(mut self, random: Rng) -> Result<(), Violation> {
        let view = self.view;
        (self.server.background_copy, self.server.released) = (true, true);
        let mut node = Node::<R>::boot(self, random, None, None)?;
        node.pause = Duration::from_millis(20);
        for table in view.tables() {
            node.guest.issue(&mut node.rig, Kind::Read, vec![table]);
        }
        node.run_until(|node| node.guest.in_flight() == 0 && node.has_left())?;
        check_finished(&node, view)
    }

    fn compare(&self, spans: impl IntoIterator<Item = Span>) -> Result<(), WrongData> {
        let mut spans = spans.into_iter();
        spans.try_for_each(|span| self.model.check_medium(&self.medium, span))
    }
}

/// A disk that the hypervisor has left needs nothing that is only in its cache.
pub fn check_finished<R>(node: &Node<R>, view: &View) -> Result<(), Violation> {
    let mut model = node.guest.model.borrow().clone();
    model.check_medium(&node.medium, view.whole())?;
    model.power_cut();
    let medium = node.medium.after_power_cut(Survivors::None);
    Ok(model.check_medium(&medium, view.whole())?)
}
