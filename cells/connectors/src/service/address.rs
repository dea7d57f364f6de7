//! The URL of a service, and the configuration of an HTTP client for it.

use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;
use weir_core::ConfigError;

use super::tls::TlsFiles;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// The server may have closed a connection that has been idle for longer.
const MAX_IDLE_TIME: Duration = Duration::from_secs(1);

/// A validated URL.
#[derive(Clone)]
pub struct ServiceAddress {
    pub url: Uri,
    /// The scheme, host and port. The other parts may contain secrets, so messages omit them.
    pub origin: String,
    pub uses_tls: bool,
}

/// The reason why the TLS files of an HTTP client cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum HttpClientError {
    #[error(transparent)]
    Tls(#[from] weir_tls::TlsError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    PrivateKey(#[from] ureq::Error),
}

impl ServiceAddress {
    /// Parses `url`, whose scheme must be `protocol`, or for TLS `protocol` followed by `s`. The
    /// error's hint shows `example`.
    pub fn parse(url: &str, protocol: &str, example: &str) -> Result<Self, ConfigError> {
        Self::try_parse(url, protocol).ok_or_else(|| {
            ConfigError::new(format!(
                "the value is not an {} address",
                protocol.to_uppercase()
            ))
            .with_hint(format!("write it like `{example}`"))
        })
    }

    fn try_parse(url: &str, protocol: &str) -> Option<Self> {
        let url: Uri = url.trim().parse().ok()?;
        let scheme = url.scheme_str()?;
        let uses_tls = match scheme.strip_prefix(protocol)? {
            "" => false,
            "s" => true,
            _ => return None,
        };
        let host_and_port = url.authority()?.as_str().rsplit('@').next()?;
        // A `/` in a password ends the authority early, and leaves the start of the password in the
        // position of the port.
        if url.port_u16().is_none() && Some(host_and_port) != url.host() {
            return None;
        }
        Some(Self {
            origin: format!("{scheme}://{host_and_port}"),
            uses_tls,
            url,
        })
    }

    /// Returns the configuration of an HTTP client for this address.
    pub fn configure_http_client(
        &self,
        files: &TlsFiles,
    ) -> Result<ConfigBuilder<AgentScope>, HttpClientError> {
        let mut tls =
            TlsConfig::builder().unversioned_rustls_crypto_provider(weir_tls::crypto_provider());
        if self.uses_tls {
            let roots = weir_tls::load_root_certificates(files.authority.as_deref())?;
            tls = tls.root_certs(RootCerts::Specific(convert_certificates(&roots).into()));
        }
        if let Some(identity) = &files.identity {
            let chain = identity.load_chain()?;
            // This reports an invalid key with its path, which `ureq` would omit.
            identity.load_key()?;
            let key = PrivateKey::from_pem(&std::fs::read(&identity.key_path)?)?;
            let certificate = ClientCert::new_with_certs(&convert_certificates(&chain), key);
            tls = tls.client_cert(Some(certificate));
        }
        // A redirect or a proxy would reach a host that the spec does not name.
        Ok(Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .max_redirects(0)
            .max_idle_age(MAX_IDLE_TIME)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .tls_config(tls.build()))
    }
}

fn convert_certificates(der_certificates: &[impl AsRef<[u8]>]) -> Vec<Certificate<'static>> {
    der_certificates
        .iter()
        .map(|der| Certificate::from_der(der.as_ref()).to_owned())
        .collect()
}
