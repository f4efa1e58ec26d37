//! Signed firmware images: a header, the flash's code, and an Ed25519 signature of both.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use lostwax_common::https::tls::read_pem;
use lostwax_iobond::control::{MAX_FIRMWARE_BYTES, MODEL_BYTES};
use ring::signature::{ED25519, Ed25519KeyPair, UnparsedPublicKey};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{PrivatePkcs8KeyDer, SubjectPublicKeyInfoDer};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{Error, Result};

pub const MAX_IMAGE_BYTES: usize = size_of::<Header>() + MAX_FIRMWARE_BYTES + SIGNATURE_BYTES;

const MAGIC: [u8; 8] = *b"LWXBRD01";
const SIGNATURE_BYTES: usize = 64;
/// What DER puts before the 32 bytes of an Ed25519 key (RFC 8410).
const KEY_PREFIX: &[u8] = b"\x30\x2a\x30\x05\x06\x03\x2b\x65\x70\x03\x21\x00";

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U64,
    model: [u8; MODEL_BYTES],
}

/// Three numbers of 16 bits, so that a later version is a greater number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts: Result<Vec<u16>, _> = text.split('.').map(str::parse).collect();
        match parts.as_deref() {
            Ok(three @ [_, _, _]) => Ok(Self(
                three.iter().fold(0, |all, &it| all << 16 | u64::from(it)),
            )),
            _ => Err("a version is three numbers up to 65535, such as 1.4.0"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{}.{}",
            self.0 >> 32,
            (self.0 >> 16) as u16,
            self.0 as u16
        )
    }
}

pub struct Image<'a> {
    pub model: String,
    pub version: Version,
    pub code: &'a [u8],
}

impl Image<'_> {
    pub fn sign(&self, private_key: &Path) -> Result<Vec<u8>> {
        let der = PrivatePkcs8KeyDer::from_pem_slice(pem(private_key)?.as_bytes()).ok();
        let key = der.and_then(|der| {
            Ed25519KeyPair::from_pkcs8_maybe_unchecked(der.secret_pkcs8_der()).ok()
        });
        let key = key.ok_or_else(|| {
            not_a_key(private_key, "private", "openssl genpkey -algorithm ed25519")
        })?;
        if !(1..=MODEL_BYTES).contains(&self.model.len()) {
            return Err(Error::Invalid(format!(
                "a model's name has 1 to {MODEL_BYTES} bytes"
            )));
        }
        if !(1..=MAX_FIRMWARE_BYTES).contains(&self.code.len()) {
            return Err(Error::Invalid(format!(
                "firmware has 1 to {MAX_FIRMWARE_BYTES} bytes"
            )));
        }
        let mut header = Header {
            magic: MAGIC,
            version: self.version.0.into(),
            model: [0; MODEL_BYTES],
        };
        header.model[..self.model.len()].copy_from_slice(self.model.as_bytes());
        let signed = [header.as_bytes(), self.code].concat();
        Ok([&signed, key.sign(&signed).as_ref()].concat())
    }
}

/// Those whose signature is trusted.
pub struct Keys(Vec<UnparsedPublicKey<Vec<u8>>>);

impl Keys {
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self> {
        let read = |path: &Path| {
            let der = SubjectPublicKeyInfoDer::from_pem_slice(pem(path)?.as_bytes()).ok();
            let key = der.and_then(|der| der.strip_prefix(KEY_PREFIX).map(Vec::from));
            let key =
                key.ok_or_else(|| not_a_key(path, "public", "openssl pkey -pubout -in PRIVATE"))?;
            Ok(UnparsedPublicKey::new(&ED25519, key))
        };
        paths
            .iter()
            .map(|path| read(path.as_ref()))
            .collect::<Result<_>>()
            .map(Self)
    }

    pub fn verify<'a>(&self, file: &'a [u8]) -> Result<Image<'a>> {
        let parts = file
            .split_last_chunk::<SIGNATURE_BYTES>()
            .and_then(|(signed, signature)| {
                let (header, code) = Header::read_from_prefix(signed).ok()?;
                let is_one = header.magic == MAGIC && code.len() <= MAX_FIRMWARE_BYTES;
                is_one.then_some((header, code, signed, signature))
            });
        let unsigned =
            "this is no signed firmware image; make one with `lostwax-board sign-firmware`";
        let (header, code, signed, signature) = parts.ok_or(Error::Invalid(unsigned.into()))?;
        if !self
            .0
            .iter()
            .any(|key| key.verify(signed, signature).is_ok())
        {
            let forged =
                "the image is damaged, or no key of this server's `firmware_keys` has signed it";
            return Err(Error::Invalid(forged.into()));
        }
        Ok(Image {
            model: String::from_utf8_lossy(&header.model)
                .trim_end_matches('\0')
                .into(),
            version: Version(header.version.get()),
            code,
        })
    }
}

fn pem(path: &Path) -> Result<String> {
    read_pem(path).map_err(|error| Error::Invalid(error.to_string()))
}

fn not_a_key(path: &Path, kind: &str, command: &str) -> Error {
    let path = path.display();
    Error::Invalid(format!(
        "{path} holds no Ed25519 {kind} key in PEM (not DER, UTF-16 or encrypted); make one with `{command}`"
    ))
}
