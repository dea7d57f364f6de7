//! The TLS configuration of all Weir's clients and servers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};

/// Why TLS cannot be set up.
#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    /// A file is unreadable, or lacks the expected PEM item.
    #[error("cannot read a TLS {item} in PEM from {}: {cause}", .path.display())]
    File {
        /// `certificate` or `key`.
        item: &'static str,
        /// The path of the file.
        path: PathBuf,
        /// The error of reading or parsing it.
        cause: pem::Error,
    },
    /// The certificate or the key is invalid, or they do not match.
    #[error("cannot use the TLS certificate with its key: {0}")]
    Unusable(#[from] rustls::Error),
}

/// The PEM files of a certificate chain and of its key.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The file of the certificate chain.
    pub certificate_path: PathBuf,
    /// The file of the private key.
    pub key_path: PathBuf,
}

impl Identity {
    /// Returns `None` unless both paths are set.
    pub fn from_paths(
        certificate_path: Option<PathBuf>,
        key_path: Option<PathBuf>,
    ) -> Option<Self> {
        Some(Self {
            certificate_path: certificate_path?,
            key_path: key_path?,
        })
    }

    /// Reads the certificate chain.
    ///
    /// # Errors
    /// Fails if the file is unreadable, or has no certificate.
    pub fn load_chain(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        load_certificates(&self.certificate_path)
    }

    /// Reads the private key.
    ///
    /// # Errors
    /// Fails if the file is unreadable, or has no key.
    pub fn load_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_file(&self.key_path).map_err(|cause| TlsError::File {
            item: "key",
            path: self.key_path.clone(),
            cause,
        })
    }
}

/// Returns the `ring` provider. It has no post-quantum key exchange, but builds in a fraction of the time of the default.
#[allow(deprecated)]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn load_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let to_error = |cause| TlsError::File {
        item: "certificate",
        path: path.into(),
        cause,
    };
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(to_error)?;
    if certificates.is_empty() {
        return Err(to_error(pem::Error::NoItemsFound));
    }
    Ok(certificates)
}

/// Reads the CA certificates in `file`, or else those of the operating system.
pub fn load_root_certificates(
    file: Option<&Path>,
) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    file.map_or_else(
        || Ok(rustls_native_certs::load_native_certs().certs),
        load_certificates,
    )
}

/// Builds the configuration of a server that presents `identity`.
pub fn build_server_config(identity: &Identity) -> Result<ServerConfig, TlsError> {
    let config = ServerConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?;
    Ok(config
        .with_no_client_auth()
        .with_single_cert(identity.load_chain()?, identity.load_key()?)?)
}

/// Builds the configuration of a client that trusts `ca_file`, and presents `identity` on request.
pub fn build_client_config(
    ca_file: Option<&Path>,
    identity: Option<&Identity>,
) -> Result<ClientConfig, TlsError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(load_root_certificates(ca_file)?);
    let config = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?;
    let config = config.with_root_certificates(roots);
    Ok(match identity {
        Some(identity) => {
            config.with_client_auth_cert(identity.load_chain()?, identity.load_key()?)?
        }
        None => config.with_no_client_auth(),
    })
}

/// Makes `client` encrypt without verifying the server's certificate, as PostgreSQL's `sslmode=require` does.
pub fn disable_verification(client: &mut ClientConfig) {
    client
        .dangerous()
        .set_certificate_verifier(Arc::new(NoCertificateVerifier(crypto_provider())));
}

#[derive(Debug)]
struct NoCertificateVerifier(Arc<CryptoProvider>);

impl ServerCertVerifier for NoCertificateVerifier {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.0.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
