//! Where a datagram waits while its deployment's record is read.
//!
//! If the store gives no answer, neither does the service. The node then sees a stall, and tries
//! another replica.

use std::collections::HashMap;
use std::{mem, thread};

use lostwax_wire::{DeploymentId, Rejection};
use parking_lot::{Condvar, Mutex};

use super::Server;
use super::receiver::{self, Unserved};
use super::socket::Route;

/// Any more are dropped, and a real node will send them again.
const SEATS: usize = 8192;
const SEATS_EACH: usize = 32;

#[derive(Default)]
pub struct Lobby {
    waiting: Mutex<Waiting>,
    entered: Condvar,
}

#[derive(Default)]
struct Waiting {
    parties: HashMap<DeploymentId, Vec<(Vec<u8>, Route)>>,
    seated: usize,
}

impl Lobby {
    pub fn seat(&self, id: DeploymentId, datagram: &[u8], from: Route) {
        let Waiting { parties, seated } = &mut *self.waiting.lock();
        if *seated < SEATS
            && let party = parties.entry(id).or_default()
            && party.len() < SEATS_EACH
        {
            party.push((datagram.into(), from));
            *seated += 1;
            self.entered.notify_one();
        }
    }

    fn take(&self) -> Waiting {
        let mut waiting = self.waiting.lock();
        self.entered.wait_while(&mut waiting, |it| it.seated == 0);
        mem::take(&mut waiting)
    }
}

pub fn serve_lobby(server: &Server) {
    loop {
        let mut parties = server.lobby.take().parties;
        let lookup = server.fleet.look_up(parties.keys().copied().collect());
        for (id, member) in lookup.answers {
            for (mut datagram, from) in parties.remove(&id).unwrap_or_default() {
                let rejection = match receiver::receive(server, &mut datagram, from) {
                    Err(Unserved::Rejected(rejection)) => rejection,
                    Err(Unserved::Unready(_)) if member.is_none() => Rejection::UnknownDeployment,
                    Ok(()) | Err(Unserved::Unready(_)) => continue,
                };
                receiver::reject(server, rejection, from);
            }
        }
        thread::sleep(lookup.pause);
    }
}
