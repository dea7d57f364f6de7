//! An authorized request, with access to its path, query, idempotency key and body.

use std::time::Duration;

use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, web};
use bytesize::ByteSize;
use futures_util::StreamExt;
use tokio::sync::OwnedSemaphorePermit;
use weir_daemon::{IdempotencyKey, RequestError, ScopedReader, SystemHandle};
use xxhash_rust::xxh3::Xxh3Default;

use crate::auth::Scope;
use crate::caller::Caller;
use crate::error::{ApiError, ApiResult};
use crate::parameter::{Parameter, Query};
use crate::state::{ApiState, BYTES_PER_PERMIT};

/// The maximum wait for a client to send or accept the next chunk of a body.
pub const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDEMPOTENCY_KEY_LENGTH: usize = 256;
/// `Content-Length` is untrusted, so no more than this is allocated before the bytes arrive.
const MAX_INITIAL_CAPACITY: usize = 1 << 20;
/// Spare capacity, so that a decoder can pad the body without reallocating.
const PADDING_BYTES: usize = 128;

pub struct ApiRequest {
    pub state: web::Data<ApiState>,
    pub http: HttpRequest,
    pub query: Query,
    pub caller: Caller,
    /// Present if the caller has a scoped token.
    pub scoped_reader: Option<ScopedReader>,
    payload: web::Payload,
}

/// A buffered request body.
pub struct Body {
    pub bytes: Vec<u8>,
    /// The body's share of the memory limits. Hold these until the records are stored.
    pub permits: Vec<OwnedSemaphorePermit>,
}

impl ApiRequest {
    /// Checks `caller` against `required_scope`, and the query against `parameters`.
    pub fn new(
        state: web::Data<ApiState>,
        http: HttpRequest,
        payload: web::Payload,
        caller: Caller,
        required_scope: Scope,
        parameters: &[Parameter],
    ) -> ApiResult<Self> {
        caller.check_allows(required_scope, &http)?;
        if required_scope != Scope::Public && !state.is_ready() {
            return Err(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the daemon is starting or stopping",
            ));
        }
        let scoped_reader = match &caller {
            Caller::Scoped(token) => Some(token.open_reader(&state)?),
            Caller::Static(_) => None,
        };
        let query = Query::parse(http.query_string(), parameters)?;
        Ok(Self {
            state,
            http,
            query,
            caller,
            scoped_reader,
            payload,
        })
    }

    /// Returns the path segment that matches `{name}` in the route.
    pub fn get_path_segment(&self, name: &str) -> &str {
        self.http.match_info().get(name).unwrap_or_default()
    }

    pub fn get_cell_name(&self) -> &str {
        self.get_path_segment("cell")
    }

    pub fn get_system(&self) -> Result<SystemHandle, RequestError> {
        self.state.daemon.system(self.get_path_segment("system"))
    }

    /// Returns the `Idempotency-Key` header, with a hash of the request and its `body`.
    pub fn get_idempotency_key(&self, body: &[u8]) -> ApiResult<Option<IdempotencyKey>> {
        let Some(value) = self.http.headers().get("idempotency-key") else {
            return Ok(None);
        };
        match value.to_str() {
            Ok(name) if (1..=MAX_IDEMPOTENCY_KEY_LENGTH).contains(&name.len()) => {
                Ok(Some(IdempotencyKey {
                    name: name.to_owned(),
                    request_hash: self.hash_request(body),
                }))
            }
            _ => Err(ApiError::bad_request(format!(
                "`Idempotency-Key` must have from 1 to {MAX_IDEMPOTENCY_KEY_LENGTH} \
                 ASCII characters"
            ))),
        }
    }

    /// The store keeps this hash, so its inputs and their order must not change.
    fn hash_request(&self, body: &[u8]) -> [u8; 16] {
        let mut hasher = Xxh3Default::new();
        let mut add_line = |bytes: &[u8]| {
            hasher.update(bytes);
            hasher.update(b"\n");
        };
        add_line(self.http.path().as_bytes());
        for name in ["ce-source", "ce-id"] {
            add_line(
                self.http
                    .headers()
                    .get(name)
                    .map_or(&[], |value| value.as_bytes()),
            );
        }
        for (name, value) in self.query.iter() {
            // These change only the response, so a retry may differ in them.
            if !matches!(name, "format" | "escape_formulas" | "wait") {
                add_line(name.as_bytes());
                add_line(value.as_bytes());
            }
        }
        add_line(body);
        hasher.digest128().to_le_bytes()
    }

    fn get_content_length(&self) -> Option<usize> {
        self.http
            .headers()
            .get(header::CONTENT_LENGTH)?
            .to_str()
            .ok()?
            .parse()
            .ok()
    }

    fn check_body_size(&self, byte_count: usize) -> ApiResult<()> {
        let limit = self.state.max_body_bytes;
        if byte_count <= limit {
            return Ok(());
        }
        Err(ApiError::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!(
                "the body exceeds the limit of {}; send smaller requests, or raise `max_body`",
                ByteSize(limit as u64)
            ),
        ))
    }

    /// Reads the whole body. Fails with 413 if it exceeds `max_body`, with 429 if too many bytes
    /// are already buffered, and with 408 if the client stalls.
    pub async fn read_body(&mut self) -> ApiResult<Body> {
        let content_length = self.get_content_length().unwrap_or(0);
        self.check_body_size(content_length)?;
        let mut bytes =
            Vec::with_capacity(content_length.min(MAX_INITIAL_CAPACITY) + PADDING_BYTES);
        let mut permits = Vec::new();
        while let Some(chunk) = self.read_chunk().await? {
            let new_length = bytes.len() + chunk.len();
            self.check_body_size(new_length)?;
            let permit_count =
                new_length.div_ceil(BYTES_PER_PERMIT) - bytes.len().div_ceil(BYTES_PER_PERMIT);
            if permit_count > 0 {
                let semaphore = self.state.body_permits.clone();
                let permit = semaphore
                    .try_acquire_many_owned(permit_count as u32)
                    .map_err(|_| {
                        ApiError::new(
                            StatusCode::TOO_MANY_REQUESTS,
                            "too many records are waiting to be stored",
                        )
                    })?;
                permits.push(permit);
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Body { bytes, permits })
    }

    async fn read_chunk(&mut self) -> ApiResult<Option<web::Bytes>> {
        let chunk = tokio::time::timeout(IDLE_TIMEOUT, self.payload.next())
            .await
            .map_err(|_| {
                ApiError::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "timed out while reading the body",
                )
            })?;
        chunk
            .transpose()
            .map_err(|error| ApiError::bad_request(format!("cannot read the body: {error}")))
    }

    /// Returns the idempotency key of a command. Commands reject a body, because the client would
    /// assume that options in the body had been applied.
    pub async fn read_command_key(&mut self) -> ApiResult<Option<IdempotencyKey>> {
        match self.read_body().await?.bytes.trim_ascii() {
            b"" | b"{}" | b"null" => self.get_idempotency_key(&[]),
            _ => Err(ApiError::bad_request(
                "this route takes no body; pass options in the query, as in `?reset=true`",
            )),
        }
    }
}
