//! A node that knows several image services.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_simulator::{Cable, Server, credentials};
use lostwax_stream::{Service, StartError, Startup};
use lostwax_wire::{Key, Rejection};

use crate::sim::{FakeClock, Machine, SECOND, SMALL};

type Outage = Option<(Range<Duration>, Option<Rejection>)>;

const DEAD: Outage = Some((Duration::ZERO..Duration::MAX, None));

struct Switch {
    cables: [Cable; 2],
    current: usize,
}

impl Datagrams for Switch {
    fn payload_bytes(&self) -> usize {
        self.cables[0].payload_bytes()
    }

    fn backlog(&self) -> usize {
        self.cables[0].backlog()
    }

    fn peers(&self) -> usize {
        self.cables.len()
    }

    fn turn_to(&mut self, peer: usize) {
        self.current = peer;
    }

    fn send(&mut self, now: Duration, payload: &[u8]) {
        self.cables[self.current].send(now, payload);
    }

    fn receive(&mut self, now: Duration, into: &mut [u8]) -> Option<usize> {
        self.cables[self.current].receive(now, into)
    }
}

fn connect(outages: [Outage; 2]) -> (Service<Switch>, [Rc<RefCell<Server>>; 2]) {
    let servers = outages.map(|outage| {
        let mut server = Machine::new(&SMALL).server().clone();
        server.outage = outage;
        Rc::new(RefCell::new(server))
    });
    let switch = Switch {
        cables: servers.clone().map(Cable::new),
        current: 0,
    };
    let service = Service::new(switch, credentials(), Key::new([1; 32]), 1);
    (service, servers)
}

#[test]
fn boot_media_are_stale_only_if_no_service_can_know_the_deployment() {
    let unknown = || {
        Some((
            Duration::ZERO..Duration::MAX,
            Some(Rejection::UnknownDeployment),
        ))
    };
    let late = Some((Duration::ZERO..30 * SECOND, None));
    let describe = |outages| {
        let (service, clock) = (&mut connect(outages).0, &FakeClock::default());
        Startup { service, clock }.describe().map(drop)
    };
    assert_eq!(describe([unknown(), late.clone()]), Ok(()));
    assert_eq!(describe([late, unknown()]), Ok(()));
    let stale = Err(StartError::UnknownDeployment);
    assert_eq!(describe([unknown(), unknown()]), stale);
}

#[test]
fn last_words_reach_whichever_service_lives() {
    for (outages, alive) in [([None, DEAD], 0), ([DEAD, None], 1)] {
        let (mut service, servers) = connect(outages);
        assert!(service.last_words(&FakeClock::default(), "oh".into(), 3 * SECOND));
        assert_eq!(servers[alive].borrow().error.as_deref(), Some("oh"));
    }
}
