//! Multicast for nodes that copy one image at the same time.
//!
//! One thread runs the protocol's [`Scheduler`], and each group's batches are read and sent by a
//! thread of its own. So neither a slow store nor a full link delays another group, or any unicast.

mod options;
mod request;
mod sender;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use lostwax_wire::multicast::{Ask, MAX_WANTS, Scheduler, Sharing};
use lostwax_wire::{CHUNK_BYTES, Reply, Tag};
use metrics::{counter, describe_counter, describe_gauge, gauge};

use crate::threads::spawn;
pub use options::{Options, OptionsError};
pub use request::Line;
use request::Request;
use sender::{Outlet, Sender};

/// Any more are dropped, and their nodes ask again.
const MAX_WAITING: usize = 4096;

/// How often the scheduler looks at the time while a node waits, and while none does.
const TICK: Duration = Duration::from_millis(5);
const IDLE_TICK: Duration = Duration::from_secs(1);

/// The way to the scheduler. The default has none.
#[derive(Default)]
pub struct Multicast(Option<mpsc::SyncSender<(Arc<Request>, Ask)>>);

impl Multicast {
    /// Groups are sent to from the address at which nodes reach the service.
    pub fn start(options: &Options, wire: SocketAddr) -> Result<Self, OptionsError> {
        let Some(groups) = options.groups() else {
            return Ok(Self::default());
        };
        let outlet = Arc::new(options.outlet(wire)?);
        let (requests, inbox) = mpsc::sync_channel(MAX_WAITING);
        let run = move || schedule(Scheduler::new(groups), &inbox, &outlet);
        spawn("multicast", run).map_err(OptionsError::Socket)?;
        Ok(Self(Some(requests)))
    }

    /// Never waits. Returns the reply, unless it is to come later.
    pub fn ask(&self, line: Box<dyn Line>, tag: Tag, ask: Ask) -> Option<Reply> {
        let Some(requests) = &self.0 else {
            return Some(Reply::Sharing(Sharing::Off));
        };
        // Its node's own fetches will have the view read.
        let Some(request) = Request::new(line, tag) else {
            return Some(Reply::Sharing(Sharing::Alone));
        };
        if ask.wants.len() <= MAX_WANTS {
            let _ = requests.try_send((Arc::new(request), ask));
        }
        None
    }
}

fn schedule(
    mut scheduler: Scheduler<Request>,
    inbox: &mpsc::Receiver<(Arc<Request>, Ask)>,
    outlet: &Arc<Outlet>,
) {
    describe_gauge!("lostwax_multicast_groups", "Addresses that are in use");
    describe_gauge!("lostwax_multicast_members", "Nodes that share a copy");
    describe_counter!(
        "lostwax_multicast_stragglers_total",
        "Times that a group went on without a slow or silent member"
    );
    let groups = gauge!("lostwax_multicast_groups");
    let members = gauge!("lostwax_multicast_members");
    let stragglers = counter!("lostwax_multicast_stragglers_total");

    let (epoch, mut senders) = (Instant::now(), HashMap::new());
    loop {
        let first = match inbox.recv_timeout(if scheduler.is_holding() {
            TICK
        } else {
            IDLE_TICK
        }) {
            Err(RecvTimeoutError::Disconnected) => return,
            first => first.ok(),
        };
        let now = epoch.elapsed();
        for (request, ask) in first.into_iter().chain(inbox.try_iter().take(MAX_WAITING)) {
            if scheduler.ask(now, request.clone(), &ask) {
                let bytes = u64::from(ask.taken) * CHUNK_BYTES as u64;
                request.member().count(|it| it.multicast_bytes += bytes);
            }
        }
        for order in scheduler.poll(now) {
            let sender: &mut Sender = senders.entry(order.group).or_default();
            sender.submit(order, outlet);
        }
        let census = scheduler.census();
        groups.set(census.groups as f64);
        members.set(census.members as f64);
        stragglers.absolute(census.stragglers);
    }
}
