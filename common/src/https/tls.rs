//! The server's certificate and key, from PEM files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
pub use tokio_rustls::TlsAcceptor;

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}; check the path and its permissions")]
    Unreadable(PathBuf, io::Error),
    #[error(
        "{0} holds no certificate in PEM (BEGIN CERTIFICATE, not DER, PKCS #12 or UTF-16); \
         give the server's certificate, followed by its chain"
    )]
    NoCertificate(PathBuf),
    #[error(
        "{0} holds no private key in PEM (PKCS #8, PKCS #1 or SEC 1, not DER or UTF-16); \
         name the key's file, or convert the key with `openssl pkey`"
    )]
    NoKey(PathBuf),
    #[error("the PEM in {0} is cut off or damaged; copy the file again, whole")]
    Damaged(PathBuf),
    #[error(
        "the key in {0} is encrypted; write one with no passphrase, \
         with `openssl pkey -in FILE -out NEW`"
    )]
    Encrypted(PathBuf),
    #[error(
        "the key in {0} cannot be used; \
         give one of RSA (2048 to 4096 bits), ECDSA (P-256 or P-384) or Ed25519"
    )]
    UnsupportedKey(PathBuf),
    #[error(
        "the key in {key} does not belong to the first certificate in {certificate}; \
         give the matching pair, with the server's certificate before its chain"
    )]
    Mismatch { certificate: PathBuf, key: PathBuf },
    #[error(
        "the certificate in {0} cannot be used ({1}); \
         have an X.509 version 3 certificate issued, with a subjectAltName"
    )]
    Unusable(PathBuf, rustls::Error),
}

/// Without the marks and indentation that editors and pasting add, also between joined files.
pub fn read_pem(path: &Path) -> Result<String, TlsError> {
    let bytes = fs::read(path).map_err(|error| TlsError::Unreadable(path.into(), error))?;
    let text = String::from_utf8_lossy(&bytes).replace('\u{FEFF}', "");
    let text = text.replace("----------", "-----\n-----");
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

fn read_chain(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let text = read_pem(path)?;
    match CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(chain) if chain.is_empty() => Err(TlsError::NoCertificate(path.into())),
        Ok(chain) => Ok(chain),
        Err(_) => Err(TlsError::Damaged(path.into())),
    }
}

fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    let text = read_pem(path)?;
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err(TlsError::Encrypted(path.into()));
    }
    // The parser's own errors quote the file.
    PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|error| match error {
        pem::Error::NoItemsFound => TlsError::NoKey(path.into()),
        _ => TlsError::Damaged(path.into()),
    })
}

/// One file may hold both.
pub fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, TlsError> {
    #[allow(deprecated, reason = "ring has no post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let chain = read_chain(certificate)?;
    let signer = provider.key_provider.load_private_key(read_key(key)?);
    let signer = signer.map_err(|_| TlsError::UnsupportedKey(key.into()))?;
    let pair = CertifiedKey::new(chain, signer);
    pair.keys_match().map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => TlsError::Mismatch {
            certificate: certificate.into(),
            key: key.into(),
        },
        other => TlsError::Unusable(certificate.into(), other),
    })?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .expect("ring has ciphers for TLS 1.2 and 1.3")
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(pair)));
    config.alpn_protocols = vec![b"http/1.1".into(), b"http/1.0".into()];
    Ok(Arc::new(config).into())
}
