//! The address of a PostgreSQL database.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;
use weir_core::ConfigError;

use super::{Session, block_on};
use crate::{Connection, SqlError, quote_identifier};

const NETWORK_TIMEOUT: Duration = Duration::from_secs(10);
/// The URL parameters that Weir interprets itself instead of passing them to the client library.
const WEIR_OPTIONS: [&str; 5] = ["schema", "sslmode", "sslrootcert", "sslcert", "sslkey"];

/// With the default `search_path`, a user named `weir` would create tables in the store's schema.
const EXCLUDE_STORE_SCHEMA: &str =
    "SELECT set_config('search_path', 'public', false) WHERE current_schema() = 'weir'";

/// Makes commits durable, and enables keepalives so that each side detects a failed peer.
const SESSION_SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET TIME ZONE 'UTC'";

static RUNTIME: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let (handle, thread) = (
        runtime.handle().clone(),
        std::thread::Builder::new().name("weir-postgres".into()),
    );
    thread
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .map(|_| handle)
});

/// A PostgreSQL database.
#[derive(Clone)]
pub struct Server {
    config: Config,
    name: String,
    options: BTreeMap<String, String>,
    verifies_certificate: bool,
}

fn is_local(host: &Host) -> bool {
    !matches!(host, Host::Tcp(name) if name != "localhost" && !name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()))
}

impl Server {
    /// Parses a connection URL, without connecting.
    ///
    /// # Errors
    /// Fails if the URL or one of its parameters is invalid.
    pub fn parse(url: &str) -> Result<Self, ConfigError> {
        // The library's message may quote part of the password.
        let invalid_url = || {
            ConfigError::new("that is not the address of a PostgreSQL database").with_hint(
                "write it like `postgres://user:password@host:5432/name?sslmode=require`, with `%40` for an `@` in the \
                 password, `%2F` for a `/` and `%3F` for a `?`",
            )
        };
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        if !["postgres://", "postgresql://"]
            .iter()
            .any(|scheme| base.starts_with(scheme))
            || base.matches('@').count() > 1
            || query.contains('@')
        {
            return Err(invalid_url());
        }
        let (mut options, mut client_options) = (BTreeMap::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair
                .split_once('=')
                .filter(|(key, _)| WEIR_OPTIONS.contains(key))
            {
                Some((key, value)) => {
                    options.insert(
                        key.into(),
                        percent_encoding::percent_decode_str(value)
                            .decode_utf8_lossy()
                            .into(),
                    );
                }
                None => client_options.push(pair),
            }
        }
        let mut config: Config = format!("{base}?{}", client_options.join("&"))
            .parse()
            .map_err(|_| invalid_url())?;
        let host = match config.get_hosts().first().ok_or_else(invalid_url)? {
            Host::Tcp(name) => format!("{name}:{}", config.get_ports().first().unwrap_or(&5432)),
            Host::Unix(directory) => directory.display().to_string(),
        };
        let is_plain =
            config.get_hosts().iter().all(is_local) && !options.contains_key("sslrootcert");
        let (mode, verifies_certificate) = match options.get("sslmode").map(String::as_str) {
            None if is_plain => (SslMode::Disable, false),
            None | Some("verify-full" | "verify-ca") => (SslMode::Require, true),
            Some("require") => (SslMode::Require, options.contains_key("sslrootcert")),
            Some("prefer") => (SslMode::Prefer, options.contains_key("sslrootcert")),
            Some("disable") => (SslMode::Disable, false),
            Some(other) => {
                return Err(ConfigError::unknown_name(
                    "`sslmode`",
                    other,
                    ["disable", "prefer", "require", "verify-full"],
                ));
            }
        };
        config
            .ssl_mode(mode)
            .keepalives_idle(NETWORK_TIMEOUT)
            .tcp_user_timeout(3 * NETWORK_TIMEOUT);
        if config.get_application_name().is_none() {
            config.application_name("weir");
        }
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let name = format!(
            "postgres://{host}/{}",
            config.get_dbname().unwrap_or_default()
        );
        Ok(Self {
            config,
            name,
            options,
            verifies_certificate,
        })
    }

    /// Returns the address without credentials.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the `schema` parameter of the address.
    pub fn schema(&self) -> Option<&str> {
        self.options.get("schema").map(String::as_str)
    }

    fn create_tls_connector(&self) -> Result<MakeRustlsConnect, weir_tls::TlsError> {
        let get_path = |key| {
            self.options
                .get(key)
                .filter(|path| *path != "system")
                .map(PathBuf::from)
        };
        let mut client = weir_tls::build_client_config(
            get_path("sslrootcert").as_deref(),
            weir_tls::Identity::from_paths(get_path("sslcert"), get_path("sslkey")).as_ref(),
        )?;
        if !self.verifies_certificate {
            weir_tls::disable_verification(&mut client);
        }
        Ok(MakeRustlsConnect::new(client))
    }

    /// Opens a session.
    ///
    /// # Errors
    /// Fails if the server is unreachable, or if TLS or authentication fails.
    pub fn connect(&self) -> Result<Connection, SqlError> {
        let runtime = RUNTIME
            .as_ref()
            .map_err(|error| SqlError::Refused(format!("cannot start a thread: {error}")))?;
        let (config, tls) = (
            self.config.clone(),
            self.create_tls_connector()
                .map_err(|error| SqlError::Refused(error.to_string()))?,
        );
        let timeout = config
            .get_connect_timeout()
            .copied()
            .unwrap_or(NETWORK_TIMEOUT);
        let connect = async move {
            let connected = tokio::time::timeout(timeout, config.connect(tls)).await;
            let (client, socket) = connected
                .map_err(|_| SqlError::Unavailable("the connection timed out".into()))?
                .map_err(convert_connect_error)?;
            tokio::spawn(socket);
            Ok::<_, SqlError>(client)
        };
        let client = block_on(runtime.spawn(connect))
            .map_err(|error| SqlError::Unavailable(error.to_string()))??;
        let session = Session {
            client,
            statements: Default::default(),
        };
        let path = self
            .schema()
            .map(|schema| format!("SET search_path = {}", quote_identifier(schema)));
        session.execute_script(&format!(
            "{SESSION_SETTINGS}; {}",
            path.as_deref().unwrap_or(EXCLUDE_STORE_SCHEMA)
        ))?;
        Ok(Connection::Postgres(session))
    }
}

/// Converts the `error` of a connection attempt. A failed TLS handshake needs other settings, so it
/// is not retried. `tokio_postgres` keeps the kind of its errors private, and only the message
/// identifies that failure.
fn convert_connect_error(error: tokio_postgres::Error) -> SqlError {
    let is_tls_error = error.as_db_error().is_none() && error.to_string().contains("TLS");
    let error = SqlError::from(error);
    if !is_tls_error {
        return error;
    }
    SqlError::Refused(format!(
        "{error}; set its CA certificate with `?sslrootcert=FILE`, or choose `?sslmode=require` or \
         `disable`"
    ))
}
