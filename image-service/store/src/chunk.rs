//! Chunks, named by the hash of their plain bytes and kept as they travel.

use std::fmt;

use lostwax_wire::{Blob, CHUNK_BYTES, Encoding};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, Unaligned};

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
pub(crate) struct Digest(#[serde(with = "hex")] [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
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

fn key(digest: Digest) -> String {
    format!("chunks/{:02x}/{digest}", digest.0[0])
}

impl Store {
    /// Returns a chunk as it is stored, and its bytes in `plain`, having checked them.
    pub(crate) fn chunk(&self, digest: Digest, plain: &mut Chunk) -> Result<Blob, Error> {
        let key = key(digest);
        let mut bytes = self.folder.get(&key)?.unwrap_or_default();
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
    pub(crate) fn stage_chunk(&self, batch: &Batch<'_>, plain: &Chunk) -> Result<Digest, Error> {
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
