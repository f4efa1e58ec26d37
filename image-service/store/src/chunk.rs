//! Chunks, named by the hash of their plain bytes and kept as they travel.

use std::fmt;

use lostwax_wire::{Blob, CHUNK_BYTES, Encoding};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::{Error, Store, manifest};

pub(crate) const PREFIX: &str = "chunks";

pub(crate) type Chunk = [u8; CHUNK_BYTES];

pub(crate) const CHUNK: u64 = CHUNK_BYTES as u64;

pub(crate) static ZEROS: Chunk = [0; CHUNK_BYTES];

/// The first byte of a stored chunk.
const RAW: u8 = 0;
const LZ4: u8 = 1;

/// A BLAKE3 hash.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    FromBytes,
    IntoBytes,
    Immutable,
    Unaligned,
)]
#[repr(transparent)]
pub struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    /// Of the chunk or manifest that has exactly this key.
    pub(crate) fn in_key(key: &str) -> Option<Self> {
        let digest = Self(hex::FromHex::from_hex(key.rsplit('/').next()?).ok()?);
        (key == self::key(digest) || key == manifest::key(digest)).then_some(digest)
    }

    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

/// At most a chunk's worth of bytes, padded with zeros.
pub(crate) fn padded(bytes: &[u8]) -> Chunk {
    let mut chunk = ZEROS;
    chunk[..bytes.len()].copy_from_slice(bytes);
    chunk
}

pub(crate) fn key(digest: Digest) -> String {
    format!("{PREFIX}/{:02x}/{digest}", digest.0[0])
}

/// A chunk that has been checked against its hash.
pub(crate) struct Sound {
    stored: Blob,
    /// Unless it is stored raw.
    decoded: Option<Vec<u8>>,
}

impl Sound {
    pub fn stored(&self) -> &Blob {
        &self.stored
    }

    pub fn into_stored(self) -> Blob {
        self.stored
    }

    pub fn into_plain(self) -> Vec<u8> {
        self.decoded.unwrap_or(self.stored.bytes)
    }
}

pub(crate) fn check(digest: Digest, stored: Blob) -> Option<Sound> {
    let mut decoded = None;
    if stored.encoding != Encoding::Raw {
        let plain = decoded.insert(vec![0; CHUNK_BYTES]);
        stored.decode(plain.first_chunk_mut()?).ok()?;
    }
    let plain = decoded.as_ref().unwrap_or(&stored.bytes);
    (Digest::of(plain) == digest).then_some(Sound { stored, decoded })
}

/// The bytes of a chunk's object.
pub(crate) fn encode(plain: &Chunk) -> Vec<u8> {
    let Blob { encoding, bytes } = Blob::encode(plain);
    let encoding = match encoding {
        Encoding::Raw => RAW,
        Encoding::Lz4 => LZ4,
    };
    [&[encoding], &bytes[..]].concat()
}

/// `None` if the object is damaged.
pub(crate) fn decode(digest: Digest, mut bytes: Vec<u8>) -> Option<Sound> {
    let encoding = match *bytes.first()? {
        RAW => Encoding::Raw,
        LZ4 if bytes.len() <= CHUNK_BYTES => Encoding::Lz4,
        _ => return None,
    };
    bytes.remove(0);
    check(digest, Blob { encoding, bytes })
}

impl Store {
    /// Reads past all caches.
    pub(crate) fn chunk(&self, digest: Digest) -> Result<Sound, Error> {
        let key = key(digest);
        let sound = self.content(&key)?.and_then(|bytes| decode(digest, bytes));
        sound.ok_or(Error::DamagedContent { key })
    }
}
