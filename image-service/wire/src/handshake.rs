//! One round trip that turns a deployment's key and a nonce from each end into session keys.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::packet::{Header, Kind};
use crate::{Credentials, DeploymentId, Error, Key, Session, SessionId};

/// Fresh randomness from one end.
pub type Nonce = [u8; 32];

/// What a keyed hash is for. No two purposes can yield the same value.
#[derive(Clone, Copy)]
#[repr(u8)]
enum Purpose {
    HelloProof = 1,
    WelcomeProof = 2,
    NodeToService = 3,
    ServiceToNode = 4,
}

/// Every part is of a fixed length, so their concatenation is unambiguous.
fn derive(key: &Key, purpose: Purpose, parts: &[&[u8]]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new_keyed(key.expose());
    hasher.update(&[purpose as u8]);
    for part in parts {
        hasher.update(part);
    }
    hasher.finalize()
}

/// A node's request for a session.
#[derive(Debug, Clone, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Hello {
    header: Header,
    deployment: [u8; 16],
    nonce: Nonce,
    proof: [u8; 32],
}

impl Hello {
    pub fn new(credentials: &Credentials, nonce: Nonce) -> Self {
        let mut hello = Self {
            header: Header::new(Kind::Hello, SessionId(0), 0),
            deployment: credentials.deployment.0,
            nonce,
            proof: [0; 32],
        };
        hello.proof = hello.expected_proof(&credentials.key).into();
        hello
    }

    pub fn deployment(&self) -> DeploymentId {
        DeploymentId(self.deployment)
    }

    pub fn datagram(&self) -> &[u8] {
        self.as_bytes()
    }

    /// The server's half: checks the proof, and makes the answer and the session.
    pub fn accept(
        &self,
        key: &Key,
        id: SessionId,
        nonce: Nonce,
    ) -> Result<(Welcome, Session), Error> {
        // A `blake3::Hash` compares in constant time.
        if self.expected_proof(key) != self.proof {
            return Err(Error::Forged);
        }
        let mut welcome = Welcome {
            header: Header::new(Kind::Welcome, id, 0),
            nonce,
            proof: [0; 32],
        };
        welcome.proof = welcome.derive(key, Purpose::WelcomeProof, self).into();
        let session = welcome.session(key, self, Purpose::ServiceToNode, Purpose::NodeToService);
        Ok((welcome, session))
    }

    fn expected_proof(&self, key: &Key) -> blake3::Hash {
        let parts = [self.header.as_bytes(), &self.deployment, &self.nonce];
        derive(key, Purpose::HelloProof, &parts)
    }
}

/// The service's answer to a [`Hello`]. It is the shorter of the two, so it amplifies nothing.
#[derive(Debug, Clone, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub struct Welcome {
    header: Header,
    nonce: Nonce,
    proof: [u8; 32],
}

impl Welcome {
    pub fn datagram(&self) -> &[u8] {
        self.as_bytes()
    }

    /// The node's half: checks that this answers `hello`, and makes the session.
    pub fn accept(&self, key: &Key, hello: &Hello) -> Result<Session, Error> {
        if self.derive(key, Purpose::WelcomeProof, hello) != self.proof {
            return Err(Error::Forged);
        }
        Ok(self.session(key, hello, Purpose::NodeToService, Purpose::ServiceToNode))
    }

    fn derive(&self, key: &Key, purpose: Purpose, hello: &Hello) -> blake3::Hash {
        let transcript = [hello.as_bytes(), self.header.as_bytes(), &self.nonce];
        derive(key, purpose, &transcript)
    }

    fn session(&self, key: &Key, hello: &Hello, send: Purpose, receive: Purpose) -> Session {
        let key_for = |purpose| Key::new(self.derive(key, purpose, hello).into());
        Session::new(self.header.session(), &key_for(send), &key_for(receive))
    }
}

/// Why the service will not talk.
///
/// With no shared key it cannot be authenticated, so a node takes it as a hint for its operator
/// and keeps trying.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum Rejection {
    UnknownDeployment = 1,
    WrongKey = 2,
    /// The session has expired, or the service has restarted.
    UnknownSession = 3,
    /// The answer to [`Error::Version`].
    Version = 4,
}

impl Rejection {
    /// A header alone, so no longer than any packet that it answers.
    pub fn datagram(self) -> [u8; size_of::<Header>()] {
        zerocopy::transmute!(Header::new(Kind::Rejection, SessionId(0), self as u64))
    }

    pub(crate) fn parse(datagram: &[u8]) -> Result<Self, Error> {
        let header = Header::read_from_bytes(datagram).map_err(|_| Error::Malformed)?;
        [
            Self::UnknownDeployment,
            Self::WrongKey,
            Self::UnknownSession,
            Self::Version,
        ]
        .into_iter()
        .find(|&known| known as u64 == header.counter())
        .ok_or(Error::Malformed)
    }
}
