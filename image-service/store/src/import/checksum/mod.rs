//! Checksums of the file that is imported, as it is before any decoding.

mod given;
mod list;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use sha2::digest::DynDigest;

pub use given::GivenChecksum;
pub use list::ListError;
pub(super) use list::find;

use super::ImportError;

/// From the weakest to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Algorithm {
    Md5,
    Sha1,
    Sha224,
    Sha256,
    Sha384,
    Sha512,
}

impl Algorithm {
    const ALL: [Self; 6] = [
        Self::Md5,
        Self::Sha1,
        Self::Sha224,
        Self::Sha256,
        Self::Sha384,
        Self::Sha512,
    ];

    /// Also as in `SHA-256`, and OpenSSL's `SHA2-256`.
    fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        let name = name.replace("sha2-", "sha").replace(['-', '_'], "");
        Self::ALL.into_iter().find(|known| known.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Md5 => "md5",
            Self::Sha1 => "sha1",
            Self::Sha224 => "sha224",
            Self::Sha256 => "sha256",
            Self::Sha384 => "sha384",
            Self::Sha512 => "sha512",
        }
    }

    fn hasher(self) -> Box<dyn DynDigest + Send> {
        match self {
            Self::Md5 => Box::new(md5::Md5::default()),
            Self::Sha1 => Box::new(sha1::Sha1::default()),
            Self::Sha224 => Box::new(sha2::Sha224::default()),
            Self::Sha256 => Box::new(sha2::Sha256::default()),
            Self::Sha384 => Box::new(sha2::Sha384::default()),
            Self::Sha512 => Box::new(sha2::Sha512::default()),
        }
    }

    fn digest_bytes(self) -> usize {
        self.hasher().output_size()
    }
}

/// A digest and its algorithm. Parses from `algorithm:digest`, or from the digest alone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Checksum {
    algorithm: Algorithm,
    digest: Box<[u8]>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChecksumError {
    #[error(
        "a checksum is an md5, sha1 or sha2 digest of 32, 40, 56, 64, 96 or 128 \
         hexadecimal digits, alone or as in sha256:DIGEST"
    )]
    Malformed,
    #[error(
        "the checksum's algorithm is not supported; use md5, sha1, sha224, sha256, sha384 or sha512"
    )]
    Algorithm,
    #[error("a {0} digest has {1} hexadecimal digits, and this one has {2}; copy it again")]
    Length(&'static str, usize, usize),
    #[error("a checksum file or URL cannot be used here; give the digest itself")]
    Indirect,
}

impl FromStr for Checksum {
    type Err = ChecksumError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_start_matches('\u{FEFF}').trim();
        if text.contains('/') {
            return Err(ChecksumError::Indirect);
        }
        let (algorithm, digits) = match text.split_once(':') {
            Some((name, digits)) => {
                let named = Algorithm::named(name);
                (named.ok_or(ChecksumError::Algorithm)?, digits.trim())
            }
            None => {
                let mut known = Algorithm::ALL.into_iter();
                let fitting = known.find(|known| 2 * known.digest_bytes() == text.len());
                (fitting.ok_or(ChecksumError::Malformed)?, text)
            }
        };
        let (expected, given) = (2 * algorithm.digest_bytes(), digits.len());
        if given != expected {
            return Err(ChecksumError::Length(algorithm.name(), expected, given));
        }
        let digest = hex::decode(digits).map_err(|_| ChecksumError::Malformed)?;
        let digest = digest.into();
        Ok(Self { algorithm, digest })
    }
}

impl TryFrom<String> for Checksum {
    type Error = ChecksumError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.algorithm.name(), hex::encode(&self.digest))
    }
}

impl From<Checksum> for String {
    fn from(checksum: Checksum) -> Self {
        checksum.to_string()
    }
}

/// Checks one digest that a server has stated.
pub(super) struct Check {
    expected: Checksum,
    hasher: Box<dyn DynDigest + Send>,
}

impl Check {
    pub fn new(expected: Checksum) -> Self {
        let hasher = expected.algorithm.hasher();
        Self { expected, hasher }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hasher.update(bytes);
    }

    pub fn holds(self) -> bool {
        self.hasher.finalize() == self.expected.digest
    }
}

/// Computes SHA-256, and whatever else the expected checksum needs.
pub(super) struct Verifier<'a> {
    expected: Option<&'a Checksum>,
    hashers: Vec<(Algorithm, Box<dyn DynDigest + Send>)>,
}

impl<'a> Verifier<'a> {
    pub fn new(expected: Option<&'a Checksum>) -> Self {
        let mut algorithms = vec![Algorithm::Sha256];
        algorithms.extend(expected.map(|checksum| checksum.algorithm));
        algorithms.dedup();
        let hashers = algorithms.into_iter().map(|a| (a, a.hasher())).collect();
        Self { expected, hashers }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.hashers.iter_mut().for_each(|(_, h)| h.update(bytes));
    }

    /// Returns all that it computed.
    pub fn finish(self) -> Result<Vec<Checksum>, ImportError> {
        let mut computed = Vec::new();
        for (algorithm, hasher) in self.hashers {
            let digest = hasher.finalize();
            let actual = Checksum { algorithm, digest };
            if let Some(expected) = self.expected.filter(|e| e.algorithm == algorithm)
                && *expected != actual
            {
                let expected = expected.clone();
                return Err(ImportError::WrongChecksum { expected, actual });
            }
            computed.push(actual);
        }
        Ok(computed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MD5: &str = "900150983cd24fb0d6963f7d28e17f72";

    #[test]
    fn checksums_parse_as_people_write_them() {
        let upper = MD5.to_uppercase();
        for text in [
            MD5,
            &format!("md5:{MD5}"),
            &format!("\u{FEFF}{upper}\r\n"),
            &format!(" MD5: {upper}"),
        ] {
            let parsed: Checksum = text.parse().unwrap();
            assert_eq!(parsed.to_string(), format!("md5:{MD5}"));
        }
        let dashed: Checksum = format!("SHA-256:{MD5}{MD5}").parse().unwrap();
        assert_eq!(dashed.algorithm, Algorithm::Sha256);
    }

    #[test]
    fn what_is_no_checksum_is_told_apart() {
        use ChecksumError::*;
        for (text, error) in [
            (String::new(), Malformed),
            ("z".repeat(32), Malformed),
            (format!("blake2b:{MD5}"), Algorithm),
            (format!("sha256:{MD5}"), Length("sha256", 64, 32)),
            ("https://example.org/SHA256SUMS".into(), Indirect),
        ] {
            assert_eq!(text.parse::<Checksum>(), Err(error), "{text}");
        }
    }
}
