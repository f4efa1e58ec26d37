//! Sealed records over a connection, with the handshake and the cipher of the block protocol.
//!
//! Each frame is a 32-bit big-endian length and a datagram of that protocol. The transfer's id and
//! key stand in for a deployment's.

use alloc::vec;
use alloc::vec::Vec;
use core::mem;
use core::task::{Poll, ready};

use lostwax_hal::{Closed, Pipe};
use lostwax_wire::{
    Credentials, DeploymentId, Hello, Key, Message, Nonce, Packet, Session, SessionId, Tag,
    TransferId, TransferKey,
};

use crate::{FORMAT, Record};

const PREFIX_BYTES: usize = size_of::<u32>();
/// The longest frame. An offer with its UEFI variables is the only record to come near it.
const MAX_FRAME_BYTES: usize = 192 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("the connection to the other end was lost")]
    Closed(#[from] Closed),
    #[error("the other end does not have this transfer's key, or its data was changed on the way")]
    Forged,
    #[error("the other end has sent what makes no sense")]
    Nonsense,
    #[error("the stream is of version {0}, and this release reads {FORMAT}; upgrade the receiver")]
    Format(u16),
    #[error("a record is too long; the instance may have too many UEFI variables")]
    TooLong,
}

enum Stage {
    Calling(Hello),
    Answering(Nonce),
    Open(Session),
}

pub struct Link {
    stage: Stage,
    /// One frame at a time, of which `unsent` is left.
    outgoing: Vec<u8>,
    unsent: core::ops::Range<usize>,
    incoming: Vec<u8>,
    received: usize,
    /// How many records have gone each way. The count is sealed in, so none can go missing.
    pushed: u64,
    pulled: u64,
}

impl Link {
    /// For the end that has made the connection. `nonce` must be fresh randomness.
    pub fn call(TransferId(id): TransferId, key: &TransferKey, nonce: Nonce) -> Self {
        let credentials = Credentials {
            deployment: DeploymentId(id),
            key: Key::new(key.0),
        };
        let hello = Hello::new(&credentials, nonce);
        let mut link = Self::new(Stage::Calling(hello.clone()));
        link.queue(hello.datagram());
        link
    }

    /// For the end that has accepted it.
    pub fn answer(nonce: Nonce) -> Self {
        Self::new(Stage::Answering(nonce))
    }

    fn new(stage: Stage) -> Self {
        Self {
            stage,
            outgoing: vec![0; PREFIX_BYTES + MAX_FRAME_BYTES],
            unsent: 0..0,
            incoming: vec![0; PREFIX_BYTES + MAX_FRAME_BYTES],
            received: 0,
            pushed: 0,
            pulled: 0,
        }
    }

    /// Drives the handshake. Anyone can replay a caller's half, so only a record proves the caller.
    pub fn shake(
        &mut self,
        pipe: &mut dyn Pipe,
        key_of: impl FnOnce(Option<TransferId>) -> Option<TransferKey>,
    ) -> Poll<Result<(), LinkError>> {
        ready!(self.flush(pipe))?;
        if let Stage::Open(_) = self.stage {
            return Poll::Ready(Ok(()));
        }
        let frame = ready!(fill(&mut self.incoming, &mut self.received, pipe))?;
        let key = |id| key_of(id).map(|key| Key::new(key.0));
        let session = match (&self.stage, Packet::parse(frame)) {
            (Stage::Calling(hello), Ok(Packet::Welcome(welcome))) => {
                key(None).and_then(|key| welcome.accept(&key, hello).ok())
            }
            (&Stage::Answering(nonce), Ok(Packet::Hello(hello))) => {
                let key = key(Some(TransferId(hello.deployment().0)));
                let accepted = key.and_then(|key| hello.accept(&key, SessionId(0), nonce).ok());
                accepted.map(|(welcome, session)| {
                    self.queue(welcome.datagram());
                    session
                })
            }
            _ => None,
        };
        self.stage = Stage::Open(session.ok_or(LinkError::Forged)?);
        self.flush(pipe)
    }

    /// Sends what is left of the last record. Another may be pushed once this is ready.
    pub fn flush(&mut self, pipe: &mut dyn Pipe) -> Poll<Result<(), LinkError>> {
        while !self.unsent.is_empty() {
            match pipe.write(&self.outgoing[self.unsent.clone()])? {
                0 => return Poll::Pending,
                sent => self.unsent.start += sent,
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Seals a record for [`flush`](Self::flush), and returns its length on the connection.
    pub fn push(&mut self, record: &Record<'_>) -> Result<usize, LinkError> {
        let (Stage::Open(session), true) = (&mut self.stage, self.unsent.is_empty()) else {
            panic!("a record was pushed before the link was ready for it");
        };
        let message = Message {
            tag: Tag(self.pushed),
            body: record,
        };
        let sealed = session.seal(&message, &mut self.outgoing[PREFIX_BYTES..]);
        let length = sealed.map_err(|_| LinkError::TooLong)?.len();
        self.pushed += 1;
        Ok(self.frame(length))
    }

    pub fn pull(&mut self, pipe: &mut dyn Pipe) -> Poll<Result<Record<'_>, LinkError>> {
        let frame = ready!(fill(&mut self.incoming, &mut self.received, pipe))?;
        let (Stage::Open(session), Ok(Packet::Sealed(sealed))) =
            (&mut self.stage, Packet::parse(frame))
        else {
            return Poll::Ready(Err(LinkError::Forged));
        };
        let expected = Tag(self.pulled);
        self.pulled += 1;
        Poll::Ready(match session.open(sealed) {
            Ok(Message { tag, body }) if tag == expected => Ok(body),
            Err(lostwax_wire::Error::Malformed) => Err(LinkError::Nonsense),
            _ => Err(LinkError::Forged),
        })
    }

    fn queue(&mut self, datagram: &[u8]) {
        self.outgoing[PREFIX_BYTES..][..datagram.len()].copy_from_slice(datagram);
        self.frame(datagram.len());
    }

    fn frame(&mut self, length: usize) -> usize {
        self.outgoing[..PREFIX_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
        self.unsent = 0..PREFIX_BYTES + length;
        self.unsent.end
    }
}

/// Reads on until a frame is whole, and never past its end.
fn fill<'a>(
    buffer: &'a mut [u8],
    received: &mut usize,
    pipe: &mut dyn Pipe,
) -> Poll<Result<&'a mut [u8], LinkError>> {
    loop {
        let length = buffer[..*received].first_chunk().copied();
        let end = match length.map(|it| u32::from_be_bytes(it) as usize) {
            None => PREFIX_BYTES,
            Some(length @ 1..=MAX_FRAME_BYTES) => PREFIX_BYTES + length,
            Some(_) => return Poll::Ready(Err(LinkError::Forged)),
        };
        if *received == end {
            return Poll::Ready(Ok(&mut buffer[PREFIX_BYTES..mem::take(received)]));
        }
        match pipe.read(&mut buffer[*received..end])? {
            0 => return Poll::Pending,
            count => *received += count,
        }
    }
}
