//! The clear header that starts every datagram.

use zerocopy::byteorder::network_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::{Error, Hello, Rejection, Welcome};

/// The protocol version that this release speaks.
pub const VERSION: u8 = 1;

/// Every link must carry UDP payloads of this size, and only fragments are ever longer.
pub const MIN_DATAGRAM_BYTES: usize = 1200;

/// The UDP payload of a 9000-byte jumbo frame. No datagram is longer.
pub const MAX_DATAGRAM_BYTES: usize = 8972;

const MAGIC: [u8; 2] = *b"LW";

/// Chosen by the server, to find a session's keys.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SessionId(pub u32);

#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Kind {
    Hello = 1,
    Welcome = 2,
    Rejection = 3,
    Sealed = 4,
    /// Sealed too, under the key of a multicast batch. It is no [`Packet`].
    Group = 5,
    Knock = 6,
}

/// Wakes a resident hypervisor, which then reports if a report is due. Its arrival does that, and
/// nobody reads it, so it needs no proof and is no [`Packet`].
pub fn knock() -> [u8; size_of::<Header>()] {
    zerocopy::transmute!(Header::new(Kind::Knock, SessionId(0), 0))
}

#[derive(Debug, Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    magic: [u8; 2],
    version: u8,
    kind: u8,
    session: U32,
    counter: U64,
}

impl Header {
    pub fn new(kind: Kind, session: SessionId, counter: u64) -> Self {
        Self {
            magic: MAGIC,
            version: VERSION,
            kind: kind as u8,
            session: session.0.into(),
            counter: counter.into(),
        }
    }

    /// The header of a datagram of this version and kind.
    pub fn of_kind(datagram: &[u8], kind: Kind) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(datagram).ok()?;
        ((header.magic, header.version, header.kind) == (MAGIC, VERSION, kind as u8))
            .then_some(header)
    }

    pub fn session(&self) -> SessionId {
        SessionId(self.session.get())
    }

    pub fn counter(&self) -> u64 {
        self.counter.get()
    }
}

/// A message under a session's key, which [`Session::open`](crate::Session::open) reads.
#[derive(Debug)]
pub struct Sealed<'a> {
    pub(crate) header: Header,
    pub(crate) body: &'a mut [u8],
}

impl<'a> Sealed<'a> {
    pub(crate) fn of_kind(datagram: &'a mut [u8], kind: Kind) -> Option<Self> {
        let header = Header::of_kind(datagram, kind)?;
        let body = &mut datagram[size_of::<Header>()..];
        Some(Self { header, body })
    }

    pub fn session(&self) -> SessionId {
        self.header.session()
    }
}

/// A datagram of the right shape, of which nothing is authenticated yet.
#[derive(Debug)]
pub enum Packet<'a> {
    Hello(Hello),
    Welcome(Welcome),
    Rejection(Rejection),
    Sealed(Sealed<'a>),
}

impl<'a> Packet<'a> {
    pub fn parse(datagram: &'a mut [u8]) -> Result<Self, Error> {
        let header = match Header::read_from_prefix(datagram) {
            Ok((header, _)) if header.magic == MAGIC => header,
            _ => return Err(Error::Malformed),
        };
        let is = |kind: Kind| header.kind == kind as u8;
        // A rejection looks the same in every version, since it is how a mismatch is told.
        if is(Kind::Rejection) {
            return Rejection::parse(datagram).map(Self::Rejection);
        }
        if header.version != VERSION {
            return Err(Error::Version(header.version));
        }
        if is(Kind::Sealed) {
            let body = &mut datagram[size_of::<Header>()..];
            Ok(Self::Sealed(Sealed { header, body }))
        } else if is(Kind::Hello) {
            exactly(datagram).map(Self::Hello)
        } else if is(Kind::Welcome) {
            exactly(datagram).map(Self::Welcome)
        } else {
            Err(Error::Malformed)
        }
    }
}

fn exactly<T: FromBytes>(datagram: &[u8]) -> Result<T, Error> {
    T::read_from_bytes(datagram).map_err(|_| Error::Malformed)
}
