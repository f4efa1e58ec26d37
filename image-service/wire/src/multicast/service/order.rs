//! Sending one batch.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::borrow::Borrow;
use core::net::SocketAddrV4;

use super::Asker;
use crate::multicast::{Batch, BatchKey, Listing, Piece, Shape, Sharing};
use crate::{Blob, ChunkIndex, MAX_DATAGRAM_BYTES, Message, Session, Tag};

/// A node that hears no end waits for a timeout, and its group with it.
const ENDS: usize = 3;

/// A batch that is due. The server reads its chunks, [announces](Self::announce) it and sends it.
pub struct Order<A> {
    pub group: SocketAddrV4,
    pub chunks: Vec<ChunkIndex>,
    /// At least two, all of whose views have those chunks.
    pub askers: Vec<Arc<A>>,
    pub(super) shape: Shape,
    pub(super) next: ChunkIndex,
}

impl<A: Asker> Order<A> {
    /// Answers the askers. `blobs` are those of [`chunks`](Self::chunks), and `id` and `key` must be
    /// fresh randomness.
    pub fn announce<B: Borrow<Blob>>(&self, id: u32, key: BatchKey, blobs: Vec<B>) -> Sending<B> {
        let list = |(&chunk, blob): (&ChunkIndex, &Blob)| Listing {
            chunk,
            encoding: blob.encoding,
            bytes: blob.bytes.len() as u32,
            hash: blake3::hash(&blob.bytes).into(),
        };
        let chunks = self.chunks.iter().zip(blobs.iter().map(B::borrow));
        let batch = Batch {
            id,
            key,
            chunks: chunks.map(list).collect(),
            next: self.next,
        };
        for asker in &self.askers {
            asker.answer(Sharing::Batch(batch.clone()));
        }
        // The whole group would wait while a node that has lost its answer asks again.
        self.askers.iter().for_each(|it| it.repeat_answer());
        Sending {
            session: batch.session(),
            shape: self.shape,
            blobs,
        }
    }

    /// Answers the askers if the chunks cannot be read. Their own fetches will tell them why.
    pub fn cancel(&self) {
        self.askers.iter().for_each(|it| it.answer(Sharing::Alone));
    }
}

/// A batch that has been announced.
pub struct Sending<B> {
    session: Session,
    shape: Shape,
    blobs: Vec<B>,
}

impl<B: Borrow<Blob>> Sending<B> {
    /// Passes each of its datagrams to `send`, until that fails.
    pub fn send<E>(mut self, mut send: impl FnMut(&[u8]) -> Result<(), E>) -> Result<(), E> {
        let fetch = self.shape.fetch(ChunkIndex(0));
        let blobs = (0..).map(Tag).zip(self.blobs.iter().map(B::borrow));
        let fragments = blobs.flat_map(|(tag, blob): (_, &Blob)| {
            let fragments = fetch.fragments(blob.encoding, &blob.bytes);
            let pieces = fragments.into_iter().flatten().map(Piece::Fragment);
            pieces.map(move |body| Message { tag, body })
        });
        let end = Message {
            tag: Tag(0),
            body: Piece::End,
        };
        let ends = core::iter::repeat_n(end, if self.blobs.is_empty() { 0 } else { ENDS });
        let mut buffer = [0; MAX_DATAGRAM_BYTES];
        fragments.chain(ends).try_for_each(|message| {
            let datagram = self.session.seal(&message, &mut buffer);
            send(datagram.expect("a fragment of a sound shape fits"))
        })
    }
}
