//! The `http_sink` cell.

use std::io::Read;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use ureq::Agent;
use ureq::http::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode};
use weir_core::state::StoredBatch;
use weir_core::{BuildContext, BuiltCell, CellKind, ConfigError};
use weir_formats::{PageOptions, TextFormat};

use crate::service::address::ServiceAddress;
use crate::service::at_least_once::{AtLeastOnceSink, Response, Transport};
use crate::service::tls::{TlsFiles, with_tls_keys};
use crate::service::{self, ServiceError};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// A longer `Retry-After` is shortened to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;
/// The maximum length of a response body in an error message.
const MAX_QUOTED_CHARS: usize = 300;
/// A shorter part of a header or of the URL is not treated as a secret.
const MIN_SECRET_BYTES: usize = 8;

/// The format of a request body.
#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum BodyFormat {
    /// An array of objects.
    #[default]
    Json,
    /// One row, as an object.
    Object,
    /// One JSON object on each line.
    #[serde(alias = "ndjson")]
    Jsonl,
    /// A header, then one row for each record.
    Csv,
}

impl BodyFormat {
    fn content_type(self) -> &'static str {
        match self {
            Self::Json | Self::Object => "application/json",
            Self::Jsonl => "application/x-ndjson",
            Self::Csv => "text/csv",
        }
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum HttpMethod {
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
}

impl From<HttpMethod> for Method {
    fn from(method: HttpMethod) -> Self {
        match method {
            HttpMethod::Post => Self::POST,
            HttpMethod::Put => Self::PUT,
            HttpMethod::Patch => Self::PATCH,
        }
    }
}

with_tls_keys! {
    /// Sends records to a webhook or an API, in order and at least once.
    ///
    /// A retried request has the same body and the same `Idempotency-Key`. Only a status from 200
    /// to 299 is a success, and no redirect is followed. A daemon retries with back-off and honours
    /// `Retry-After`, unless the status says that a row is invalid: it then rejects that row, and
    /// sends the others.
    pub struct HttpSinkSettings {
        /// An `http` or `https` address. Messages show only its host.
        url: String,
        /// By default `POST`.
        method: Option<HttpMethod>,
        /// A header of each request, as in `headers.Authorization = "Bearer ${env.TOKEN}"`.
        #[serde(default)]
        headers: IndexMap<String, String>,
        /// By default `json`, an array of rows; `object` sends one request for each row.
        format: Option<BodyFormat>,
        /// With false, CSV text such as `=1+1` is sent without the apostrophe that stops a
        /// spreadsheet from evaluating it.
        escape_formulas: Option<bool>,
        /// The maximum number of rows in a request.
        #[serde(default = "default_batch_rows")]
        batch_rows: usize,
        /// The timeout of a request.
        #[serde(default = "service::default_timeout")]
        timeout: String,
        /// How long `weir run` retries after no response, or a status of 408, 409, 425, 429, or 500
        /// and above.
        #[serde(default = "service::default_timeout")]
        retry_for: String,
    }
}

fn default_batch_rows() -> usize {
    1000
}

fn parse_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), ConfigError> {
    let create_error = |part| {
        ConfigError::new(format!("this cannot be the {part} of a header"))
            .with_hint("remove spaces and line breaks")
    };
    let name = HeaderName::try_from(name).map_err(|_| create_error("name"))?;
    if name == IDEMPOTENCY_KEY || name == CONTENT_LENGTH {
        let error = ConfigError::new("Weir sets that header for each request");
        return Err(error.with_hint("remove it"));
    }
    let value = HeaderValue::try_from(value.trim()).map_err(|_| create_error("value"))?;
    Ok((name, value))
}

impl HttpSinkSettings {
    fn build_headers(&self, format: BodyFormat, context: &mut BuildContext<'_>) -> HeaderMap {
        let mut headers = HeaderMap::new();
        for (key, text) in &self.headers {
            let header = context.ok_or_report(&["headers", key], parse_header(key, text));
            if let Some((name, value)) = header {
                headers.append(name, value);
            }
        }
        headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static(format.content_type()));
        headers
    }
}

impl CellKind for HttpSinkSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let format = self.format.unwrap_or_default();
        let tls_files = self.build_tls_files(context);
        let headers = self.build_headers(format, context);
        if self.batch_rows == 0 {
            let error = ConfigError::new("a request needs a row").with_hint("give 1 or more");
            context.report_error(&["batch_rows"], error);
        }
        let timeout = service::parse_duration("timeout", &self.timeout, context);
        let address = ServiceAddress::parse(&self.url, "http", "https://example.com/hooks/usage");
        let address = context.ok_or_report(&["url"], address)?;
        if tls_files.is_set() && !address.uses_tls {
            let error = ConfigError::new("keys for TLS are set, which `http` does not use");
            context.report_error(&["url"], error.with_hint("write `https`"));
        }
        let transport = HttpTransport {
            address,
            method: self.method.unwrap_or_default().into(),
            headers,
            format,
            escape_formulas: self.escape_formulas.unwrap_or(true),
            tls_files,
            timeout,
            agent: None,
            retry_after: None,
            conflict_start: None,
        };
        let max_request_rows = match format {
            BodyFormat::Object => 1,
            _ => self.batch_rows.max(1),
        };
        Some(AtLeastOnceSink::build(
            transport,
            max_request_rows,
            &self.retry_for,
            context,
        ))
    }
}

