//! Where an image comes from.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::ImportError;
use crate::chunk::Digest;

/// How long a server may keep silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// An http or https URL. It is shown without its credentials and query, which may be secret.
#[derive(Clone, PartialEq, Eq)]
pub struct Url(Uri);

impl Url {
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(self.0.to_string().as_bytes())
    }
}

impl FromStr for Url {
    type Err = ImportError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let uri: Uri = text.trim().parse().map_err(|_| ImportError::NotHttp)?;
        match (uri.scheme_str(), uri.host()) {
            (Some("http" | "https"), Some(host)) if !host.is_empty() => Ok(Self(uri)),
            _ => Err(ImportError::NotHttp),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = self.0.scheme_str().unwrap_or_default();
        let authority = self.0.authority().map_or("", |it| it.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default();
        write!(f, "{scheme}://{host}{}", self.0.path())
    }
}

/// A file to import, opened and not yet read.
pub struct Source {
    pub(super) body: Body,
    /// For messages.
    pub(super) label: String,
    pub(super) length: Option<u64>,
    pub(super) url: Option<Digest>,
}

pub(super) enum Body {
    /// Can be read again, at any offset.
    File(File),
    Stream(Box<dyn Read + Send>),
}

impl Source {
    pub fn file(path: &Path) -> Result<Self, ImportError> {
        let label = path.display().to_string();
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
        match opened {
            Ok((metadata, file)) if metadata.is_file() => Ok(Self {
                body: Body::File(file),
                label,
                length: Some(metadata.len()),
                url: None,
            }),
            Ok((_, pipe_or_device)) => Ok(Self::stream(pipe_or_device, label, None)),
            Err(cause) => Err(ImportError::Unreadable { label, cause }),
        }
    }

    /// `length`, if known, is what the stream must come to.
    pub fn stream(body: impl Read + Send + 'static, label: String, length: Option<u64>) -> Self {
        Self {
            body: Body::Stream(Box::new(body)),
            label,
            length,
            url: None,
        }
    }

    /// Sends the request, following redirects.
    pub fn download(url: &Url) -> Result<Self, ImportError> {
        let failed = |cause: String| ImportError::Download {
            url: url.to_string(),
            cause,
        };
        let response = agent().get(&url.0).call().map_err(|error| match error {
            // These quote the URL whole.
            ureq::Error::BadUri(_) | ureq::Error::Protocol(_) => {
                failed("the server's answer or redirect is not valid HTTP".into())
            }
            ureq::Error::Timeout(_) => failed(format!("no answer in {PATIENCE:?}")),
            ureq::Error::Io(error) => match error.get_ref().and_then(|it| it.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(cause)) => ImportError::Certificate {
                    url: url.to_string(),
                    cause: cause.to_string(),
                },
                _ => failed(error.to_string()),
            },
            other => failed(other.to_string()),
        })?;
        if response.status() != ureq::http::StatusCode::OK {
            return Err(failed(format!("the server answered {}", response.status())));
        }
        let body = response.into_body();
        let length = body.content_length();
        Ok(Self {
            url: Some(url.digest()),
            ..Self::stream(body.into_reader(), url.to_string(), length)
        })
    }

    /// Fills `buffer`, unless the source ends first. `offset` is how much was read before.
    pub(super) fn fill(&mut self, buffer: &mut [u8], offset: u64) -> Result<usize, ImportError> {
        let reader: &mut dyn Read = match &mut self.body {
            Body::File(file) => file,
            Body::Stream(stream) => stream,
        };
        let mut filled = 0;
        while filled < buffer.len() {
            let received = offset + filled as u64;
            let cut_off = || ImportError::CutOff(format!("it ends after {received} bytes"));
            match reader.read(&mut buffer[filled..]) {
                Ok(0) if self.length.is_some_and(|due| received < due) => return Err(cut_off()),
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(cut_off()),
                Err(cause) => {
                    let label = self.label.clone();
                    return Err(ImportError::Unreadable { label, cause });
                }
            }
        }
        Ok(filled)
    }
}

/// Trusts the system's certificate authorities, or those that `SSL_CERT_FILE` names.
fn agent() -> ureq::Agent {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots
        .iter()
        .map(|der| Certificate::from_der(der).to_owned());
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but builds far faster"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(roots))
        .unversioned_rustls_crypto_provider(provider);
    ureq::Agent::config_builder()
        .user_agent(concat!("lostwax-images/", env!("CARGO_PKG_VERSION")))
        .http_status_as_error(false)
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE))
        .tls_config(tls.build())
        .build()
        .into()
}
