//! ChaCha20-Poly1305 (RFC 8439), from the library that suits the program.
//!
//! The hypervisor's keeps the guest's vector registers, and wipes its keys. Elsewhere it is
//! RustCrypto's, or with the `ring` feature ring's, which is much faster on short messages.

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};

use crate::{Error, Key};

pub(crate) const SEAL_BYTES: usize = 16;

type Nonce = [u8; 12];
type Seal = [u8; SEAL_BYTES];

#[cfg(target_os = "uefi")]
pub(crate) struct Cipher(lostwax_vector::Cipher);
#[cfg(not(any(target_os = "uefi", feature = "ring")))]
pub(crate) type Cipher = ChaCha20Poly1305;
#[cfg(feature = "ring")]
pub(crate) type Cipher = ring::aead::LessSafeKey;

/// Both ways work in place. `header` is authenticated and stays in clear.
pub(crate) trait Aead {
    fn with_key(key: &Key) -> Self;
    fn seal(&self, nonce: Nonce, header: &[u8], body: &mut [u8]) -> Result<Seal, Error>;
    fn open(&self, nonce: Nonce, header: &[u8], body: &mut [u8], seal: Seal) -> Result<(), Error>;
}

impl Aead for ChaCha20Poly1305 {
    fn with_key(key: &Key) -> Self {
        Self::new(key.expose().into())
    }

    fn seal(&self, nonce: Nonce, header: &[u8], body: &mut [u8]) -> Result<Seal, Error> {
        let seal = self.encrypt_inout_detached(&nonce.into(), header, body.into());
        seal.map(Into::into).map_err(|_| Error::TooLong)
    }

    fn open(&self, nonce: Nonce, header: &[u8], body: &mut [u8], seal: Seal) -> Result<(), Error> {
        let opened = self.decrypt_inout_detached(&nonce.into(), header, body.into(), &seal.into());
        opened.map_err(|_| Error::Forged)
    }
}

#[cfg(target_os = "uefi")]
impl Aead for Cipher {
    fn with_key(key: &Key) -> Self {
        Self(lostwax_vector::Cipher::new(key.expose()))
    }

    fn seal(&self, nonce: Nonce, header: &[u8], body: &mut [u8]) -> Result<Seal, Error> {
        self.0.seal(nonce, header, body).map_err(|_| Error::TooLong)
    }

    fn open(&self, nonce: Nonce, header: &[u8], body: &mut [u8], seal: Seal) -> Result<(), Error> {
        self.0
            .open(nonce, header, body, seal)
            .map_err(|_| Error::Forged)
    }
}

#[cfg(feature = "ring")]
mod by_ring {
    use ring::aead::{self, Aad, CHACHA20_POLY1305, LessSafeKey, UnboundKey};

    use super::{Aead, Error, Key, Nonce, Seal};

    impl Aead for LessSafeKey {
        fn with_key(key: &Key) -> Self {
            let key = UnboundKey::new(&CHACHA20_POLY1305, key.expose());
            Self::new(key.expect("the key has the cipher's length"))
        }

        fn seal(&self, nonce: Nonce, header: &[u8], body: &mut [u8]) -> Result<Seal, Error> {
            let nonce = aead::Nonce::assume_unique_for_key(nonce);
            let seal = self.seal_in_place_separate_tag(nonce, Aad::from(header), body);
            let seal = seal.ok().and_then(|seal| seal.as_ref().try_into().ok());
            seal.ok_or(Error::TooLong)
        }

        fn open(
            &self,
            nonce: Nonce,
            header: &[u8],
            body: &mut [u8],
            seal: Seal,
        ) -> Result<(), Error> {
            let (nonce, header) = (aead::Nonce::assume_unique_for_key(nonce), Aad::from(header));
            let opened = self.open_in_place_separate_tag(nonce, header, seal.into(), body, 0..);
            opened.map(drop).map_err(|_| Error::Forged)
        }
    }
}

#[cfg(all(test, feature = "ring"))]
mod tests {
    use alloc::vec::Vec;

    use super::*;

    fn talk<From: Aead, To: Aead>() {
        let (key, nonce) = (Key::new([7; 32]), [9; 12]);
        let (from, to) = (From::with_key(&key), To::with_key(&key));
        for length in [0_usize, 1, 63, 64, 65, 1420, 8920] {
            let plain: Vec<_> = (0..length).map(|at| at as u8).collect();
            let mut body = plain.clone();
            let seal = from.seal(nonce, b"header", &mut body).unwrap();
            let forged = to.open(nonce, b"Header", &mut body.clone(), seal);
            assert_eq!(forged, Err(Error::Forged));
            assert_eq!(to.open(nonce, b"header", &mut body, seal), Ok(()));
            assert_eq!(body, plain);
        }
    }

    #[test]
    fn each_library_opens_what_the_other_seals() {
        talk::<ChaCha20Poly1305, Cipher>();
        talk::<Cipher, ChaCha20Poly1305>();
    }
}
