//! The network between a node and its service.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use lostwax_hal::Datagrams;
use lostwax_wire::{Message, Packet, Rejection, Session, SessionId};

use crate::{Server, credentials};

const DATAGRAM_BYTES: usize = 1472;

/// One boot's path to the server, which answers at once.
pub struct Cable {
    server: Rc<RefCell<Server>>,
    sessions: HashMap<SessionId, Session>,
    answers: VecDeque<Vec<u8>>,
    random: Rng,
}

impl Cable {
    pub fn new(server: Rc<RefCell<Server>>) -> Self {
        Self {
            server,
            sessions: HashMap::new(),
            answers: VecDeque::new(),
            random: Rng::with_seed(0),
        }
    }
}

impl Datagrams for Cable {
    fn payload_bytes(&self) -> usize {
        DATAGRAM_BYTES
    }

    fn backlog(&self) -> usize {
        512
    }

    fn send(&mut self, now: Duration, payload: &[u8]) {
        let mut server = self.server.borrow_mut();
        if let Some((time, rejection)) = &server.outage
            && time.contains(&now)
        {
            self.sessions.clear();
            return self.answers.extend(rejection.map(|r| r.datagram().into()));
        }
        let loss_percent = server.loss_percent;
        match Packet::parse(&mut payload.to_vec()).unwrap() {
            Packet::Hello(hello) => {
                let id = SessionId(self.random.u32(..));
                let (welcome, session) = hello.accept(&credentials().key, id, [0; 32]).unwrap();
                self.sessions.insert(id, session);
                self.answers.push_back(welcome.datagram().into());
            }
            Packet::Sealed(sealed) => {
                let Some(session) = self.sessions.get_mut(&sealed.session()) else {
                    let rejection = Rejection::UnknownSession;
                    return self.answers.push_back(rejection.datagram().into());
                };
                let Message { tag, body } = session.open(sealed).unwrap();
                for body in server.respond(body) {
                    let buffer = &mut [0; DATAGRAM_BYTES];
                    let datagram = session.seal(&Message { tag, body }, buffer).unwrap();
                    if self.random.u8(..100) >= loss_percent {
                        self.answers.push_back(datagram.into());
                    }
                }
            }
            other => panic!("a node sent {other:?}"),
        }
    }

    fn receive(&mut self, _: Duration, into: &mut [u8]) -> Option<usize> {
        let datagram = self.answers.pop_front()?;
        into[..datagram.len()].copy_from_slice(&datagram);
        Some(datagram.len())
    }
}
