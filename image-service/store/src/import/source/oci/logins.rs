//! The auth files of Docker and Podman, as containers-auth.json(5) describes them.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::header::HeaderValue;
use serde::Deserialize;

use super::reference::{Reference, canonical_host};
use crate::import::source::headers::basic;
use crate::{ImportError, LocalFiles, SourceError};

/// Where the two tools keep theirs: a variable, and a path under its value.
const USUAL: [(&str, Option<&str>); 6] = [
    ("REGISTRY_AUTH_FILE", None),
    ("XDG_RUNTIME_DIR", Some("containers/auth.json")),
    ("XDG_CONFIG_HOME", Some("containers/auth.json")),
    ("HOME", Some(".config/containers/auth.json")),
    ("DOCKER_CONFIG", Some("config.json")),
    ("HOME", Some(".docker/config.json")),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct AuthFile {
    auths: BTreeMap<String, Entry>,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

#[derive(Clone)]
pub(super) enum Login {
    Basic(HeaderValue),
    /// Kept in a way that only the tool which wrote it can use.
    Elsewhere,
}

/// Logins by `host[/namespace]`, with the first file's first.
#[derive(Clone, Default)]
pub struct Logins(Vec<(String, Login)>);

impl Logins {
    /// The current user's.
    pub fn usual() -> Result<Self, ImportError> {
        let mut logins = Self::default();
        for (variable, file) in USUAL {
            let Some(mut path) = env::var_os(variable).map(PathBuf::from) else {
                continue;
            };
            path.extend(file);
            if path.is_file() {
                logins.add_file(&LocalFiles::Any, &path)?;
            }
        }
        Ok(logins)
    }

    pub fn add_file(&mut self, files: &LocalFiles, path: &Path) -> Result<(), ImportError> {
        let invalid = |cause| SourceError::AuthFile(path.into(), cause);
        // The parser's own message may quote a password.
        let file: AuthFile = serde_json::from_str(&files.read_text(path, "auth file")?)
            .map_err(|it| invalid(format!("at line {}, column {}", it.line(), it.column())))?;
        for (key, entry) in file.auths {
            let pair = match entry.auth.trim() {
                "" => format!("{}:{}", entry.username, entry.password).into_bytes(),
                auth => (BASE64_STANDARD.decode(auth))
                    .map_err(|_| invalid("an `auth` is not base64".into()))?,
            };
            let login = match pair == b":" || !entry.identitytoken.is_empty() {
                true => Login::Elsewhere,
                false => Login::Basic(basic(&pair)),
            };
            self.0.push((scope(&key), login));
        }
        let helped = file.cred_helpers.into_keys();
        self.0
            .extend(helped.map(|key| (scope(&key), Login::Elsewhere)));
        Ok(())
    }

    /// The usable login with the narrowest scope.
    pub(super) fn of(&self, reference: &Reference) -> Option<Login> {
        let wanted = format!("{}/{}/", reference.host, reference.repository);
        let fitting = self.0.iter().filter(|(scope, _)| wanted.starts_with(scope));
        let rank = |(scope, login): &&(String, _)| (matches!(login, Login::Basic(_)), scope.len());
        fitting
            .rev()
            .max_by_key(rank)
            .map(|(_, login)| login.clone())
    }
}

/// A key as a prefix that ends in a slash. In Docker's `https://host/v1/`, only the host counts.
fn scope(key: &str) -> String {
    let (is_url, rest) = key
        .split_once("://")
        .map_or((false, key), |it| (true, it.1));
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    match path.trim_end_matches('/') {
        path if is_url || path.is_empty() => format!("{}/", canonical_host(host)),
        path => format!("{}/{path}/", canonical_host(host)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_narrowest_scope_wins_and_other_hosts_get_nothing() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let content = serde_json::json!({"auths": {
            "https://index.docker.io/v1/": {"auth": BASE64_STANDARD.encode("hub:1")},
            "Host.test": {"username": "host", "password": "2"},
            "host.test/team": {"auth": BASE64_STANDARD.encode("team:3")},
        }});
        std::fs::write(&file, format!("\u{FEFF}{content}\r\n")).unwrap();
        let mut logins = Logins::default();
        logins.add_file(&LocalFiles::Any, file.path()).unwrap();
        for (reference, pair) in [
            ("oci://docker.io/disk", Some("hub:1")),
            ("oci://host.test/teams/disk", Some("host:2")),
            ("oci://host.test/team/disk", Some("team:3")),
            ("oci://host.test:5000/disk", None),
            ("oci://host.test.example/disk", None),
        ] {
            let found = match logins.of(&reference.parse().unwrap()) {
                Some(Login::Basic(header)) => Some(header),
                _ => None,
            };
            assert_eq!(found, pair.map(|it| basic(it.as_bytes())), "{reference}");
        }
    }
}
