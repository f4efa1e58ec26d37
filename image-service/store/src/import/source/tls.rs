//! Whose certificates a download trusts.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use super::{LocalFiles, SourceError};
use crate::ImportError;

/// Certificates that are trusted besides the system's, or those that `SSL_CERT_FILE` names.
#[derive(Clone, Default)]
pub struct Authorities(Vec<CertificateDer<'static>>);

impl Authorities {
    pub fn add_pem(&mut self, text: &str) -> Result<(), SourceError> {
        // PEM that was pasted into YAML or a mail is often indented.
        let lines = text.trim_start_matches('\u{FEFF}').lines().map(str::trim);
        let text = lines.collect::<Vec<_>>().join("\n");
        let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        let certificates = parsed.map_err(|_| SourceError::CaBundle)?;
        let (usable, _) = RootCertStore::empty().add_parsable_certificates(certificates.clone());
        if usable == 0 {
            return Err(SourceError::CaBundle);
        }
        self.0.extend(certificates);
        Ok(())
    }

    pub fn add_file(&mut self, path: &Path) -> Result<(), ImportError> {
        Ok(self.add_pem(&LocalFiles::Any.read_text(path, "CA bundle")?)?)
    }

    pub(super) fn client_config(&self) -> ClientConfig {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds far faster"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let mut trusted = rustls_native_certs::load_native_certs().certs;
        trusted.extend(self.0.iter().cloned());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let roots = Arc::new(roots);
        let usual = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone());
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has ciphers for the default versions");
        let config = match usual.build() {
            Ok(usual) => config
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(Verifier { usual, trusted })),
            // With no authority at all, plain HTTP must still work.
            Err(_) => config.with_root_certificates(roots),
        };
        config.with_no_client_auth()
    }
}

/// As curl does, also accepts a server whose own certificate is trusted and is marked as an
/// authority. That is what `openssl req -x509` makes.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, chain, name, ocsp, now) {
            // The dates are checked before this is, and the name after.
            Err(Error::InvalidCertificate(CertificateError::Other(other)))
                if matches!(
                    other.0.downcast_ref(),
                    Some(webpki::Error::CaUsedAsEndEntity)
                ) =>
            {
                if !self.trusted.iter().any(|trusted| trusted == own) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
