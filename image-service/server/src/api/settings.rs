//! The API's options, and the files that they name.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use lostwax_common::https::tls::{self, TlsAcceptor, TlsError};
use metrics::{describe_gauge, gauge};
use parking_lot::RwLock;

use super::guard::is_loopback;
use super::token::{TokenError, Tokens};

const RELOAD_FAILED: &str = "lostwax_http_reload_failed";

#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct Options {
    /// Where the HTTP API listens
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7471")]
    pub http: SocketAddr,
    /// The API's admin tokens, one on each line. Optional on loopback only
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Tokens that change nothing and read no disk, one on each line
    #[arg(long, value_name = "FILE", requires = "token_file")]
    read_token_file: Option<PathBuf>,
    /// Serve the API by HTTPS, with this certificate and its chain, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM, with no passphrase
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// How long a caller of the API may keep it waiting
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..=3600))]
    http_timeout: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(
        "the API will not listen beyond loopback, at {0}, without a token; \
         give --token-file a file made with `openssl rand -hex 32`"
    )]
    Exposed(SocketAddr),
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

impl Options {
    fn tokens(&self) -> Result<Option<Tokens>, SettingsError> {
        match &self.token_file {
            Some(admins) => Ok(Some(Tokens::read(admins, self.read_token_file.as_deref())?)),
            None if is_loopback(self.http.ip()) => Ok(None),
            None => Err(SettingsError::Exposed(self.http)),
        }
    }

    fn tls(&self) -> Result<Option<TlsAcceptor>, SettingsError> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        let acceptor = files.map(|(certificate, key)| tls::acceptor(certificate, key));
        Ok(acceptor.transpose()?)
    }

    fn warning(&self) -> Option<&'static str> {
        if self.token_file.is_none() {
            return Some("the API has no --token-file, so every user of this machine is its admin");
        }
        (self.tls_cert.is_none() && !is_loopback(self.http.ip())).then_some(
            "the API listens beyond loopback without TLS, so tokens, keys and config drives \
             travel in clear; give --tls-cert and --tls-key",
        )
    }
}

pub struct Settings {
    options: Options,
    /// `None` on loopback only.
    pub(super) tokens: RwLock<Option<Tokens>>,
    pub(super) tls: RwLock<Option<TlsAcceptor>>,
}

impl Settings {
    pub fn load(options: &Options) -> Result<Self, SettingsError> {
        let settings = Self {
            options: options.clone(),
            tokens: options.tokens()?.into(),
            tls: options.tls()?.into(),
        };
        if let Some(warning) = options.warning() {
            tracing::warn!("{warning}");
        }
        describe_gauge!(
            RELOAD_FAILED,
            "1 if the last SIGHUP left old tokens or an old certificate in use"
        );
        gauge!(RELOAD_FAILED).set(0);
        Ok(settings)
    }

    /// Each part alone, so that a bad certificate keeps no withdrawn token alive.
    pub fn reload(&self) {
        let tokens = self.options.tokens().map(|new| *self.tokens.write() = new);
        let tls = self.options.tls().map(|new| *self.tls.write() = new);
        let failed = tokens.is_err() || tls.is_err();
        gauge!(RELOAD_FAILED).set(u8::from(failed));
        for (part, outcome) in [("tokens", tokens), ("certificate", tls)] {
            if let Err(error) = outcome {
                tracing::error!("keeping the old {part}: {error}");
            }
        }
        if !failed {
            tracing::info!("reloaded the API's tokens and certificate");
        }
    }

    pub fn scheme(&self) -> &'static str {
        match self.options.tls_cert {
            Some(_) => "https",
            None => "http",
        }
    }

    pub(super) fn patience(&self) -> Duration {
        Duration::from_secs(self.options.http_timeout)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        options: Options,
    }

    #[test]
    fn tokens_that_leave_the_machine_in_clear_get_a_warning() {
        let warning = |line: &str| {
            let words = format!("serve --token-file token {line}");
            Line::parse_from(words.split(' ')).options.warning()
        };
        assert!(warning("--http 0.0.0.0:1").unwrap().contains("in clear"));
        assert_eq!(warning("--http 0.0.0.0:1 --tls-cert a --tls-key b"), None);
        assert_eq!(warning("--http [::ffff:127.0.0.2]:1"), None);
    }
}
