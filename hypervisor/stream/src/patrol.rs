//! The part of the conversation that is about the fence. The NIC's mediator does the rest.
//!
//! It runs whenever the [`Service`] does, so the rules stay current in every phase of a boot.

use alloc::boxed::Box;
use alloc::vec;
use core::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_wire::{
    Blob, CHUNK_BYTES, Client, Edition, Event, FenceStatus, Object, Reply, Request, Tag,
};

use crate::Service;

/// Shorter than the time between two knocks, so that each is answered.
const INTERVAL: Duration = Duration::from_millis(900);

#[derive(Default)]
pub(crate) struct Patrol {
    status: FenceStatus,
    due: Duration,
    call: Option<Tag>,
    /// The epoch in force, as the service was last told.
    told: u64,
    /// The highest epoch that has arrived. A replica that lags cannot bring older rules back.
    newest: u64,
    fetch: Option<Tag>,
    arrived: Option<Edition>,
    is_over: bool,
}

impl Patrol {
    pub fn poll(&mut self, now: Duration, client: &mut Client) {
        if self.call.is_none() && (now >= self.due || self.told != self.status.epoch) {
            self.call = Some(client.call(Request::Patrol(self.status)));
            (self.told, self.due) = (self.status.epoch, now + INTERVAL);
        }
    }

    /// Whether the host has yet to get new rules, or the service to hear that they are in force.
    pub fn is_busy(&self) -> bool {
        self.fetch.is_some() || self.arrived.is_some() || self.told != self.status.epoch
    }

    pub fn has_rules(&self) -> bool {
        self.newest > 0
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    /// Returns an event that is about something else.
    pub fn claim(&mut self, event: Event, client: &mut Client) -> Option<Event> {
        match event {
            Event::Reply(tag, reply) if self.call == Some(tag) => {
                self.call = None;
                match reply {
                    Reply::Epoch(Some(epoch)) => self.want(epoch, client),
                    Reply::Epoch(None) => self.close(client),
                    _ => {}
                }
            }
            Event::Fetched(Object::Rules { epoch }, blob) => {
                self.fetch = None;
                match decode(&blob).filter(|it| it.epoch == epoch) {
                    Some(edition) => (self.newest, self.arrived) = (epoch, Some(edition)),
                    None => log::warn!("the fence's rules of epoch {epoch} make no sense"),
                }
            }
            // They have changed again, and the next answer names the new ones.
            Event::FetchRefused(Object::Rules { .. }, _) => self.stop_fetching(client),
            other => return Some(other),
        }
        None
    }

    fn want(&mut self, epoch: u64, client: &mut Client) {
        if epoch > self.newest && self.fetch.is_none() && !self.is_over {
            self.fetch = Some(client.fetch(Object::Rules { epoch }, true));
        }
    }

    fn close(&mut self, client: &mut Client) {
        self.stop_fetching(client);
        if !self.is_over {
            log::warn!("the deployment is over, so its fence is closed");
            (self.is_over, self.arrived) = (true, Some(Edition::CLOSED));
        }
    }

    fn stop_fetching(&mut self, client: &mut Client) {
        if let Some(tag) = self.fetch.take() {
            client.forget(tag);
        }
    }
}

fn decode(blob: &Blob) -> Option<Edition> {
    let mut object: Box<[u8; CHUNK_BYTES]> = vec![0; CHUNK_BYTES].try_into().ok()?;
    blob.decode(&mut object).ok()?;
    Edition::decode(&object)
}

impl<T: Datagrams> Service<T> {
    /// For media that say `fence = yes`. The service refuses a node that differs from its record.
    pub fn with_fence(mut self, is_fenced: bool) -> Self {
        self.patrol = is_fenced.then(Patrol::default);
        self
    }

    pub fn is_fenced(&self) -> bool {
        self.patrol.is_some()
    }

    /// Rules that have arrived, once. The first are there when
    /// [`summons`](crate::Startup::summons) returns.
    pub fn take_rules(&mut self) -> Option<Edition> {
        self.patrol.as_mut()?.arrived.take()
    }

    /// What the service is told. The host sets the epoch once those rules are in force.
    pub fn fence_status(&mut self) -> Option<&mut FenceStatus> {
        self.patrol.as_mut().map(|patrol| &mut patrol.status)
    }
}
