//! Sealing and opening messages with ChaCha20-Poly1305.

use alloc::boxed::Box;

use serde::{Deserialize, Serialize};
use zerocopy::IntoBytes;

use crate::cipher::{Aead, Cipher, SEAL_BYTES};
use crate::packet::{Header, Kind};
use crate::{Error, Key, Message, Sealed, SessionId};

/// What sealing adds to a message.
pub(crate) const OVERHEAD_BYTES: usize = size_of::<Header>() + SEAL_BYTES;

/// One end of a session. Each direction has its own key, and counts its packets for a nonce.
pub struct Session {
    id: SessionId,
    kind: Kind,
    // Boxed for the same reason as a `Key`.
    send: Box<Cipher>,
    receive: Box<Cipher>,
    sent: u64,
    seen: ReplayWindow,
}

impl Session {
    pub(crate) fn new(id: SessionId, send: &Key, receive: &Key) -> Self {
        Self {
            id,
            kind: Kind::Sealed,
            send: Box::new(Cipher::with_key(send)),
            receive: Box::new(Cipher::with_key(receive)),
            sent: 0,
            seen: ReplayWindow::default(),
        }
    }

    /// For a multicast batch: the service seals with one, and each node opens with another.
    pub(crate) fn of_group(id: SessionId, key: &Key) -> Self {
        let kind = Kind::Group;
        let session = Self::new(id, key, key);
        Self { kind, ..session }
    }

    pub fn id(&self) -> SessionId {
        self.id
    }

    /// Makes the datagram for `message` at the start of `buffer`.
    pub fn seal<'a, T: Serialize>(
        &mut self,
        message: &Message<T>,
        buffer: &'a mut [u8],
    ) -> Result<&'a mut [u8], Error> {
        let room = buffer.len().checked_sub(OVERHEAD_BYTES);
        let room = room.ok_or(Error::TooLong)?;
        let (front, rest) = buffer.split_at_mut(size_of::<Header>());
        let body = postcard::to_slice(message, &mut rest[..room]).map_err(|_| Error::TooLong)?;
        let length = body.len();

        self.sent += 1;
        front.copy_from_slice(Header::new(self.kind, self.id, self.sent).as_bytes());
        let seal = self.send.seal(nonce(self.sent), front, body)?;
        rest[length..][..SEAL_BYTES].copy_from_slice(&seal);
        Ok(&mut buffer[..length + OVERHEAD_BYTES])
    }

    /// Authenticates a packet and decrypts it in place. No packet opens twice.
    pub fn open<'a, T: Deserialize<'a>>(
        &mut self,
        Sealed { header, body }: Sealed<'a>,
    ) -> Result<Message<T>, Error> {
        let (body, seal) = body
            .split_last_chunk_mut::<SEAL_BYTES>()
            .ok_or(Error::Malformed)?;
        let counter = header.counter();
        if !self.seen.is_fresh(counter) {
            return Err(Error::Replayed);
        }
        self.receive
            .open(nonce(counter), header.as_bytes(), body, *seal)?;
        self.seen.insert(counter);
        postcard::from_bytes(body).map_err(|_| Error::Malformed)
    }
}

fn nonce(counter: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[4..].copy_from_slice(&counter.to_be_bytes());
    nonce
}

/// Which of the latest counters were seen (RFC 4303, 3.4.3). Older ones count as seen.
#[derive(Default)]
struct ReplayWindow {
    highest: u64,
    /// Bit n stands for counter `highest - n`.
    recent: u128,
}

impl ReplayWindow {
    fn is_fresh(&self, counter: u64) -> bool {
        match self.highest.checked_sub(counter) {
            None => true,
            Some(age) => age < u128::BITS.into() && self.recent & (1 << age) == 0,
        }
    }

    fn insert(&mut self, counter: u64) {
        if let Some(ahead) = counter.checked_sub(self.highest) {
            let shift = u32::try_from(ahead).unwrap_or(u32::MAX);
            self.recent = self.recent.checked_shl(shift).unwrap_or(0);
            self.highest = counter;
        }
        self.recent |= 1 << (self.highest - counter);
    }
}
