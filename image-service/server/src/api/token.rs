//! The bearer token.

use std::path::{Path, PathBuf};
use std::{fs, io};

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::ApiError;

/// Only the hash is kept. Hashes compare in constant time, whatever the tokens' lengths.
#[derive(Clone)]
pub struct Token(blake3::Hash);

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the token file {0}: {1}; make one with `openssl rand -hex 32`")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "the token file {0} must hold one word of printable ASCII (not UTF-16); \
         make one with `openssl rand -hex 32`"
    )]
    Malformed(PathBuf),
}

impl Token {
    pub fn read(path: &Path) -> Result<Self, TokenError> {
        let bytes = fs::read(path).map_err(|error| TokenError::Unreadable(path.into(), error))?;
        let token = bytes.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&bytes);
        let token = token.trim_ascii();
        if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
            return Err(TokenError::Malformed(path.into()));
        }
        Ok(Self(blake3::hash(token)))
    }

    fn admits(&self, authorization: &str) -> bool {
        authorization
            .split_once(' ')
            .is_some_and(|(scheme, token)| {
                scheme.eq_ignore_ascii_case("bearer")
                    && blake3::hash(token.trim().as_bytes()) == self.0
            })
    }
}

pub async fn require(State(token): State<Token>, request: Request, next: Next) -> Response {
    let given = request.headers().get(header::AUTHORIZATION);
    let given = given.and_then(|value| value.to_str().ok());
    if given.is_some_and(|value| token.admits(value)) {
        return next.run(request).await;
    }
    let error = ApiError::new(
        StatusCode::UNAUTHORIZED,
        "the token is missing or wrong; send `Authorization: Bearer TOKEN`, \
         with the token from the service's --token-file",
    );
    ([(header::WWW_AUTHENTICATE, "Bearer")], error).into_response()
}
