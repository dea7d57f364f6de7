//! Maps errors to HTTP responses.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, web};
use weir_daemon::RequestError;

use crate::types::ErrorResponse;

pub type ApiResult<T = HttpResponse> = Result<T, ApiError>;

/// The reason that a request failed. A failed request has had no effect.
#[derive(Debug)]
pub struct ApiError {
    status: StatusCode,
    body: ErrorResponse,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            body: ErrorResponse::new(message.to_string()),
        }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn unauthorized() -> Self {
        Self::new(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong, or has expired; send `Authorization: Bearer TOKEN`",
        )
    }

    /// Replaces a message that could describe other keys than those of a scoped token. Only the
    /// messages about the request itself remain.
    pub fn redact(self) -> Self {
        match self.status {
            StatusCode::BAD_REQUEST
            | StatusCode::UNAUTHORIZED
            | StatusCode::FORBIDDEN
            | StatusCode::NOT_FOUND => self,
            status => Self::new(
                status,
                "the daemon cannot answer this request now; a scoped token is not told the cause",
            ),
        }
    }

    pub fn message(&self) -> &str {
        &self.body.error
    }

    pub fn to_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        match self.status {
            StatusCode::UNAUTHORIZED => {
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.insert_header((header::RETRY_AFTER, "1"));
            }
            _ => {}
        }
        response.json(&self.body)
    }
}

impl From<RequestError> for ApiError {
    fn from(error: RequestError) -> Self {
        let status = match error {
            RequestError::NotFound(_) => StatusCode::NOT_FOUND,
            RequestError::Invalid(_) | RequestError::MalformedRecord(_) => StatusCode::BAD_REQUEST,
            RequestError::UnsupportedFormat(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            RequestError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            RequestError::Conflict(_) => StatusCode::CONFLICT,
            RequestError::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            RequestError::Expired(_) => StatusCode::GONE,
            RequestError::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            RequestError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            RequestError::Store(_) => StatusCode::INSUFFICIENT_STORAGE,
        };
        let mut body = ErrorResponse::new(error.to_string());
        if let RequestError::MalformedRecord(record) = error {
            body.malformed_record = Some(record);
        }
        Self { status, body }
    }
}

/// Runs `task` on the blocking thread pool, in the current span. A panic becomes status 500.
pub async fn run_blocking<T: Send + 'static>(
    task: impl FnOnce() -> T + Send + 'static,
) -> ApiResult<T> {
    let span = tracing::Span::current();
    web::block(move || span.in_scope(task)).await.map_err(|_| {
        ApiError::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal error, please report it",
        )
    })
}
