//! Each unit against the crates whose work it takes over.

use std::sync::{Mutex, PoisonError};

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use lostwax_vector::{Cipher, Forged, Nonce, Unit, allow, hash};
use proptest::collection::vec;
use proptest::prelude::*;

/// Runs `check` with no unit, and then with each.
fn with_each_unit(check: impl Fn()) {
    static CHOICE: Mutex<()> = Mutex::new(());
    let _ours = CHOICE.lock().unwrap_or_else(PoisonError::into_inner);
    for unit in [None, Some(Unit::Sse41), Some(Unit::Avx2)] {
        // SAFETY: this is a process on Linux.
        unsafe { allow(unit) };
        assert_eq!(Unit::current(), unit, "these tests need a CPU with AVX2");
        check();
    }
}

fn noise(bytes: usize) -> Vec<u8> {
    let mut noise = vec![0; bytes];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    noise
}

/// The message lies `skew` bytes into a buffer, of which nothing else may change.
fn check_cipher(key: [u8; 32], nonce: Nonce, header: &[u8], plain: &[u8], skew: usize) {
    let framed = |body: &[u8]| [&vec![0xA5; skew], body, &[0xA5; 64]].concat();
    let mut sealed = plain.to_vec();
    let seal = ChaCha20Poly1305::new(&key.into())
        .encrypt_inout_detached(&nonce.into(), header, sealed.as_mut_slice().into())
        .unwrap();
    let (cipher, body) = (Cipher::new(&key), skew..skew + plain.len());
    with_each_unit(|| {
        let mut buffer = framed(plain);
        let ours = cipher.seal(nonce, header, &mut buffer[body.clone()]);
        assert_eq!((ours, &buffer), (Ok(seal.into()), &framed(&sealed)));
        let opened = cipher.open(nonce, header, &mut buffer[body.clone()], seal.into());
        assert_eq!((opened, buffer), (Ok(()), framed(plain)));
    });
}

/// The kernels have a path of their own for each way in which a message can end.
#[test]
fn every_length_of_a_datagram_is_sealed_alike() {
    let plain = noise(192 << 10);
    for length in (0..=1600).chain([8940, 65_560, plain.len()]) {
        check_cipher([7; 32], [9; 12], &[3; 16], &plain[..length], length % 64);
    }
}

#[test]
fn every_shape_of_tree_is_hashed_alike() {
    let bytes = noise(67 << 10);
    for leaves in 0..=65 {
        for length in [0, 1, 64, 1023].map(|more| leaves * 1024 + more) {
            let bytes = &bytes[leaves..][..length];
            with_each_unit(|| assert_eq!(hash(bytes), blake3::hash(bytes), "{length} bytes"));
        }
    }
}

proptest! {
    #[test]
    fn any_message_is_sealed_alike(
        key: [u8; 32],
        nonce: Nonce,
        header in vec(any::<u8>(), 0..70),
        plain in vec(any::<u8>(), 0..3000),
        skew in 0..64_usize,
    ) {
        check_cipher(key, nonce, &header, &plain, skew);
    }

    #[test]
    fn one_changed_bit_is_a_forgery_and_shows_no_text(
        length in 32..1500_usize,
        bit: prop::sample::Index,
    ) {
        let (cipher, plain) = (Cipher::new(&[7; 32]), noise(length));
        with_each_unit(|| {
            let (header, mut body) = ([3; 16], plain.clone());
            let seal = cipher.seal([9; 12], &header, &mut body).unwrap();
            let mut packet = [&header[..], &seal, &body].concat();
            let bit = bit.index(packet.len() * 8);
            packet[bit / 8] ^= 1 << (bit % 8);
            let (header, rest) = packet.split_at_mut(16);
            let (seal, body) = rest.split_first_chunk_mut().unwrap();
            assert_eq!(cipher.open([9; 12], header, body, *seal), Err(Forged));
            assert!(body[..16] != plain[..16] && body[16..] != plain[16..]);
        });
    }
}
