//! The least service that follows the crate's documentation.

use std::collections::HashMap;

use lostwax_wire::{
    Blob, Encoding, Fetch, Key, Message, Object, Packet, Rejection, Reply, Request, Response,
    Session, SessionId,
};

#[derive(Clone, Copy)]
pub enum Health {
    Well,
    Dead,
    Rejecting(Rejection),
    /// It answers calls, and refuses fetches.
    Storeless,
}

pub struct Server {
    pub key: Key,
    /// By chunk index. Any other object is refused.
    pub blobs: Vec<Blob>,
    pub requests: Vec<Request>,
    pub handshakes: u32,
    pub health: Health,
    sessions: HashMap<SessionId, Session>,
}

impl Server {
    /// Serves `count` different objects, each `bytes` long on the wire.
    pub fn new(count: u64, bytes: usize) -> Self {
        let blob = |seed| Blob {
            encoding: Encoding::Lz4,
            bytes: super::object(seed, bytes)[..bytes].to_vec(),
        };
        Self {
            key: super::key(),
            blobs: (0..count).map(blob).collect(),
            requests: Vec::new(),
            handshakes: 0,
            health: Health::Well,
            sessions: HashMap::new(),
        }
    }

    pub fn restart(&mut self) {
        self.sessions.clear();
    }

    pub fn fetches(&self) -> Vec<Fetch> {
        let fetches = self.requests.iter().filter_map(|request| match request {
            Request::Fetch(fetch) => Some(*fetch),
            _ => None,
        });
        fetches.collect()
    }

    pub fn answer(&mut self, datagram: &mut [u8]) -> Vec<Vec<u8>> {
        let blobs = match self.health {
            Health::Well => &self.blobs[..],
            Health::Dead => return Vec::new(),
            Health::Rejecting(rejection) => return vec![rejection.datagram().to_vec()],
            Health::Storeless => &[],
        };
        let sealed = match Packet::parse(datagram) {
            Ok(Packet::Sealed(sealed)) => sealed,
            Ok(Packet::Hello(hello)) => {
                self.handshakes += 1;
                let id = SessionId(self.handshakes);
                let Ok((welcome, session)) = hello.accept(&self.key, id, [id.0 as u8; 32]) else {
                    return vec![Rejection::WrongKey.datagram().to_vec()];
                };
                self.sessions.insert(id, session);
                return vec![welcome.datagram().to_vec()];
            }
            _ => return Vec::new(),
        };
        let Some(session) = self.sessions.get_mut(&sealed.session()) else {
            return vec![Rejection::UnknownSession.datagram().to_vec()];
        };
        let Ok(Message { tag, body }) = session.open::<Request>(sealed) else {
            return Vec::new();
        };
        let responses = respond(blobs, &body).into_iter();
        self.requests.push(body);
        responses.map(|r| super::seal(session, tag, r)).collect()
    }
}

fn respond<'a>(blobs: &'a [Blob], request: &Request) -> Vec<Response<'a>> {
    let Request::Fetch(fetch) = request else {
        return vec![Response::Reply(Reply::Done)];
    };
    if let Object::Chunk(chunk) = fetch.object
        && let Some(blob) = blobs.get(chunk.0 as usize)
    {
        let fragments = fetch.fragments(blob.encoding, &blob.bytes).unwrap();
        return fragments.map(Response::Fragment).collect();
    }
    vec![Response::Reply(Reply::Refused("no such object".into()))]
}
