//! The TLS keys of a connector.

use std::path::PathBuf;

use weir_core::{BuildContext, ConfigError};
use weir_tls::Identity;

/// The PEM files of a TLS client.
#[derive(Clone, Default)]
pub struct TlsFiles {
    /// The certificate authorities to trust, instead of the system's.
    pub authority: Option<PathBuf>,
    /// The client certificate and its private key.
    pub identity: Option<Identity>,
}

impl TlsFiles {
    /// Resolves the paths in the keys `tls_ca`, `tls_cert` and `tls_key`.
    pub fn build(
        tls_ca: Option<&str>,
        tls_cert: Option<&str>,
        tls_key: Option<&str>,
        context: &mut BuildContext<'_>,
    ) -> Self {
        let resolve_path = |key, path: Option<&str>| Some(context.base_directory(key).join(path?));
        let files = Self {
            authority: resolve_path("tls_ca", tls_ca),
            identity: Identity::from_paths(
                resolve_path("tls_cert", tls_cert),
                resolve_path("tls_key", tls_key),
            ),
        };
        let unpaired_key = match (tls_cert, tls_key) {
            (Some(_), None) => "tls_cert",
            (None, Some(_)) => "tls_key",
            _ => return files,
        };
        let error = ConfigError::new("only one of `tls_cert` and `tls_key` is set");
        context.report_error(&[unpaired_key], error.with_hint("set both"));
        files
    }

    pub fn is_set(&self) -> bool {
        self.authority.is_some() || self.identity.is_some()
    }
}

/// Declares a settings struct, and adds the TLS keys to it. Serde's `flatten` would lose the
/// position of an invalid value.
macro_rules! with_tls_keys {
    ($(#[$attribute:meta])* pub struct $name:ident { $($keys:tt)* }) => {
        $(#[$attribute])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($keys)*
            /// A PEM file with the certificate authorities to trust, instead of the system's.
            tls_ca: Option<String>,
            /// A PEM file with a client certificate.
            tls_cert: Option<String>,
            /// A PEM file with the private key of `tls_cert`.
            tls_key: Option<String>,
        }

        impl $name {
            fn build_tls_files(
                &self,
                context: &mut weir_core::BuildContext<'_>,
            ) -> $crate::service::tls::TlsFiles {
                $crate::service::tls::TlsFiles::build(
                    self.tls_ca.as_deref(),
                    self.tls_cert.as_deref(),
                    self.tls_key.as_deref(),
                    context,
                )
            }
        }
    };
}

pub(crate) use with_tls_keys;
