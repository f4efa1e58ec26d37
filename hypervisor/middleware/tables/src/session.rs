//! One connection: takes in each request within bounds, and answers it.

use std::io::{Read, Write};

use lostwax_module::Connection;
use lostwax_module::folder::is_lack_of_room;

use crate::Tables;
use crate::body::Body;
use crate::error::{Error, Result};
use crate::protocol::{
    Commit, Fields, Hello, Invalid, MOST_COMMIT_BYTES, MOST_KEY_BYTES, MOST_QUERY_BYTES,
    MOST_VALUE_BYTES, Op, Refusal, Request,
};
use crate::queries::{self, Halt};
use crate::reply::{ALLOWANCE, Reply};
use crate::store::View;

/// Why a request gets no ordinary reply.
enum End {
    Refused(Refusal),
    /// The guest has gone, or has stalled.
    Gone,
    Failed(Error),
}

impl From<Invalid> for End {
    fn from(invalid: Invalid) -> Self {
        Self::Refused(invalid.into())
    }
}

impl From<Error> for End {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Session<'a> {
    tables: &'a Tables,
    guest: Connection,
    has_claim: bool,
}

impl<'a> Session<'a> {
    pub fn new(tables: &'a Tables, guest: Connection) -> Self {
        Self {
            tables,
            guest,
            has_claim: false,
        }
    }

    pub fn run(mut self) -> Result<()> {
        while self.guest.has_request() {
            let (mut reply, is_last) = match self.answer() {
                Ok(reply) => (reply, false),
                Err(End::Refused(refusal)) => (
                    Reply::refusing(&self.tables.replies, refusal),
                    matches!(refusal, Refusal::Invalid(_)),
                ),
                Err(End::Gone) => break,
                Err(End::Failed(error)) => return Err(error),
            };
            if self.guest.write_all(reply.finish()).is_err() || is_last {
                break;
            }
        }
        Ok(())
    }

    fn answer(&mut self) -> Result<Reply, End> {
        let length = u32::from_le_bytes(self.array()?) as usize;
        let rest = length.checked_sub(1).ok_or(Invalid::Short)?;
        let op = Op::try_from(u8::from_le_bytes(self.array()?))?;
        let most = match (op, self.has_claim) {
            (Op::Hello, false) => Hello::MOST_BYTES,
            (Op::Hello, true) => return Err(Invalid::SecondHello.into()),
            (_, false) => return Err(Invalid::NoHello.into()),
            (Op::Commit, true) => MOST_COMMIT_BYTES,
            (_, true) => MOST_QUERY_BYTES,
        };
        if length > most {
            return Err(Invalid::Long(most).into());
        }
        if op == Op::Commit {
            return self.commit(rest);
        }
        let _lease = (rest > ALLOWANCE).then(|| self.tables.requests.lease(rest));
        match Request::parse(op, &self.receive(rest)?)? {
            Request::Hello(hello) => self.greet(hello),
            Request::Get(get) => self.query(|view, reply| queries::get(view, &get, reply)),
            Request::Scan(scan) => self.query(|view, reply| queries::scan(view, &scan, reply)),
            Request::Count(it) => self.query(|view, reply| queries::count(view, &it, reply)),
            Request::Usage(spaces) => self.query(|view, reply| {
                reply.put(self.tables.folder.quota().to_le_bytes())?;
                reply.put(self.tables.store.used().to_le_bytes())?;
                queries::usage(view, &spaces, reply)
            }),
        }
    }

    fn greet(&mut self, hello: Hello) -> Result<Reply, End> {
        let Tables { store, folder, .. } = self.tables;
        let mut holders = self.tables.holders.lock();
        if store.claim() != Some(hello.claim) {
            let outcome = match (hello.takes, *holders) {
                (false, _) => Err(Refusal::Superseded),
                (true, 0) => store.take_claim(hello.claim)?,
                (true, _) => Err(Refusal::Busy),
            };
            outcome.map_err(End::Refused)?;
        }
        *holders += 1;
        self.has_claim = true;
        let limits = [MOST_KEY_BYTES, MOST_VALUE_BYTES, MOST_COMMIT_BYTES];
        Ok(Reply::ok(&self.tables.replies)
            .with(limits.map(|it| (it as u32).to_le_bytes()).as_flattened())
            .with(folder.quota().to_le_bytes())
            .with(store.used().to_le_bytes()))
    }

    /// It waits for memory only with nothing of the store's in hand, and so holds up no commit.
    fn query(&self, query: impl Fn(&View, &mut Reply) -> Result<(), Halt>) -> Result<Reply, End> {
        let mut first = true;
        loop {
            let budget = &self.tables.replies;
            let mut roomy = (!first).then(|| Reply::ok_with_room(budget));
            let answer = self.tables.store.read(|view| {
                let mut reply = roomy.take().unwrap_or_else(|| Reply::ok(budget));
                match query(view, &mut reply) {
                    Ok(()) => Ok(Some(reply)),
                    Err(Halt::Starved) => Ok(None),
                    Err(Halt::Failed(error)) => Err(error),
                }
            })?;
            match answer {
                Some(reply) => return Ok(reply),
                None => first = false,
            }
        }
    }

    fn commit(&mut self, length: usize) -> Result<Reply, End> {
        let is_middling = length > ALLOWANCE && length <= MOST_QUERY_BYTES;
        let lease = is_middling.then(|| self.tables.requests.try_lease(length));
        let body = match length <= ALLOWANCE || matches!(lease, Some(Some(_))) {
            true => Body::in_memory(self.receive(length)?)?,
            false => self.spool(length)?,
        };
        self.tables.store.commit(body)?.map_err(End::Refused)?;
        Ok(Reply::ok(&self.tables.replies))
    }

    /// The store sees a commit only once all of it is here, so a slow sender holds up no other.
    fn spool(&mut self, length: usize) -> Result<Body, End> {
        let head = Commit::read(&mut Fields(&self.array::<{ Commit::BYTES }>()?))?;
        let Tables { store, folder, .. } = self.tables;
        // An entry is charged twice what it takes to delete it, so this fits a delete of them all.
        let room = folder.quota().saturating_sub(store.used()) + store.used() / 2;
        let mut file = folder.scratch(length as u64, room);
        let mut buffer = vec![0; ALLOWANCE];
        for offset in (Commit::BYTES..length).step_by(ALLOWANCE) {
            let part = &mut buffer[..ALLOWANCE.min(length - offset)];
            self.fill(part)?;
            file = file.and_then(|file| file.write_at(offset as u64, part).map(|()| file));
        }
        match file {
            Ok(file) => Ok(Body::in_file(head, file)),
            // It may be a repeat of one that was applied, and that has used the room up.
            Err(error) if is_lack_of_room(&error) => Ok(Body::lost(head)),
            Err(error) => Err(Error::from(error).into()),
        }
    }

    fn receive(&mut self, length: usize) -> Result<Vec<u8>, End> {
        let mut bytes = vec![0; length];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], End> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), End> {
        self.guest.read_exact(bytes).map_err(|_| End::Gone)
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if self.has_claim {
            *self.tables.holders.lock() -= 1;
        }
    }
}
