//! Bearer tokens, and what each may do.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::without_bom;

/// Each role may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Anyone,
    Reader,
    Admin,
}

/// Only hashes are kept. They compare in constant time, whatever the tokens' lengths.
pub struct Tokens {
    admins: Vec<blake3::Hash>,
    readers: Vec<blake3::Hash>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the token file {0}: {1}; make one with `openssl rand -hex 32`")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "the token file {0} must hold one word of printable ASCII (not UTF-16) on each line; \
         make one with `openssl rand -hex 32`"
    )]
    Malformed(PathBuf),
    #[error("{0} holds an admin token, which would not be read-only; give it a token of its own")]
    Shared(PathBuf),
}

fn read_file(path: &Path) -> Result<Vec<blake3::Hash>, TokenError> {
    let bytes = fs::read(path).map_err(|error| TokenError::Unreadable(path.into(), error))?;
    let lines = bytes.split(|byte| b"\r\n".contains(byte));
    let words = lines.map(|line| without_bom(line).trim_ascii());
    let hash = |word: &[u8]| match word.iter().all(u8::is_ascii_graphic) {
        true => Ok(blake3::hash(word)),
        false => Err(TokenError::Malformed(path.into())),
    };
    words.filter(|word| !word.is_empty()).map(hash).collect()
}

impl Tokens {
    /// The readers' file may be empty, so that its last token can be withdrawn.
    pub fn read(admin_file: &Path, reader_file: Option<&Path>) -> Result<Self, TokenError> {
        let admins = read_file(admin_file)?;
        if admins.is_empty() {
            return Err(TokenError::Malformed(admin_file.into()));
        }
        let mut readers = Vec::new();
        if let Some(path) = reader_file {
            readers = read_file(path)?;
            if readers.iter().any(|token| admins.contains(token)) {
                return Err(TokenError::Shared(path.into()));
            }
        }
        Ok(Self { admins, readers })
    }

    /// The role of one who sends this `Authorization` header.
    pub fn role(&self, authorization: &str) -> Role {
        let bearer = authorization.split_once(' ');
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match bearer.map(|(_, token)| blake3::hash(token.trim().as_bytes())) {
            Some(hash) if self.admins.contains(&hash) => Role::Admin,
            Some(hash) if self.readers.contains(&hash) => Role::Reader,
            _ => Role::Anyone,
        }
    }
}
