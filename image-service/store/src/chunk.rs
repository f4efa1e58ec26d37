//! Chunks, named by the hash of their plain bytes and kept as they travel.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use lostwax_wire::{Blob, CHUNK_BYTES, Encoding};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

use crate::cache::Form;
use crate::folder::Batch;
use crate::{Error, Store};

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

    pub fn to_bytes(self) -> [u8; 32] {
        self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

/// A chunk's plain bytes, which have been checked. Clones are cheap.
#[derive(Clone)]
pub struct Plain(Arc<Blob>);

impl Deref for Plain {
    type Target = [u8; CHUNK_BYTES];

    fn deref(&self) -> &Chunk {
        self.0.bytes.first_chunk().expect("it is a raw chunk")
    }
}

impl AsRef<[u8]> for Plain {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

/// At most a chunk's worth of bytes, padded with zeros.
pub(crate) fn padded(bytes: &[u8]) -> Chunk {
    let mut chunk = ZEROS;
    chunk[..bytes.len()].copy_from_slice(bytes);
    chunk
}

fn key(digest: Digest) -> String {
    format!("chunks/{:02x}/{digest}", digest.0[0])
}

impl Store {
    /// A chunk as it is stored and sent.
    pub(crate) fn blob(&self, digest: Digest) -> Result<Arc<Blob>, Error> {
        let load = || self.chunk(digest, &mut [0; CHUNK_BYTES]);
        self.chunks.get_or_load(digest, Form::Stored, load)
    }

    pub(crate) fn plain(&self, digest: Digest) -> Result<Plain, Error> {
        let stored = match self.chunks.get(digest, Form::Stored) {
            Some(blob) if blob.encoding == Encoding::Raw => return Ok(Plain(blob)),
            other => other,
        };
        let load = || {
            let mut plain = ZEROS;
            match stored {
                Some(blob) => blob.decode(&mut plain).expect("it was checked"),
                None => drop(self.chunk(digest, &mut plain)?),
            }
            let (encoding, bytes) = (Encoding::Raw, plain.to_vec());
            Ok(Blob { encoding, bytes })
        };
        self.chunks
            .get_or_load(digest, Form::Plain, load)
            .map(Plain)
    }

    /// Returns a chunk as it is stored, and its bytes in `plain`, having checked them.
    fn chunk(&self, digest: Digest, plain: &mut Chunk) -> Result<Blob, Error> {
        let key = key(digest);
        let mut bytes = self.backend.get(&key)?.unwrap_or_default();
        let encoding = match bytes.first() {
            Some(&RAW) => Encoding::Raw,
            Some(&LZ4) if bytes.len() <= CHUNK_BYTES => Encoding::Lz4,
            _ => return Err(Error::DamagedContent { key }),
        };
        bytes.remove(0);
        let blob = Blob { encoding, bytes };
        if blob.decode(plain).is_err() || Digest::of(plain) != digest {
            return Err(Error::DamagedContent { key });
        }
        Ok(blob)
    }

    /// Adds a chunk to `batch`, unless the store holds a sound copy.
    pub(crate) fn stage_chunk(&self, batch: &Batch, plain: &Chunk) -> Result<Digest, Error> {
        let digest = Digest::of(plain);
        let key = key(digest);
        if batch.contains(&key) || self.chunk(digest, &mut [0; CHUNK_BYTES]).is_ok() {
            return Ok(digest);
        }
        let Blob { encoding, bytes } = Blob::encode(plain);
        let encoding = match encoding {
            Encoding::Raw => RAW,
            Encoding::Lz4 => LZ4,
        };
        batch.put(&key, &[&[encoding], &bytes[..]].concat())?;
        Ok(digest)
    }
}
