//! The stream that carries an instance, to another node or to and from the image service.
//!
//! ```text
//! sender:   Offer         (Data | Zeros | Sync)*   Part*  End         Go
//! receiver:       Accept                  Synced               Ready
//! ```
//!
//! Later bytes replace earlier ones, and the first round covers all of both spaces. Either end may
//! send `Abort` in place of anything. `Go` is sent only to a node. The order of fields and variants
//! is the format, which a checkpoint keeps for good: an enum may gain variants at its end.

use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;

use lostwax_hal::{PAGE_BYTES, Part};
use lostwax_wire::{DiskIdentity, Progress};
use serde::{Deserialize, Serialize, Serializer};

use crate::{Instance, LinkError};

/// The version of the stream and of all that [`Offer`] holds.
pub const FORMAT: u16 = 1;
/// The most that one [`Block`] stands for.
pub const BLOCK_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    /// By guest-physical address, in whole pages.
    Memory,
    /// In whole sectors.
    Disk,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record<'a> {
    /// The [`FORMAT`], and [`Offer::to_bytes`].
    Offer(u16, Vec<u8>),
    Accept,
    /// The reason is for an operator.
    Abort(String),
    Data(#[serde(borrow)] Block<'a>),
    Zeros {
        space: Space,
        offset: u64,
        bytes: u64,
    },
    /// Ends a round, so that the pause finds no backlog at the receiver.
    Sync,
    Synced,
    Part(Part),
    End,
    /// The receiver has it all, and a node's disk is flushed.
    Ready,
    /// The source cannot boot its disk any more, so the destination may ask for the hand-over.
    Go {
        /// How long ago the parts were taken. From a checkpoint, it is 0.
        elapsed_us: u64,
        progress: Progress,
    },
}

impl Record<'_> {
    /// `None` for a block, whose bytes lie in the link's buffer.
    pub(crate) fn into_owned(self) -> Option<Record<'static>> {
        Some(match self {
            Self::Data(_) => return None,
            Self::Offer(format, bytes) => Record::Offer(format, bytes),
            Self::Accept => Record::Accept,
            Self::Abort(reason) => Record::Abort(reason),
            Self::Zeros {
                space,
                offset,
                bytes,
            } => Record::Zeros {
                space,
                offset,
                bytes,
            },
            Self::Sync => Record::Sync,
            Self::Synced => Record::Synced,
            Self::Part(part) => Record::Part(part),
            Self::End => Record::End,
            Self::Ready => Record::Ready,
            Self::Go {
                elapsed_us,
                progress,
            } => Record::Go {
                elapsed_us,
                progress,
            },
        })
    }
}

/// What is to come.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Offer {
    pub disk: DiskIdentity,
    /// `None` if only the disk comes.
    pub instance: Option<Instance>,
}

impl Offer {
    pub fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, Vec::new()).expect("a vector has room")
    }

    pub fn parse(format: u16, bytes: &[u8]) -> Result<Self, LinkError> {
        match format {
            FORMAT => postcard::from_bytes(bytes).map_err(|_| LinkError::Nonsense),
            _ => Err(LinkError::Format(format)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Block<'a> {
    pub space: Space,
    pub offset: u64,
    pub bytes: u32,
    /// One LZ4 block if it is shorter than `bytes`, and else the bytes themselves.
    #[serde(serialize_with = "in_one_copy")]
    packed: &'a [u8],
}

fn in_one_copy<S: Serializer>(bytes: &&[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(bytes)
}

impl Block<'_> {
    /// Returns the part of `buffer` that it has filled.
    pub fn unpack<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b mut [u8], LinkError> {
        let bytes = self.bytes as usize;
        let fits = (1..=BLOCK_BYTES).contains(&bytes);
        let into = buffer.get_mut(..bytes).filter(|_| fits);
        let into = into.ok_or(LinkError::Nonsense)?;
        if self.packed.len() == bytes {
            into.copy_from_slice(self.packed);
        } else if lz4_flex::block::decompress_into(self.packed, into).ok() != Some(bytes) {
            return Err(LinkError::Nonsense);
        }
        Ok(into)
    }
}

/// Turns bytes into records.
pub struct Packer(Vec<u8>);

impl Default for Packer {
    fn default() -> Self {
        let room = lz4_flex::block::get_maximum_output_size(BLOCK_BYTES);
        Self(vec![0; room])
    }
}

impl Packer {
    pub(crate) fn starts_with_zeros(bytes: &[u8]) -> bool {
        bytes.chunks(PAGE_BYTES).next().is_some_and(is_zero)
    }

    /// The record for the first pages of `bytes` that are all zeros or all not, and their length.
    pub fn pack<'a>(
        &'a mut self,
        space: Space,
        offset: u64,
        bytes: &'a [u8],
    ) -> (Record<'a>, usize) {
        let zeros = bytes.chunks(PAGE_BYTES).take_while(|page| is_zero(page));
        if let length @ 1.. = zeros.map(<[u8]>::len).sum() {
            let bytes = length as u64;
            let record = Record::Zeros {
                space,
                offset,
                bytes,
            };
            return (record, length);
        }
        let pages = bytes.chunks(PAGE_BYTES).take(BLOCK_BYTES / PAGE_BYTES);
        let length = pages.take_while(|it| !is_zero(it)).map(<[u8]>::len).sum();
        let packed = match lz4_flex::block::compress_into(&bytes[..length], &mut self.0) {
            Ok(shorter) if shorter < length => &self.0[..shorter],
            _ => &bytes[..length],
        };
        let block = Block {
            space,
            offset,
            bytes: length as u32,
            packed,
        };
        (Record::Data(block), length)
    }
}

fn is_zero(bytes: &[u8]) -> bool {
    let (lines, rest) = bytes.as_chunks::<256>();
    let ones = |line: &[u8; 256]| {
        let words = line.as_chunks().0.iter();
        words.fold(0, |ones, &word| ones | u64::from_ne_bytes(word))
    };
    lines.iter().all(|line| ones(line) == 0) && rest.iter().all(|&byte| byte == 0)
}
