//! An HTTP client that locates the daemon, and retries with exponential backoff.

use std::io::{self, Read};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use ureq::http::{self, Method, Response, StatusCode};
use ureq::tls::{PemItem, RootCerts, TlsConfig};
use ureq::{Agent, Body};
use weir_api::types::ErrorResponse;
use weir_api::{ADDRESS_FILE, DEFAULT_ADDRESS, TOKEN_FILE};
use weir_core::ConfigError;

use super::request::{Request, generate_idempotency_key};
use crate::error::{CliError, CliResult};
use crate::output::print_stderr;
use crate::settings::Settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// Earlier retries are silent.
const REPORTED_ATTEMPT: u32 = 4;
const MAX_ERROR_BODY_BYTES: u64 = 1 << 20;

/// The narrowest token that suffices for a command. The admin token is used if it is set.
#[derive(Clone, Copy)]
pub enum TokenScope {
    Admin,
    Ingest,
    Read,
}

pub struct Client {
    agent: Agent,
    base_url: String,
    /// Unless `url` is set, each attempt reads this file, because a restart can change the port.
    address_file: Option<PathBuf>,
    token: String,
    retry_timeout: Duration,
    /// Connection errors are retried only after the daemon has been reached once.
    has_connected: bool,
}

struct AttemptError {
    error: CliError,
    is_retryable: bool,
}

impl From<ConfigError> for AttemptError {
    fn from(error: ConfigError) -> Self {
        Self {
            error: error.into(),
            is_retryable: false,
        }
    }
}

impl Client {
    pub fn new(settings: &Settings, scope: TokenScope) -> Result<Self, ConfigError> {
        let token = load_token(settings, scope)?;
        // A proxy or the target of a redirect must not see the token.
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .tls_config(build_tls_config(settings)?)
            .build();
        let state_directory = settings.get_state_directory();
        let has_state_directory =
            settings.get_string("state").is_some() || state_directory.is_dir();
        let url = settings.get_string("url");
        let address_file =
            (url.is_none() && has_state_directory).then(|| state_directory.join(ADDRESS_FILE));
        let mut base_url = url
            .or(settings.get_string("listen"))
            .unwrap_or(DEFAULT_ADDRESS.into());
        if !base_url.contains("://") {
            base_url.insert_str(0, "http://");
        }
        Ok(Self {
            agent: config.into(),
            base_url: normalize_url(&base_url),
            address_file,
            token: token.trim().to_owned(),
            retry_timeout: settings
                .get_duration("retry_for")?
                .unwrap_or(DEFAULT_RETRY_TIMEOUT),
            has_connected: false,
        })
    }

    /// Sends `request` until it succeeds. Every POST has an idempotency key, so retries are safe.
    pub fn send_request(&mut self, mut request: Request<'_>) -> CliResult<Response<Body>> {
        if request.method == Method::POST && request.idempotency_key.is_none() {
            request.idempotency_key = Some(generate_idempotency_key()?);
        }
        let start_time = Instant::now();
        let mut backoff = INITIAL_BACKOFF;
        let mut attempt_count = 0;
        loop {
            attempt_count += 1;
            let error = match self.attempt_request(&request) {
                Ok(response) => return Ok(response),
                Err(failed) if failed.is_retryable => failed.error,
                Err(failed) => return Err(failed.error),
            };
            if start_time.elapsed() >= self.retry_timeout {
                // `weir send`, the only command with a body, reports its own key.
                return Err(match request.idempotency_key {
                    Some(key) if request.body.is_none() => CliError::Failed(format!(
                        "{error}\n  note: the request had the idempotency key {key}"
                    )),
                    _ => error,
                });
            }
            if attempt_count == REPORTED_ATTEMPT {
                print_stderr(&format!("trying again: {error}"));
            }
            std::thread::sleep(backoff);
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    /// Sends `request`, and deserializes the JSON response.
    pub fn fetch_json<T: DeserializeOwned>(&mut self, request: Request<'_>) -> CliResult<T> {
        let body = self.send_request(request)?.into_body().into_reader();
        serde_json::from_reader(io::BufReader::new(body)).map_err(|error| {
            CliError::Failed(format!("cannot read the daemon's response: {error}"))
        })
    }

    fn attempt_request(&mut self, request: &Request<'_>) -> Result<Response<Body>, AttemptError> {
        self.refresh_base_url()?;
        let mut builder = http::Request::builder()
            .method(&request.method)
            .uri(format!("{}{}", self.base_url, request.path_and_query))
            .header("Authorization", format!("Bearer {}", self.token));
        if let Some(key) = &request.idempotency_key
            && !key.is_empty()
        {
            builder = builder.header("Idempotency-Key", key);
        }
        if let Some(body) = request.body
            && !body.content_type.is_empty()
        {
            builder = builder.header("Content-Type", body.content_type);
        }
        let bytes = request.body.map_or(&[][..], |body| body.bytes);
        let invalid_header = |error: http::Error| {
            ConfigError::new(format!("the address, token or key cannot be sent: {error}"))
        };
        let result = if request.method == Method::POST {
            self.agent.run(builder.body(bytes).map_err(invalid_header)?)
        } else {
            self.agent.run(builder.body(()).map_err(invalid_header)?)
        };
        let response = result.map_err(|error| self.classify_transport_error(&error))?;
        self.has_connected = true;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(self.classify_error_response(response, bytes))
        }
    }

    /// There is no fallback to the default port, where another program could receive the token.
    fn refresh_base_url(&mut self) -> Result<(), AttemptError> {
        if let Some(path) = &self.address_file {
            let url = std::fs::read_to_string(path).map_err(|_| {
                let directory = path.parent().unwrap_or(path).display();
                AttemptError {
                    error: CliError::Failed(format!("no daemon is running on {directory}")),
                    is_retryable: self.has_connected,
                }
            })?;
            self.base_url = normalize_url(&url);
        }
        Ok(())
    }

    fn classify_transport_error(&mut self, error: &ureq::Error) -> AttemptError {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if let ureq::Error::Io(error) = error {
            self.has_connected |=
                matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof);
        }
        let hint = if is_certificate_error(error) {
            "pass the certificate's issuer with `--ca-cert`; a self-signed certificate needs \
             `basicConstraints=CA:FALSE`"
        } else {
            "set the daemon's location with `--url` or `--state`"
        };
        AttemptError {
            error: CliError::Failed(format!(
                "no response from a daemon at {}: {error}; {hint}",
                self.base_url
            )),
            is_retryable: self.has_connected,
        }
    }

