//! All of a guest's connections: whose a packet is, and whose turn it is to send one.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use lostwax_virtq::Area;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

use crate::Doors;
use crate::connection::{Breach, Connection};
use crate::ledger::{Ledger, PLACES};
use crate::packet::{Header, Operation, Ports};
use crate::protocol::GUEST_CID;

pub const MAX_CONNECTIONS: usize = 256;
const _: () = assert!(MAX_CONNECTIONS < PLACES);

/// A guest that leaves so many resets lying is not heard until it takes some (section 5.10.6.1).
const MAX_RESETS: usize = 1024;
/// How many modules' sockets are seen to at a time.
const BURST: usize = 32;

pub struct Exchange {
    doors: Doors,
    epoll: OwnedFd,
    connections: BTreeMap<Ports, Connection>,
    /// Those that have news for the guest. Each sends one packet, and goes to the back.
    line: VecDeque<Ports>,
    /// They go ahead of all else.
    resets: VecDeque<Header>,
    ledger: Option<Ledger>,
    last_place: usize,
    is_more_due: bool,
    breaches: u64,
}

impl Exchange {
    pub fn new(doors: Doors) -> io::Result<Self> {
        Ok(Self {
            doors,
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            connections: BTreeMap::new(),
            line: VecDeque::new(),
            resets: VecDeque::new(),
            ledger: None,
            last_place: 0,
            is_more_due: false,
            breaches: 0,
        })
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub(crate) fn breaches(&self) -> u64 {
        self.breaches
    }

    /// Whether the connection that last had a packet leads us to expect one from the guest.
    pub(crate) fn is_more_due(&self) -> bool {
        self.is_more_due
    }

    /// Resets the connections that an earlier channel has recorded there, and records ours.
    pub(crate) fn keep_ledger(&mut self, journal: Area) {
        let ledger = self.ledger.insert(Ledger(journal));
        let reset = |ports| Header::to_guest(ports, Operation::Reset);
        self.resets.extend(ledger.entries().map(reset));
    }

    pub fn reset_all(&mut self) {
        while let Some((&ports, _)) = self.connections.first_key_value() {
            self.reset(ports);
        }
    }

    /// For a driver that knows of no connection.
    pub(crate) fn forget_resets(&mut self) {
        self.resets.clear();
    }

    pub fn is_listening(&self) -> bool {
        self.resets.len() < MAX_RESETS
    }

    /// A payload that is not as long as its header says is a breach.
    pub fn hear_guest(&mut self, header: &Header, payload: &[u8]) {
        if header.source_cid != GUEST_CID {
            self.breaches += 1;
            return;
        }
        let (operation, ports) = (header.operation(), header.ports());
        if operation == Some(Operation::Reset) {
            return ports.into_iter().for_each(|it| self.remove(it));
        }
        let Some(ports) = ports else {
            return self.resets.push_back(header.answer(Operation::Reset));
        };
        let heard = match self.connections.get_mut(&ports) {
            _ if header.length.get() as usize != payload.len() => Err(Breach),
            Some(connection) => connection.hear_guest(header, payload),
            None if operation == Some(Operation::Request) => return self.open(ports, header),
            None => return self.reset(ports),
        };
        match heard {
            Ok(()) => self.settle_after_packet(ports),
            Err(Breach) => {
                self.breaches += 1;
                self.reset(ports);
            }
        }
    }

    fn open(&mut self, ports: Ports, request: &Header) {
        let Some(socket) = self.enter(ports) else {
            return self.reset(ports);
        };
        let is_free = |place: &usize| self.connections.values().all(|it| it.place != *place);
        let mut places = (1..=PLACES).map(|step| (self.last_place + step) % PLACES);
        self.last_place = places.find(is_free).expect("more places than connections");
        let connection = Connection::new(socket, self.last_place, request);
        self.connections.insert(ports, connection);
        self.settle_after_packet(ports);
    }

    fn enter(&self, ports: Ports) -> Option<OwnedFd> {
        if self.connections.len() == MAX_CONNECTIONS {
            return None;
        }
        let socket = self.doors.enter(ports.host)?;
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        let name = EventData::new_u64(ports.to_bits());
        epoll::add(&self.epoll, &socket, name, events).ok()?;
        Some(socket)
    }

    /// Says whether any had something to say, or has made room.
    pub fn hear_modules(&mut self) -> io::Result<bool> {
        let mut space = [MaybeUninit::<Event>::uninit(); BURST];
        let events = match epoll::wait(&self.epoll, &mut space, Some(&Timespec::default())) {
            Err(Errno::INTR) => return Ok(false),
            other => other?.0,
        };
        for &Event { flags, data, .. } in events.iter() {
            let ports = Ports::from_bits(data.u64());
            if let Some(connection) = self.connections.get_mut(&ports) {
                connection.hear_module(flags);
                self.settle(ports);
            }
        }
        Ok(!events.is_empty())
    }

    /// Whether [`tell`](Self::tell) has a packet.
    pub fn has_news(&self) -> bool {
        !self.resets.is_empty() || !self.line.is_empty()
    }

    /// Hands the next packet, with a payload of up to `room` bytes, to `deliver`.
    pub fn tell<T>(&mut self, room: usize, deliver: impl FnOnce(&Header, &[u8]) -> T) -> Option<T> {
        if let Some(reset) = self.resets.pop_front() {
            return Some(deliver(&reset, &[]));
        }
        let ports = self.line.pop_front()?;
        let connection = self.connections.get_mut(&ports)?;
        connection.is_in_line = false;
        if let (Some(ledger), Some(Operation::Response)) = (&self.ledger, connection.news()) {
            ledger.record(connection.place, ports);
        }
        let (header, payload) = connection.tell(ports, room)?;
        let outcome = deliver(&header, payload);
        self.settle_after_packet(ports);
        Some(outcome)
    }

    fn settle_after_packet(&mut self, ports: Ports) {
        self.settle(ports);
        let connection = self.connections.get(&ports);
        self.is_more_due = connection.is_some_and(Connection::is_more_due);
    }

    /// After any change to a connection: it is in line just if it has news.
    fn settle(&mut self, ports: Ports) {
        let Some(connection) = self.connections.get_mut(&ports) else {
            return;
        };
        if connection.is_over() {
            // A reset is the answer to a close (section 5.10.6.5).
            return self.reset(ports);
        }
        connection.replenish();
        let has_news = connection.news().is_some();
        match (
            std::mem::replace(&mut connection.is_in_line, has_news),
            has_news,
        ) {
            (false, true) => self.line.push_back(ports),
            (true, false) => self.line.retain(|it| *it != ports),
            _ => {}
        }
    }

    fn reset(&mut self, ports: Ports) {
        self.remove(ports);
        self.resets
            .push_back(Header::to_guest(ports, Operation::Reset));
    }

    fn remove(&mut self, ports: Ports) {
        if self.connections.remove(&ports).is_some() {
            self.line.retain(|it| *it != ports);
        }
    }
}

/// It is readable when [`Exchange::hear_modules`] has work.
impl AsFd for Exchange {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
