use std::fmt;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use reqwest::header::HeaderValue;

use super::headers::basic;
use crate::ImportError;
use crate::chunk::Digest;

/// An http or https URL. It is shown without its credentials and query, which may be secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Url {
    /// With no user, password or fragment.
    pub(super) address: url::Url,
    /// The user and password, as an `Authorization` header.
    pub(super) login: Option<HeaderValue>,
}

impl Url {
    pub(super) fn new(mut address: url::Url) -> Option<Self> {
        if !matches!(address.scheme(), "http" | "https") {
            return None;
        }
        let login = login_of(&address);
        address.set_username("").ok()?;
        address.set_password(None).ok()?;
        address.set_fragment(None);
        Some(Self { address, login })
    }

    /// It leaves the password out, which could be guessed from it.
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(self.address.as_str().as_bytes())
    }

    pub(super) fn shares_origin_with(&self, other: &Self) -> bool {
        self.address.origin() == other.address.origin()
    }

    pub(super) fn origin(&self) -> String {
        self.address.origin().ascii_serialization()
    }

    pub(super) fn file_name(&self) -> Option<String> {
        let name = self.address.path_segments()?.next_back()?;
        (!name.is_empty()).then(|| percent_decode_str(name).decode_utf8_lossy().into())
    }
}

pub(super) fn login_of(url: &url::Url) -> Option<HeaderValue> {
    let (user, password) = (url.username(), url.password().unwrap_or_default());
    let pair: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
    (pair != b":").then(|| basic(&pair))
}

impl FromStr for Url {
    type Err = ImportError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text.parse().ok().and_then(Self::new);
        url.ok_or(ImportError::NotHttp)
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.address.path())
    }
}