/// The server's request not to be called before `deadline`.
struct RetryAfter {
    deadline: Instant,
    /// The description of the response that had the header.
    cause: String,
}

struct HttpTransport {
    address: ServiceAddress,
    method: Method,
    headers: HeaderMap,
    format: BodyFormat,
    escape_formulas: bool,
    tls_files: TlsFiles,
    timeout: Duration,
    agent: Option<Agent>,
    retry_after: Option<RetryAfter>,
    /// The time of the first in the current series of 409 responses.
    conflict_start: Option<Instant>,
}

/// Returns whether `status` refuses the request's body. Other client errors, such as 401 and 404,
/// would refuse any body.
fn is_body_refused(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 409 | 413 | 422)
}

fn is_transient(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 409 | 425 | 429 | 500..)
}

fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds).min(MAX_RETRY_AFTER))
}

impl HttpTransport {
    fn get_or_create_agent(&mut self) -> Result<Agent, ServiceError> {
        if let Some(agent) = &self.agent {
            return Ok(agent.clone());
        }
        let config = self
            .address
            .configure_http_client(&self.tls_files)
            .map_err(|error| ServiceError::permanent(&self.address.origin, error))?
            .timeout_global(Some(self.timeout))
            .user_agent("weir")
            .build();
        Ok(self.agent.insert(config.into()).clone())
    }

    fn build_request(&self, rows: &StoredBatch, request_id: &str) -> Request<Vec<u8>> {
        let body = match self.format {
            BodyFormat::Json => [
                &b"["[..],
                &TextFormat::Json.encode_page(rows, PageOptions::FIRST),
                b"]",
            ]
            .concat(),
            BodyFormat::Object => TextFormat::Json.encode_page(rows, PageOptions::FIRST),
            BodyFormat::Jsonl => TextFormat::Jsonl.encode_page(rows, PageOptions::FIRST),
            BodyFormat::Csv => TextFormat::Csv.encode_page(
                rows,
                PageOptions {
                    is_first: true,
                    escape_formulas: self.escape_formulas,
                },
            ),
        };
        let mut request = Request::new(body);
        *request.method_mut() = self.method.clone();
        *request.uri_mut() = self.address.url.clone();
        *request.headers_mut() = self.headers.clone();
        if let Ok(request_id) = HeaderValue::try_from(request_id) {
            request.headers_mut().insert(IDEMPOTENCY_KEY, request_id);
        }
        request
    }

    /// Removes the header values and the parts of the URL from `text`, since a server may echo the
    /// request.
    fn redact_secrets(&self, text: &str) -> String {
        let mut candidates = Vec::new();
        for (name, value) in &self.headers {
            if name != CONTENT_TYPE
                && let Ok(value) = value.to_str()
            {
                candidates.extend(value.split_whitespace());
            }
        }
        let url = self.address.url.to_string();
        candidates.extend(url.split(['/', '?', '&', '=', ':', '@']));
        let mut redacted = text.trim().to_owned();
        for candidate in candidates {
            if candidate.len() >= MIN_SECRET_BYTES {
                redacted = redacted.replace(candidate, "…");
            }
        }
        redacted
    }

    fn describe_response(&self, status: StatusCode, body: &[u8]) -> String {
        let summary = format!("the server answered {status}");
        if status.is_redirection() {
            return format!("{summary}; no redirect is followed, so set `url` to its target");
        }
        let body = self.redact_secrets(&String::from_utf8_lossy(body));
        let excerpt: String = body.chars().take(MAX_QUOTED_CHARS).collect();
        if excerpt.is_empty() {
            summary
        } else {
            format!("{summary}: {excerpt}")
        }
    }
}

impl Transport for HttpTransport {
    fn probe(&mut self) -> Result<(), ServiceError> {
        self.get_or_create_agent().map(drop)
    }

    fn send(&mut self, rows: &StoredBatch, request_id: &str) -> Result<Response, ServiceError> {
        let agent = self.get_or_create_agent()?;
        let origin = &self.address.origin;
        if let Some(retry_after) = &self.retry_after
            && Instant::now() < retry_after.deadline
        {
            return Err(ServiceError::transient(origin, &retry_after.cause));
        }
        let response = agent
            .run(self.build_request(rows, request_id))
            .map_err(|error| {
                ServiceError::transient(origin, self.redact_secrets(&error.to_string()))
            })?;
        let status = response.status();
        let retry_delay = parse_retry_after(response.headers());
        // Reading the body allows the connection to be reused.
        let mut body = Vec::new();
        let body_reader = response.into_body().into_reader();
        let _ = body_reader.take(MAX_RESPONSE_BYTES).read_to_end(&mut body);

        self.conflict_start = match status {
            StatusCode::CONFLICT => self.conflict_start.or(Some(Instant::now())),
            _ => None,
        };
        if status.is_success() {
            return Ok(Response::Accepted(Vec::new()));
        }
        let cause = self.describe_response(status, &body);
        let error = ServiceError {
            is_transient: is_transient(status),
            ..ServiceError::transient(origin, &cause)
        };
        // At first, 409 may mean that an earlier attempt with the same key is still in progress.
        let is_in_progress = self
            .conflict_start
            .is_some_and(|start| start.elapsed() < self.timeout);
        if is_body_refused(status) && !is_in_progress {
            return Ok(Response::Refused(error.message));
        }
        self.retry_after = retry_delay.map(|delay| RetryAfter {
            deadline: Instant::now() + delay,
            cause,
        });
        Err(error)
    }
}
