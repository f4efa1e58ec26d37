//! Plain ATA over Ethernet, read-only. It has no connections: each frame is answered by itself.

mod bits;
mod identify;
mod link;
mod target;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;

use lostwax_store::AoeAddress;

use super::catalog::{Catalog, POLL_INTERVAL};
use super::meters::Meters;
use super::offer::Offer;
use link::Link;
pub use link::LinkError;
use target::{Request, Target};

/// They share the socket, so that a read that waits for the store holds up no other.
const WORKERS: usize = 8;

/// More than any request that is served. A write is refused by its header alone.
const REQUEST_BYTES: usize = 2048;

struct Server {
    link: Link,
    catalog: Arc<Catalog>,
    meters: Meters,
}

/// Serves until the process ends.
pub fn start(interface: &str, catalog: Arc<Catalog>) -> Result<(), LinkError> {
    let server = Arc::new(Server {
        link: Link::open(interface)?,
        catalog,
        meters: Meters::new("aoe"),
    });
    for _ in 0..WORKERS {
        let server = server.clone();
        crate::threads::spawn("aoe", move || server.answer())?;
    }
    Ok(crate::threads::spawn("aoe-announce", move || {
        server.announce()
    })?)
}

impl Server {
    fn answer(&self) {
        let mut buffer = [0; REQUEST_BYTES];
        loop {
            // An interface that goes down says so once. Frames come again when it is back.
            let Ok(frame) = self.link.receive(&mut buffer) else {
                continue;
            };
            let Some(request) = Request::parse(frame, self.link.port()) else {
                continue;
            };
            for (address, disk) in self.catalog.aoe(|address| request.is_for(address)) {
                if let Some(answer) = self.target(address, &disk).answer(&request) {
                    self.send(&answer);
                }
            }
        }
    }

    /// Tells the network of each disk that is new, and of all when the port has changed.
    fn announce(&self) {
        let mut announced = BTreeMap::new();
        let mut attached = true;
        loop {
            let refreshed = self.link.refresh();
            if let (true, Err(error)) = (attached, &refreshed) {
                tracing::warn!("AoE has lost its interface: {error}");
            }
            attached = refreshed.is_ok();
            let before = std::mem::take(&mut announced);
            for (address, disk) in self.catalog.aoe(|_| attached) {
                let target = self.target(address, &disk);
                let frame = target.announcement();
                if before.get(&address) == Some(&frame) || self.send(&frame) {
                    announced.insert(address, frame);
                }
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn target<'a>(&'a self, address: AoeAddress, disk: &'a Offer) -> Target<'a> {
        Target {
            port: self.link.port(),
            address,
            disk,
            meters: &self.meters,
        }
    }

    /// Tells whether the frame left.
    fn send(&self, frame: &[u8]) -> bool {
        let sent = self.link.send(frame).unwrap_or(0);
        self.meters.sent_bytes.increment(sent as u64);
        sent > 0
    }
}
