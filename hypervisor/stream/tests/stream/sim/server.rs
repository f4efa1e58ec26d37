//! An image service with one deployment, speaking the real protocol.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use lostwax_hal::Datagrams;
use lostwax_wire::{
    Blob, Brief, Candidate, ChunkIndex, DeploymentId, DiskIdentity, Fetch, Key, Message, Milestone,
    Moderation, Object, Orders, Packet, Plan, Profile, Rejection, Reply, Request, Response,
    Session, SessionId, State, Status,
};

use super::{Act, SECTOR, Trace, View};

pub const DEPLOYMENT: DeploymentId = DeploymentId([0xD1; 16]);
pub const KEY: [u8; 32] = [0x4B; 32];

const DATAGRAM_BYTES: usize = 1472;

#[derive(Clone)]
pub struct Server {
    pub state: State,
    pub plan: Plan,
    pub hints: fn(&Candidate) -> bool,
    pub bound: Option<DiskIdentity>,
    pub background_copy: bool,
    pub released: bool,
    /// A chunk that is not here is refused.
    pub store: BTreeMap<u64, Blob>,
    /// During this time every datagram is dropped, or answered with the rejection.
    pub outage: Option<(Range<Duration>, Option<Rejection>)>,
    /// Requests that get no answer.
    pub ignores: fn(&Request) -> bool,
    /// The chunk of each fetch.
    pub fetched: Vec<u64>,
    pub status: Status,
    pub log: Vec<String>,
    pub error: Option<String>,
    pub trace: Trace,
    view: &'static View,
}

impl Server {
    pub fn new(view: &'static View, trace: Trace) -> Self {
        Self {
            state: State::New,
            plan: view.plan.clone(),
            hints: |_| true,
            bound: None,
            background_copy: false,
            released: false,
            store: view.data.clone(),
            outage: None,
            ignores: |_| false,
            fetched: Vec::new(),
            status: Status::default(),
            log: Vec::new(),
            error: None,
            trace,
            view,
        }
    }

    fn fetch(&mut self, fetch: Fetch) -> Vec<Response<'_>> {
        let blob = match fetch.object {
            Object::Holes { page } => self.view.hole_pages.get(page as usize),
            Object::Profile => None,
            Object::Chunk(ChunkIndex(chunk)) => {
                assert!(self.view.data.contains_key(&chunk), "{chunk} is no data");
                self.fetched.push(chunk);
                self.store.get(&chunk)
            }
        };
        let Some(blob) = blob else {
            return vec![Response::Reply(Reply::Refused("store damaged".into()))];
        };
        let fragments = fetch.fragments(blob.encoding, &blob.bytes).unwrap();
        fragments.map(Response::Fragment).collect()
    }

    fn respond(&mut self, request: Request) -> Vec<Response<'_>> {
        let mut reply = Reply::Done;
        match request {
            _ if (self.ignores)(&request) => return Vec::new(),
            Request::Fetch(fetch) => return self.fetch(fetch),
            Request::Describe => {
                reply = Reply::Brief(Brief {
                    state: self.state,
                    required_bytes: self.view.disk_bytes,
                    sector_bytes: SECTOR as u32,
                    profile: Profile::None,
                    report_age_ms: None,
                    bound: self.bound.clone(),
                });
            }
            Request::Bind { disk, .. } if disk.bytes < self.view.disk_bytes => {
                reply = Reply::Refused(format!("{} is too small", disk.serial));
            }
            Request::Bind { disk, .. } => {
                self.bound = Some(disk);
                reply = Reply::Plan(self.plan.clone());
            }
            Request::Record(_) if self.state == State::Revoked => {
                reply = Reply::Refused("revoked".into());
            }
            Request::Record(milestone) => {
                self.trace.borrow_mut().push(Act::Record(milestone));
                self.state = self.state.max(match milestone {
                    Milestone::Streaming => State::Streaming,
                    Milestone::Complete => State::Complete,
                });
            }
            Request::Report(status) => {
                self.status = status;
                reply = Reply::Orders(Orders {
                    state: self.state,
                    background_copy: self.background_copy,
                    leave: self.released && self.state == State::Complete,
                    moderation: Moderation::default(),
                });
            }
            Request::Offer(candidate) => reply = Reply::Matches((self.hints)(&candidate)),
            Request::Locate => reply = Reply::Plan(self.plan.clone()),
            Request::Trace { .. } => {}
            Request::Farewell(status) => self.status = status,
            Request::Log { text, .. } => self.log.push(text),
            Request::Fail { cause } => self.error = Some(cause),
        }
        vec![Response::Reply(reply)]
    }
}

/// One boot's path to the server, which answers at once.
pub struct Cable {
    server: Rc<RefCell<Server>>,
    sessions: HashMap<SessionId, Session>,
    answers: VecDeque<Vec<u8>>,
}

impl Cable {
    pub fn new(server: Rc<RefCell<Server>>) -> Self {
        Self {
            server,
            sessions: HashMap::new(),
            answers: VecDeque::new(),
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
        match Packet::parse(&mut payload.to_vec()).unwrap() {
            Packet::Hello(hello) => {
                let id = SessionId(now.as_millis() as u32);
                let (welcome, session) = hello.accept(&Key::new(KEY), id, [0; 32]).unwrap();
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
                    self.answers.push_back(datagram.into());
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
