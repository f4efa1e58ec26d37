use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use reqwest::header::HeaderValue;

use crate::import::source::url::login_of;
use crate::{Checksum, SourceError, Url};

pub(super) const DOCKER_HUB: &str = "registry-1.docker.io";

/// `oci://HOST/REPOSITORY[:TAG][@DIGEST]`. It is shown without its credentials.
#[derive(Clone)]
pub struct Reference {
    /// With any port.
    pub(super) host: String,
    pub(super) repository: String,
    pub(super) tag: String,
    /// It takes precedence over the tag.
    pub(super) digest: Option<Checksum>,
    pub(super) login: Option<HeaderValue>,
}

/// Docker Hub goes by several names, and answers at one.
pub(super) fn canonical_host(host: &str) -> String {
    match host.to_ascii_lowercase().as_str() {
        "docker.io" | "index.docker.io" => DOCKER_HUB.into(),
        other => other.into(),
    }
}

impl Reference {
    /// The URL of something in the repository.
    pub(super) fn url(&self, scheme: &str, path: &str) -> Option<Url> {
        let url = format!("{scheme}://{}/v2/{}/{path}", self.host, self.repository);
        url.parse().ok()
    }

    pub(super) fn is_loopback(&self) -> bool {
        let url = self.url("http", "");
        let host = url.as_ref().and_then(|url| url.address.host_str());
        host.is_some_and(
            |host| match host.trim_matches(['[', ']']).parse::<IpAddr>() {
                Ok(address) => address.is_loopback(),
                Err(_) => host == "localhost",
            },
        )
    }

    fn parse(text: &str) -> Option<Self> {
        let url = url::Url::parse(text)
            .ok()
            .filter(|url| url.scheme() == "oci")?;
        let host = canonical_host(&url[url::Position::BeforeHost..url::Position::AfterPort]);
        let rest = url[url::Position::BeforePath..].strip_prefix('/')?;
        let (rest, digest) = match rest.split_once('@') {
            Some((rest, digest)) if digest.contains(':') => (rest, Some(digest.parse().ok()?)),
            Some(_) => return None,
            None => (rest, None),
        };
        let (repository, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let is_valid = !host.is_empty()
            && repository.split('/').chain([tag]).all(is_word)
            && !repository.contains(char::is_uppercase);
        let is_official = host == DOCKER_HUB && !repository.contains('/');
        let reference = Self {
            repository: format!("{}{repository}", if is_official { "library/" } else { "" }),
            tag: tag.into(),
            login: login_of(&url),
            host,
            digest,
        };
        (is_valid && reference.url("https", "").is_some()).then_some(reference)
    }
}

impl FromStr for Reference {
    type Err = SourceError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or(SourceError::Reference)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "oci://{}/{}", self.host, self.repository)?;
        match &self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => write!(f, ":{}", self.tag),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_completed_and_shown_without_credentials() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (text, shown) in [
            ("oci://Host.test/a/b", "oci://host.test/a/b:latest"),
            (
                "OCI://me:secret@[::1]:5000/a:V1.0",
                "oci://[::1]:5000/a:V1.0",
            ),
            (
                "oci://docker.io/a:1",
                "oci://registry-1.docker.io/library/a:1",
            ),
            (
                &format!("oci://h/a:1@{digest}"),
                &*format!("oci://h/a@{digest}"),
            ),
        ] {
            assert_eq!(text.parse::<Reference>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn what_is_no_reference_is_refused() {
        for path in [
            "",
            "/",
            "/A",
            "/a:",
            "/a//b",
            "/a:1/2",
            "/a?b",
            "/a#b",
            "/a@sha256:12",
        ] {
            assert!(
                Reference::parse(&format!("oci://h{path}")).is_none(),
                "{path}"
            );
        }
        assert!(Reference::parse("oci:///a").is_none());
    }
}
