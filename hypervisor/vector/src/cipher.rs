//! ChaCha20-Poly1305 (RFC 8439): BoringSSL's kernels as ring ships them, or else RustCrypto's.

use core::arch::global_asm;
use core::ptr;

use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use ctutils::CtEq;
use zeroize::Zeroizing;

use crate::Unit;

/// The most that the counter of 32 bits covers, after the block that keys Poly1305.
const MAX_BYTES: usize = (u32::MAX as usize - 1) * 64;

pub type Nonce = [u8; 12];
pub type Seal = [u8; 16];

#[derive(Debug, PartialEq, Eq)]
pub struct TooLong;

#[derive(Debug, PartialEq, Eq)]
pub struct Forged;

/// Both ways work in place. `header` is authenticated and stays in clear.
pub struct Cipher {
    key: Zeroizing<[u8; 32]>,
    scalar: ChaCha20Poly1305,
}

impl Cipher {
    pub fn new(key: &[u8; 32]) -> Self {
        Self {
            key: Zeroizing::new(*key),
            scalar: ChaCha20Poly1305::new(key.into()),
        }
    }

    pub fn seal(&self, nonce: Nonce, header: &[u8], body: &mut [u8]) -> Result<Seal, TooLong> {
        if let Some(seal) = self.run([seal_sse41, seal_avx2], nonce, header, body) {
            return Ok(seal);
        }
        let scalar = &self.scalar;
        let seal = scalar.encrypt_inout_detached(&nonce.into(), header, body.into());
        seal.map(Into::into).map_err(|_| TooLong)
    }

    /// A forged `body` is left as it was, or as zeros.
    pub fn open(
        &self,
        nonce: Nonce,
        header: &[u8],
        body: &mut [u8],
        seal: Seal,
    ) -> Result<(), Forged> {
        match self.run([open_sse41, open_avx2], nonce, header, body) {
            Some(due) if due.ct_eq(&seal).to_bool() => Ok(()),
            // The kernel has decrypted it, in the same pass.
            Some(_) => {
                body.fill(0);
                Err(Forged)
            }
            None => (self.scalar)
                .decrypt_inout_detached(&nonce.into(), header, body.into(), &seal.into())
                .map_err(|_| Forged),
        }
    }

    /// Yields the ciphertext's seal, or `None` if this is for the scalar cipher.
    fn run(
        &self,
        [sse41, avx2]: [Kernel; 2],
        nonce: Nonce,
        header: &[u8],
        body: &mut [u8],
    ) -> Option<Seal> {
        let unit = Unit::current().filter(|_| body.len() <= MAX_BYTES)?;
        let kernel = match unit {
            Unit::Sse41 => sse41,
            Unit::Avx2 => avx2,
        };
        let mut parameters = Parameters {
            key_then_seal: self.key.clone(),
            counter: 0,
            nonce,
            more_ciphertext: ptr::null(),
            more_bytes: 0,
        };
        let (text, bytes) = (body.as_mut_ptr(), body.len());
        let (clear, clear_bytes) = (header.as_ptr(), header.len());
        // SAFETY: the unit is the current one, and the kernel stays within these slices.
        unsafe { unit.borrow(|| kernel(text, text, bytes, clear, clear_bytes, &mut parameters)) };
        parameters.key_then_seal.first_chunk().copied()
    }
}

/// BoringSSL's `chacha20_poly1305_seal_data`. That for opening is the same, less the last two.
#[repr(C, align(16))]
struct Parameters {
    key_then_seal: Zeroizing<[u8; 32]>,
    counter: u32,
    nonce: Nonce,
    more_ciphertext: *const u8,
    more_bytes: usize,
}

/// Takes the output, the input and their length, and the header and its length.
type Kernel =
    unsafe extern "sysv64" fn(*mut u8, *const u8, usize, *const u8, usize, &mut Parameters);

macro_rules! kernels {
    ($($name:ident)*) => {
        unsafe extern "sysv64" {$(
            #[link_name = concat!("lostwax_cipher_chacha20_poly1305_", stringify!($name))]
            fn $name(_: *mut u8, _: *const u8, _: usize, _: *const u8, _: usize, _: &mut Parameters);
        )*}
    };
}

kernels!(seal_sse41 seal_avx2 open_sse41 open_avx2);

global_asm!(
    include_str!(concat!(env!("OUT_DIR"), "/cipher.s")),
    options(att_syntax, raw),
);
