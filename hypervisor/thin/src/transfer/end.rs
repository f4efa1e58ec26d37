//! This machine as one end of a transfer.

use alloc::string::String;
use core::time::Duration;

use lostwax_hal::{Clock, Disk, Pipe};
use lostwax_mediators::storage::Mediator;
use lostwax_migrate::Node;
use lostwax_stream::Service;
use lostwax_udp::Udp;
use lostwax_wire::{Nonce, Request, Role, Verdict};

use crate::machine::clock::Tsc;
use crate::machine::random;
use crate::nic;

/// Where a destination listens.
const PORT: u16 = 7470;

/// `R` is what its role needs besides.
pub struct End<'a, R> {
    pub service: &'a mut Service<Udp>,
    pub disk: &'a mut dyn Mediator,
    pub role: R,
}

pub fn nonce() -> Result<Nonce, String> {
    random::bytes().ok_or_else(|| random::LACKING.into())
}

/// Begins the connection that an errand needs.
pub fn open(service: &mut Service<Udp>, role: Role) {
    let (udp, now) = (service.transport(), Tsc.now());
    let port = random::word().unwrap_or_default() as u16;
    match role {
        Role::Arrive => udp.accept(now, PORT),
        Role::Depart(address) => {
            udp.connect(now, core::net::SocketAddrV4::new(address, PORT), port)
        }
        _ => udp.connect(now, udp.peer(), port),
    }
}

impl<R> Node for End<'_, R> {
    fn now(&self) -> Duration {
        Tsc.now()
    }

    fn serve(&mut self) {
        self.service.serve(Tsc.now());
        nic::keep_fence(self.service);
    }

    fn pipe(&mut self) -> &mut dyn Pipe {
        self.service.transport()
    }

    fn hang_up(&mut self) {
        self.service.transport().hang_up(Tsc.now());
    }

    fn ask(&mut self, request: Request) {
        self.service.ask(request);
    }

    fn is_answered(&self) -> bool {
        self.service.is_answered()
    }

    fn verdict(&self) -> Verdict {
        self.service.verdict()
    }

    fn disk(&mut self) -> &mut dyn Disk {
        self.disk
    }
}
