//! Fixed identities, and the steps that most tests share.

mod network;
mod server;

use lostwax_wire::{
    CHUNK_BYTES, Credentials, DeploymentId, Error, Hello, Key, MAX_DATAGRAM_BYTES, Message, Packet,
    Session, SessionId, Tag, Welcome,
};
use serde::{Deserialize, Serialize};

pub use network::{Faults, Network};
pub use server::{Health, Server};

pub const HEADER_BYTES: usize = 16;

pub fn key() -> Key {
    Key::new([0x4B; 32])
}

pub fn credentials() -> Credentials {
    Credentials {
        deployment: DeploymentId([0xD1; 16]),
        key: key(),
    }
}

pub fn handshake() -> (Hello, Welcome, Session) {
    let hello = Hello::new(&credentials(), [0x11; 32]);
    let (welcome, service) = hello.accept(&key(), SessionId(7), [0x22; 32]).unwrap();
    (hello, welcome, service)
}

/// The node's end of a session, and the service's.
pub fn sessions() -> (Session, Session) {
    let (hello, welcome, service) = handshake();
    (welcome.accept(&key(), &hello).unwrap(), service)
}

pub fn seal(session: &mut Session, tag: Tag, body: impl Serialize) -> Vec<u8> {
    let buffer = &mut [0; MAX_DATAGRAM_BYTES];
    let datagram = session.seal(&Message { tag, body }, buffer);
    datagram.unwrap().to_vec()
}

pub fn open<'a, T: Deserialize<'a>>(
    session: &mut Session,
    datagram: &'a mut [u8],
) -> Result<Message<T>, Error> {
    match Packet::parse(datagram)? {
        Packet::Sealed(sealed) => session.open(sealed),
        _ => Err(Error::Malformed),
    }
}

/// An object that starts with `bytes` of noise, and so is about that long when compressed.
pub fn object(seed: u64, bytes: usize) -> Box<[u8; CHUNK_BYTES]> {
    let mut object = Box::new([0; CHUNK_BYTES]);
    fastrand::Rng::with_seed(seed).fill(&mut object[..bytes]);
    object
}

/// Copies of a datagram: each with one byte changed, each cut short, and one made longer.
pub fn mutilations(datagram: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let changed = (0..datagram.len()).map(|at| {
        let mut copy = datagram.to_vec();
        copy[at] ^= 1 << (at % 8);
        copy
    });
    let short = (0..datagram.len()).map(|length| datagram[..length].to_vec());
    changed.chain(short).chain([[datagram, &[0]].concat()])
}
