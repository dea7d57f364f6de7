//! Creates, lists and revokes scoped tokens.

use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::http::header;
use serde_json::json;

use crate::error::{ApiError, ApiResult, run_blocking};
use crate::request::ApiRequest;
use crate::types::{TokenInfo, TokenList, TokenRequest, TokenResponse};

const DEFAULT_TTL: &str = "1h";

/// `Idempotency-Key` is ignored, because its record would hold the secret.
pub async fn create_token(mut request: ApiRequest) -> ApiResult {
    let body = request.read_body().await?;
    let TokenRequest { read, condition, ttl } = serde_json::from_slice(&body.bytes).map_err(|error| {
        ApiError::bad_request(format!(
            r#"{error}; the body must be like {{"read": "SYSTEM/CELL", "where": "customer = 'acme'", "ttl": "1h"}}"#
        ))
    })?;
    let (system, cell) = read
        .split_once('/')
        .ok_or_else(|| ApiError::bad_request("`read` must have the form `SYSTEM/CELL`"))?;
    let ttl_micros = weir_core::time::Duration::parse_length(ttl.as_deref().unwrap_or(DEFAULT_TTL))
        .map_err(|error| ApiError::bad_request(format!("`ttl`: {error}")))?;
    let ttl = Duration::from_micros(ttl_micros as u64);
    let system = request.state.daemon.system(system)?;
    let cell = cell.to_owned();
    let registry = request.state.daemon.tokens();
    let created =
        run_blocking(move || registry.create_token(&system, &cell, &condition, ttl)).await??;
    Ok(HttpResponse::Ok()
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .json(TokenResponse {
            token: created.secret,
            info: created.entry.into(),
        }))
}

pub async fn list_tokens(request: ApiRequest) -> ApiResult {
    let registry = request.state.daemon.tokens();
    let entries = run_blocking(move || registry.list_tokens()).await??;
    let tokens = entries.into_iter().map(TokenInfo::from).collect();
    Ok(HttpResponse::Ok().json(TokenList { tokens }))
}

pub async fn revoke_token(request: ApiRequest) -> ApiResult {
    let registry = request.state.daemon.tokens();
    let id_or_secret = request.get_path_segment("id").to_owned();
    let id = run_blocking(move || registry.revoke_token(&id_or_secret)).await??;
    Ok(HttpResponse::Ok().json(json!({ "revoked": id })))
}
