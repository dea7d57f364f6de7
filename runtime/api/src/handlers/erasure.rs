//! Erases a key from a system.

use actix_web::HttpResponse;
use serde_json::Value;
use weir_core::ErasedKey;

use crate::error::{ApiError, ApiResult};
use crate::request::ApiRequest;
use crate::types::{EraseRequest, EraseResponse};

/// Returns `None` unless `body` has exactly one field, with a value whose text is exact.
fn parse_key(body: &[u8]) -> Option<ErasedKey> {
    let EraseRequest { mut key } = serde_json::from_slice(body).ok()?;
    let (field, value) = key.pop_first().filter(|_| key.is_empty())?;
    let value = match value {
        Value::String(text) => text,
        Value::Number(number) if !number.is_f64() => number.to_string(),
        Value::Bool(value) => value.to_string(),
        _ => return None,
    };
    Some(ErasedKey { field, value })
}

/// `Idempotency-Key` is ignored, because its record would hold a hash of the value.
pub async fn erase_key(mut request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let key = parse_key(&request.read_body().await?.bytes).ok_or_else(|| {
        ApiError::bad_request(
            r#"the body must be like {"key": {"customer": "acme"}}: one field, with a string, an integer or a boolean"#,
        )
    })?;
    let report = system.erase_key(key).await?;
    Ok(HttpResponse::Ok().json(EraseResponse::from(report)))
}
