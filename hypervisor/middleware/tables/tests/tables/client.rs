//! The guest's side of the protocol, written from its description and with none of the module's code.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

pub type Bytes = Vec<u8>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum No {
    Exists(u32),
    Full,
    Superseded,
    Busy,
    Invalid(String),
    Failed(String),
    Closed,
}

#[derive(Debug, Clone)]
pub enum Change {
    Put(u64, Bytes, Bytes),
    Insert(u64, Bytes, Bytes),
    Delete(u64, Bytes),
    Drop(u64),
}

pub fn put(space: u64, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Change {
    Change::Put(space, key.as_ref().into(), value.as_ref().into())
}

pub fn insert(space: u64, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Change {
    Change::Insert(space, key.as_ref().into(), value.as_ref().into())
}

pub fn delete(space: u64, key: impl AsRef<[u8]>) -> Change {
    Change::Delete(space, key.as_ref().into())
}

#[derive(Debug, Clone, Default)]
pub struct Scan {
    pub space: u64,
    pub is_backward: bool,
    pub lower: Bytes,
    pub upper: Option<Bytes>,
    pub rows: Option<u64>,
    pub most_entries: u32,
    pub most_bytes: u32,
}

/// A key, its value, and the row that was followed to.
pub type Row = (Bytes, Bytes, Option<Bytes>);

/// A request, from its op on.
pub struct Request(pub Bytes);

impl Request {
    pub fn op(op: u8) -> Self {
        Self(vec![op])
    }

    pub fn raw(mut self, field: impl AsRef<[u8]>) -> Self {
        self.0.extend_from_slice(field.as_ref());
        self
    }

    pub fn u32(self, number: u32) -> Self {
        self.raw(number.to_le_bytes())
    }

    pub fn u64(self, number: u64) -> Self {
        self.raw(number.to_le_bytes())
    }

    pub fn bytes(self, bytes: &[u8]) -> Self {
        self.u32(bytes.len() as u32).raw(bytes)
    }

    fn bounds(self, scan: &Scan) -> Self {
        scan.upper
            .iter()
            .fold(self.bytes(&scan.lower), |it, upper| it.bytes(upper))
    }

    pub fn get(places: &[(u64, Bytes)], flags: u8) -> Self {
        let head = Self::op(2).raw([flags]).u32(places.len() as u32);
        places
            .iter()
            .fold(head, |it, (space, key)| it.u64(*space).bytes(key))
    }

    pub fn commit(lane: u16, serial: u64, changes: &[Change]) -> Self {
        let head = Self::op(5).raw(lane.to_le_bytes()).u64(serial);
        let add = |it: Self, change: &Change| match change {
            Change::Put(space, key, value) => it.raw([1]).u64(*space).bytes(key).bytes(value),
            Change::Insert(space, key, value) => it.raw([2]).u64(*space).bytes(key).bytes(value),
            Change::Delete(space, key) => it.raw([3]).u64(*space).bytes(key),
            Change::Drop(space) => it.raw([4]).u64(*space),
        };
        changes.iter().fold(head.u32(changes.len() as u32), add)
    }

    pub fn framed(&self) -> Bytes {
        Self(Vec::new()).bytes(&self.0).0
    }
}

/// The fields of a reply. Each must be read.
#[derive(Debug)]
pub struct Reply(io::Cursor<Bytes>);

impl Reply {
    fn array<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn flag(&mut self) -> bool {
        self.array() == [1]
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.array())
    }

    fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    pub fn bytes(&mut self) -> Bytes {
        let mut bytes = vec![0; self.u32() as usize];
        self.0.read_exact(&mut bytes).unwrap();
        bytes
    }
}

pub struct Client {
    pub stream: UnixStream,
    pub lane: u16,
    pub serial: u64,
}

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        let patience = Duration::from_secs(120);
        stream.set_read_timeout(Some(patience)).unwrap();
        let (lane, serial) = (0, 0);
        Self {
            stream,
            lane,
            serial,
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        let _it_may_have_answered_early = self.stream.write_all(bytes);
    }

    pub fn receive<T>(&mut self, parse: impl FnOnce(&mut Reply) -> T) -> Result<T, No> {
        let mut read = |length| {
            let mut bytes = vec![0; length];
            match self.stream.read_exact(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("no reply came"),
                read => read
                    .map(|()| Reply(io::Cursor::new(bytes)))
                    .or(Err(No::Closed)),
            }
        };
        let length = read(4)?.u32();
        let mut reply = read(length as usize)?;
        let answer = match reply.array() {
            [0] => Ok(parse(&mut reply)),
            [1] => Err(No::Exists(reply.u32())),
            [2] => Err(No::Full),
            [3] => Err(No::Superseded),
            [4] => Err(No::Busy),
            [5] => Err(No::Invalid(String::from_utf8(reply.bytes()).unwrap())),
            [6] => Err(No::Failed(String::from_utf8(reply.bytes()).unwrap())),
            status => panic!("the status {status:?}"),
        };
        assert_eq!(reply.0.position(), u64::from(length));
        answer
    }

    fn ask<T>(&mut self, request: Request, parse: impl FnOnce(&mut Reply) -> T) -> Result<T, No> {
        self.send(&request.framed());
        self.receive(parse)
    }

    pub fn hello(&mut self, claim: u64, takes: bool) -> Result<(), No> {
        let request = Request::op(1).raw(b"LWXT\x01\0").u64(claim);
        self.ask(request.raw([takes.into()]), |reply| {
            let limits = [reply.u32(), reply.u32(), reply.u32()];
            assert_eq!(limits, [1 << 16, 64 << 20, 1 << 30]);
            reply.array::<16>();
        })
    }

    pub fn commit_as(&mut self, serial: u64, changes: &[Change]) -> Result<(), No> {
        self.ask(Request::commit(self.lane, serial, changes), |_| ())
    }

    pub fn commit(&mut self, changes: &[Change]) -> Result<(), No> {
        self.serial += 1;
        self.commit_as(self.serial, changes)
    }

    pub fn get_many(&mut self, places: &[(u64, Bytes)], wants_values: bool) -> Vec<Option<Bytes>> {
        let value = |reply: &mut Reply| match wants_values {
            true => reply.bytes(),
            false => Vec::new(),
        };
        let values = self.ask(Request::get(places, (!wants_values).into()), |reply| {
            (0..reply.u32())
                .map(|_| reply.flag().then(|| value(reply)))
                .collect()
        });
        values.unwrap()
    }

    pub fn get(&mut self, space: u64, key: impl AsRef<[u8]>) -> Option<Bytes> {
        self.get_many(&[(space, key.as_ref().into())], true)
            .remove(0)
    }

    /// Also says whether there are more.
    pub fn scan(&mut self, scan: &Scan) -> (Vec<Row>, bool) {
        let [backward, upper, follow] =
            [scan.is_backward, scan.upper.is_some(), scan.rows.is_some()].map(u8::from);
        let flags = backward | upper << 1 | follow << 2;
        let request = Request::op(3).u64(scan.space).raw([flags]).bounds(scan);
        let request = scan.rows.into_iter().fold(request, Request::u64);
        let row = |reply: &mut Reply| {
            let (key, value) = (reply.bytes(), reply.bytes());
            let is_found = scan.rows.is_some() && reply.flag();
            (key, value, is_found.then(|| reply.bytes()))
        };
        let answer = self.ask(
            request.u32(scan.most_entries).u32(scan.most_bytes),
            |reply| {
                let more = reply.flag();
                ((0..reply.u32()).map(|_| row(reply)).collect(), more)
            },
        );
        answer.unwrap()
    }

    pub fn all(&mut self, space: u64) -> Vec<(Bytes, Bytes)> {
        let mut all: Vec<(Bytes, Bytes)> = Vec::new();
        loop {
            let (rows, more) = self.scan(&Scan {
                space,
                lower: all
                    .last()
                    .map_or(vec![], |(key, _)| [key, &[0][..]].concat()),
                most_entries: u32::MAX,
                most_bytes: u32::MAX,
                ..Scan::default()
            });
            all.extend(rows.into_iter().map(|(key, value, _)| (key, value)));
            if !more {
                return all;
            }
        }
    }

    /// Within the scan's bounds and `most_entries`, and in the whole space.
    pub fn count(&mut self, scan: &Scan) -> (usize, usize) {
        let flags = u8::from(scan.upper.is_some()) << 1;
        let request = Request::op(4).u64(scan.space).raw([flags]).bounds(scan);
        let counts = |reply: &mut Reply| (reply.u32() as usize, reply.u64() as usize);
        self.ask(request.u32(scan.most_entries), counts).unwrap()
    }

    /// The quota, what is used of it, and the entries of the space.
    pub fn usage(&mut self, space: u64) -> [u64; 3] {
        let request = Request::op(6).u32(1).u64(space);
        let usage = self.ask(request, |reply| [reply.u64(), reply.u64(), reply.u64()]);
        usage.unwrap()
    }
}
