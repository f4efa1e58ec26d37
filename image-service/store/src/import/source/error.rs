use std::io;
use std::path::PathBuf;

use super::oci::ArtifactError;
use crate::{ChecksumError, ListError, Size};

/// Why a source, or a file that goes with it, cannot be had. No text holds a secret.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("standard input is a terminal; pipe the image in, or name a file")]
    Terminal,
    #[error("a file URL has no host, and an absolute path, as in file:///srv/disk.qcow2")]
    FileUrl,
    #[error("a URL has two slashes after its scheme, as in https://host/disk.qcow2")]
    Slashes,
    #[error(
        "the {0} is not a regular file in a folder that `serve --import-from` names; \
         give its absolute path there, or use an http:// or https:// URL"
    )]
    Outside(&'static str),
    #[error("cannot import from {0}: {1}; give --import-from a folder that exists")]
    Folder(PathBuf, io::Error),
    #[error("cannot read the {what} {path}: {cause}; check the path and its permissions")]
    File {
        what: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("the {what} {label} is larger than {limit}; check that it is the right file")]
    TooLarge {
        what: &'static str,
        label: String,
        limit: Size,
    },

    #[error(transparent)]
    Checksum(ChecksumError),
    #[error("a checksum is a digest, or the path or http(s) URL of a checksum file")]
    ChecksumLocation,
    #[error("the checksum file {0} {1}")]
    List(String, ListError),

    #[error("a header is not valid; give it as `Name: value`, on one line")]
    Header,
    #[error("the header {0} is the downloader's own; leave it out")]
    ReservedHeader(String),
    #[error(
        "the CA bundle is damaged or holds no certificate; \
         give PEM text, with lines such as -----BEGIN CERTIFICATE-----"
    )]
    CaBundle,
    #[error(
        "cannot speak TLS with {url} ({cause}); \
         for a server without TLS use http://, or --plain-http if it is a registry"
    )]
    Handshake { url: String, cause: String },
    #[error(
        "cannot download {url}: the server answered {status}; \
         check the credentials, and that no token or signed URL has expired"
    )]
    Denied { url: String, status: String },
    #[error("{0} changed on its server during the download; import it again")]
    Changed(String),

    #[error(
        "an OCI source is oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:DIGEST, \
         with the repository in lower case"
    )]
    Reference,
    #[error("the auth file {0} is not valid ({1}); write it with `podman login` or `docker login`")]
    AuthFile(PathBuf, String),
    #[error(
        "{0} needs a login that is kept by a credential helper or as an identity token, which \
         are not supported; write an auth file with `podman login --authfile`"
    )]
    CredentialHelper(String),
    #[error("{0} {1}")]
    Artifact(String, ArtifactError),
}