    fn classify_error_response(
        &self,
        response: Response<Body>,
        request_body: &[u8],
    ) -> AttemptError {
        let status = response.status();
        let reader = response
            .into_body()
            .into_reader()
            .take(MAX_ERROR_BODY_BYTES);
        let body = serde_json::from_reader(reader).unwrap_or_else(|_| {
            ErrorResponse::new(format!("{} responded with {status}", self.base_url))
        });
        let error = match status {
            StatusCode::UNAUTHORIZED => ConfigError::new("the token is wrong")
                .with_hint("set `WEIR_TOKEN`, or pass the daemon's directory with `--state`")
                .into(),
            StatusCode::BAD_REQUEST if !request_body.is_empty() => CliError::InvalidRecords(body),
            StatusCode::BAD_REQUEST
            | StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND
            | StatusCode::METHOD_NOT_ALLOWED
            | StatusCode::UNPROCESSABLE_ENTITY => ConfigError::new(body.error).into(),
            _ => CliError::Failed(body.error),
        };
        let is_retryable = matches!(
            status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        );
        AttemptError {
            error,
            is_retryable,
        }
    }
}

fn normalize_url(url: &str) -> String {
    url.trim().trim_end_matches('/').to_owned()
}

fn is_certificate_error(error: &ureq::Error) -> bool {
    let tls_error = match error {
        ureq::Error::Rustls(error) => Some(error),
        ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
        _ => None,
    };
    matches!(tls_error, Some(rustls::Error::InvalidCertificate(_)))
}

/// Returns the setting `token`, or the setting for `scope`, or the content of the token file.
fn load_token(settings: &Settings, scope: TokenScope) -> Result<String, ConfigError> {
    let scoped_token = match scope {
        TokenScope::Admin => None,
        TokenScope::Ingest => settings.get_string("ingest_token"),
        TokenScope::Read => settings.get_string("read_token"),
    };
    if let Some(token) = settings.get_string("token").or(scoped_token) {
        return Ok(token);
    }
    let path = settings.get_state_directory().join(TOKEN_FILE);
    std::fs::read_to_string(&path).map_err(|error| {
        ConfigError::new(format!(
            "cannot read the token in {}: {error}",
            path.display()
        ))
        .with_hint(
            "start `weir serve` here, pass its directory with `--state`, or set `WEIR_TOKEN`",
        )
    })
}

fn build_tls_config(settings: &Settings) -> Result<TlsConfig, ConfigError> {
    let mut builder =
        TlsConfig::builder().unversioned_rustls_crypto_provider(weir_tls::crypto_provider());
    if let Some(path) = settings.get_string("ca_cert") {
        let pem = std::fs::read(&path)
            .map_err(|error| ConfigError::new(format!("cannot read {path}: {error}")))?;
        let mut certificates = Vec::new();
        for item in ureq::tls::parse_pem(&pem) {
            if let Ok(PemItem::Certificate(certificate)) = item {
                certificates.push(certificate);
            }
        }
        builder = builder.root_certs(RootCerts::new_with_certs(&certificates));
    }
    Ok(builder.build())
}
