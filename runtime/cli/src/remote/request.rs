//! A request to the daemon's API, which can be sent more than once.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Method;

use crate::error::{CliError, CliResult};

pub struct Request<'a> {
    pub method: Method,
    pub path_and_query: String,
    pub idempotency_key: Option<String>,
    pub body: Option<RequestBody<'a>>,
}

#[derive(Clone, Copy)]
pub struct RequestBody<'a> {
    pub content_type: &'a str,
    pub bytes: &'a [u8],
}

impl<'a> Request<'a> {
    /// Starts a request for the path under `/v1` that consists of `segments`.
    pub fn new(method: Method, segments: &[&str]) -> Self {
        let mut path = "/v1".to_owned();
        for segment in segments {
            path += &format!("/{}", percent_encode(segment));
        }
        Self {
            method,
            path_and_query: path,
            idempotency_key: None,
            body: None,
        }
    }

    pub fn with_parameter(mut self, name: &str, value: impl ToString) -> Self {
        let separator = if self.path_and_query.contains('?') {
            '&'
        } else {
            '?'
        };
        self.path_and_query += &format!("{separator}{name}={}", percent_encode(&value.to_string()));
        self
    }

    /// Adds the parameter once for each of `values`, which may be an `Option`.
    pub fn with_parameters(
        mut self,
        name: &str,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        for value in values {
            self = self.with_parameter(name, value);
        }
        self
    }

    pub fn with_idempotency_key(mut self, key: Option<String>) -> Self {
        self.idempotency_key = key;
        self
    }

    pub fn with_body(mut self, content_type: &'a str, bytes: &'a [u8]) -> Self {
        self.body = Some(RequestBody {
            content_type,
            bytes,
        });
        self
    }
}

fn percent_encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn generate_idempotency_key() -> CliResult<String> {
    let mut random_bytes = [0; 16];
    getrandom::fill(&mut random_bytes).map_err(|error| {
        CliError::Failed(format!("cannot generate an idempotency key: {error}"))
    })?;
    Ok(format!("{:032x}", u128::from_le_bytes(random_bytes)))
}
