//! The network between a node and its service.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddrV4;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use lostwax_hal::Datagrams;
use lostwax_wire::{Message, Packet, Rejection, Reply, Request, Response, Session, SessionId};

use crate::rack::Mail;
use crate::{Port, Rack, Server, credentials};

const DATAGRAM_BYTES: usize = 1472;
pub(crate) const BACKLOG: usize = 512;

/// One boot's path to the server, which answers at once.
pub struct Cable {
    server: Rc<RefCell<Server>>,
    sessions: HashMap<SessionId, Session>,
    answers: VecDeque<Vec<u8>>,
    random: Rng,
    port: Option<(Rc<RefCell<Rack>>, usize)>,
}

impl Cable {
    pub fn new(server: Rc<RefCell<Server>>) -> Self {
        Self {
            server,
            sessions: HashMap::new(),
            answers: VecDeque::new(),
            random: Rng::with_seed(0),
            port: None,
        }
    }

    /// Gives it the rack's next port, and so multicast.
    pub fn plug_into(&mut self, rack: &Rc<RefCell<Rack>>) {
        let ports = &mut rack.borrow_mut().ports;
        self.port = Some((rack.clone(), ports.len()));
        ports.push(Port::default());
    }

    fn take_from_rack(&mut self, now: Duration) -> Option<Vec<u8>> {
        let (rack, port) = self.port.as_ref()?;
        match rack.borrow_mut().receive(now, *port)? {
            Mail::Datagram(datagram) => Some(datagram),
            Mail::Answer(session, tag, sharing) => {
                let body = Response::Reply(Reply::Sharing(sharing));
                let (session, buffer) =
                    (self.sessions.get_mut(&session)?, &mut [0; DATAGRAM_BYTES]);
                Some(session.seal(&Message { tag, body }, buffer).unwrap().into())
            }
        }
    }
}

impl Datagrams for Cable {
    fn payload_bytes(&self) -> usize {
        DATAGRAM_BYTES
    }

    fn backlog(&self) -> usize {
        BACKLOG
    }

    fn has_multicast(&self) -> bool {
        self.port.is_some()
    }

    fn listen(&mut self, _: Duration, group: Option<SocketAddrV4>) {
        if let Some((rack, port)) = &self.port {
            rack.borrow_mut().ports[*port].group = group;
        }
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
                if let (Request::Share(ask), Some((rack, port))) = (&body, &self.port)
                    && !(server.ignores)(&body)
                {
                    return rack.borrow_mut().ask(*port, (session.id(), tag), ask);
                }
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

    fn receive(&mut self, now: Duration, into: &mut [u8]) -> Option<usize> {
        let answer = self.answers.pop_front();
        let datagram = answer.or_else(|| self.take_from_rack(now))?;
        into[..datagram.len()].copy_from_slice(&datagram);
        Some(datagram.len())
    }
}
