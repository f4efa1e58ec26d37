//! The background copy's chunks from a multicast group.

use lostwax_hal::Datagrams;

use crate::map::Kind;
use crate::schedule::Scope;
use crate::{Engine, Service};

impl Engine {
    /// Says whether it has opened any datagram.
    ///
    /// A group goes at full speed and waits for its members. So a node takes part only with time
    /// that costs its guest nothing, and leaves whenever its copy is paced.
    pub(crate) fn share(&mut self, scope: Scope, service: &mut Service<impl Datagrams>) -> bool {
        let (layout, map, fetcher) = (&self.layout, &self.map, &self.filler.fetcher);
        let orders = service.orders();
        let is_unpaced = orders.is_some_and(|it| it.moderation.write_interval_ms == 0);
        let has_time = scope.copying && scope.free && scope.cpu_to_spare && is_unpaced;
        let room = has_time.then(|| fetcher.room_for_shared());
        service.share(room, |first| {
            let slots = map.unfilled(layout.slots_from(first), Kind::Data);
            let slots = slots.filter(|&slot| !fetcher.has(slot));
            slots.map(|slot| layout.chunk_of(slot))
        })
    }
}
