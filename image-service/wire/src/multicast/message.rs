//! What is said by unicast about a group, and what the group is sent.

use alloc::vec::Vec;
use core::fmt;
use core::net::SocketAddrV4;

use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use super::MAX_BATCH_CHUNKS;
use crate::packet::{Header, Kind};
use crate::{CHUNK_BYTES, ChunkIndex, Encoding, Fetch, Fragment, Key, Object, Session, SessionId};

/// What a node's link can take. Only nodes of one shape share a group, so that none with a small
/// MTU or receive ring holds the others to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shape {
    pub fragment_bytes: u16,
    /// In one batch.
    pub chunks: u8,
}

impl Shape {
    pub(crate) fn is_sound(self) -> bool {
        Fetch::FRAGMENT_BYTES.contains(&self.fragment_bytes.into())
            && (1..=MAX_BATCH_CHUNKS).contains(&self.chunks.into())
    }

    /// The most fragments that a batch has.
    pub(crate) fn fragments(self) -> usize {
        usize::from(self.chunks) * CHUNK_BYTES.div_ceil(self.fragment_bytes.into())
    }

    /// The fetch that would bring the same fragments of a chunk by unicast.
    pub(crate) fn fetch(self, chunk: ChunkIndex) -> Fetch {
        Fetch {
            object: Object::Chunk(chunk),
            wanted: u64::MAX,
            fragment_bytes: self.fragment_bytes,
            urgent: false,
        }
    }
}

/// A node has room for a batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ask {
    pub shape: Shape,
    /// The group that it listens to.
    pub group: Option<SocketAddrV4>,
    /// The first [`MAX_WANTS`](super::MAX_WANTS) chunks that it lacks from [`Batch::next`] on, going
    /// round to the disk's start. With none, it says that it has left.
    pub wants: Vec<ChunkIndex>,
    /// How many chunks it has had from the group since it last asked.
    pub taken: u8,
}

/// The answer to an [`Ask`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    /// This service sends no multicast.
    Off,
    /// Leave any group, go on by unicast, and ask again in a while.
    Alone,
    /// Listen to this group, and ask again.
    Join(SocketAddrV4),
    Batch(Batch),
}

/// What the group is being sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    /// Stands in its datagrams where a session's id would.
    pub id: u32,
    pub key: BatchKey,
    /// With none, nothing is sent.
    pub chunks: Vec<Listing>,
    /// Where the wants of the next [`Ask`] are to begin.
    pub next: ChunkIndex,
}

impl Batch {
    /// Seals and opens the batch's datagrams, each of which holds a [`Piece`].
    ///
    /// Every member has the key, so the seal keeps strangers from reading and proves nothing.
    pub fn session(&self) -> Session {
        Session::of_group(SessionId(self.id), &Key::new(self.key.0))
    }
}

/// Random, never stored and used for one batch. So no nonce comes twice, whatever restarts, and a
/// node can read only the batches that it was told of while its deployment lived.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchKey(pub [u8; 32]);

impl fmt::Debug for BatchKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("BatchKey(..)")
    }
}

impl Drop for BatchKey {
    fn drop(&mut self) {
        self.0.zeroize();
    }
}

/// One chunk of a batch, as it travels.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    pub chunk: ChunkIndex,
    pub encoding: Encoding,
    pub bytes: u32,
    /// BLAKE3 of the encoded bytes, so that a forgery does not even reach the decompressor.
    pub hash: [u8; 32],
}

/// The body of a group's datagram. The tag of a fragment is its chunk's place in the batch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece<'a> {
    Fragment(#[serde(borrow)] Fragment<'a>),
    /// What has not come by now is lost.
    End,
}

/// Whether a datagram is for [`Listener::receive`](super::Listener::receive), and not for the
/// client. No other that was sent to a group may be passed on: any member could have sent it.
pub fn is_group_datagram(datagram: &[u8]) -> bool {
    Header::of_kind(datagram, Kind::Group).is_some()
}
