//! Moving a chunk: one request, answered by up to 64 fragments.

use alloc::vec;
use alloc::vec::Vec;
use core::ops::RangeInclusive;

use serde::{Deserialize, Serialize, Serializer};

use crate::{CHUNK_BYTES, ChunkIndex, Error, MAX_DATAGRAM_BYTES, session};

/// The most that a datagram adds to a fragment's bytes: the seal, a tag and the other fields.
const FRAGMENT_OVERHEAD_BYTES: usize = session::OVERHEAD_BYTES + 20;

/// The size at which a raw chunk takes all the bits of [`Fetch::wanted`].
const MIN_FRAGMENT_BYTES: usize = CHUNK_BYTES / u64::BITS as usize;

/// Something of [`CHUNK_BYTES`] that a node may fetch. Its bytes and encoding never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Object {
    /// A chunk of the node's own view. One that the disk's end cuts short is padded with zeros.
    Chunk(ChunkIndex),
    /// A page of the bitmap of chunks that are all zeros, and so need no fetch. Bit `n % 8` of byte
    /// `n / 8` stands for slot `page * SLOTS_PER_HOLE_PAGE + n`.
    Holes { page: u32 },
    /// The image's boot profile, for [`decode_profile`](crate::decode_profile). It is empty if the
    /// image has none, so asking for it is never refused.
    Profile,
    /// The fence's rules, for [`Edition::decode`](crate::Edition::decode). It is refused once they
    /// have changed, and needs no binding.
    Rules { epoch: u64 },
}

/// How an object's bytes travel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    Raw,
    /// One LZ4 block, with no size prefix, and no longer than the raw bytes.
    Lz4,
}

/// A request for an object, or for the fragments of it that were lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetch {
    pub object: Object,
    /// Bit n asks for fragment n. Bits past the last fragment mean nothing.
    pub wanted: u64,
    pub fragment_bytes: u16,
    /// The guest is waiting for it.
    pub urgent: bool,
}

impl Fetch {
    pub(crate) const FRAGMENT_BYTES: RangeInclusive<usize> =
        MIN_FRAGMENT_BYTES..=MAX_DATAGRAM_BYTES - FRAGMENT_OVERHEAD_BYTES;

    /// The largest fragments that fit datagrams of this size.
    pub(crate) fn fragment_bytes_for(datagram_bytes: usize) -> u16 {
        (datagram_bytes.min(MAX_DATAGRAM_BYTES) - FRAGMENT_OVERHEAD_BYTES) as u16
    }

    /// Cuts the wanted fragments out of the encoded object. Each seals into [`MAX_DATAGRAM_BYTES`].
    pub fn fragments<'a>(
        &self,
        encoding: Encoding,
        encoded: &'a [u8],
    ) -> Result<impl Iterator<Item = Fragment<'a>> + use<'a>, Error> {
        let size = usize::from(self.fragment_bytes);
        if !Self::FRAGMENT_BYTES.contains(&size) {
            return Err(Error::Malformed);
        }
        if encoded.len() > CHUNK_BYTES {
            return Err(Error::TooLong);
        }
        let wanted = self.wanted;
        Ok((0..)
            .zip(encoded.chunks(size))
            .filter(move |(index, _)| wanted >> index & 1 == 1)
            .map(move |(index, bytes)| Fragment {
                encoding,
                total_bytes: encoded.len() as u32,
                index,
                bytes,
            }))
    }
}

/// A piece of an encoded object.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fragment<'a> {
    pub(crate) encoding: Encoding,
    pub(crate) total_bytes: u32,
    pub(crate) index: u8,
    #[serde(serialize_with = "in_one_copy")]
    pub(crate) bytes: &'a [u8],
}

fn in_one_copy<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

/// A whole object, still encoded.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blob {
    pub encoding: Encoding,
    pub bytes: Vec<u8>,
}

impl Blob {
    /// Compresses an object, if that makes it shorter.
    pub fn encode(object: &[u8; CHUNK_BYTES]) -> Self {
        let mut bytes = vec![0; lz4_flex::block::get_maximum_output_size(CHUNK_BYTES)];
        match lz4_flex::block::compress_into(object, &mut bytes) {
            Ok(length) if length < CHUNK_BYTES => {
                bytes.truncate(length);
                bytes.shrink_to_fit();
                Self {
                    encoding: Encoding::Lz4,
                    bytes,
                }
            }
            _ => Self {
                encoding: Encoding::Raw,
                bytes: object.to_vec(),
            },
        }
    }

    pub fn decode(&self, object: &mut [u8; CHUNK_BYTES]) -> Result<(), Error> {
        match self.encoding {
            Encoding::Raw if self.bytes.len() == CHUNK_BYTES => {
                object.copy_from_slice(&self.bytes);
                Ok(())
            }
            Encoding::Raw => Err(Error::Malformed),
            Encoding::Lz4 => match lz4_flex::block::decompress_into(&self.bytes, object) {
                Ok(CHUNK_BYTES) => Ok(()),
                _ => Err(Error::Malformed),
            },
        }
    }
}
