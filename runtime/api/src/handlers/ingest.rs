//! Accepts records for an `http_source`.

use actix_web::HttpResponse;
use actix_web::http::header::HeaderMap;
use futures_util::future::Either;
use weir_core::{ConfigError, IngestRequest};

use crate::error::{ApiError, ApiResult, run_blocking};
use crate::parameter::Query;
use crate::request::{ApiRequest, Body};
use crate::types::IngestResponse;

/// A larger body is decoded on the blocking pool, so that it does not delay other requests.
const MAX_INLINE_DECODE_BYTES: usize = 256 << 10;

/// Returns whether the response must wait until the records have passed every cell.
fn parse_wait(query: &Query) -> ApiResult<bool> {
    match query.get_all("wait").next() {
        None | Some("durable") => Ok(false),
        Some("processed") => Ok(true),
        Some(value) => Err(ApiError::bad_request(ConfigError::unknown_name(
            "`wait` value",
            value,
            ["durable", "processed"],
        ))),
    }
}

/// Decodes the body, and responds once the ingest log has committed the records, or with
/// `wait=processed` once they have passed every cell.
pub async fn post_records(mut request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let lines_before = request
        .query
        .get_integer::<u32>("lines_before")?
        .unwrap_or(0);
    let waits_for_cells = parse_wait(&request.query)?;
    let Body { bytes, mut permits } = request.read_body().await?;
    let may_expand = may_be_compressed(&bytes);
    if may_expand {
        permits.extend(
            request
                .state
                .decompression_permits
                .clone()
                .acquire_owned()
                .await,
        );
    }
    let key = request.get_idempotency_key(&bytes)?;
    let max_bytes = request.state.max_body_bytes;
    let decodes_inline = bytes.len() <= MAX_INLINE_DECODE_BYTES && !may_expand;

    let decode_and_submit = move |cell: &str, headers: &HeaderMap| {
        let headers: Vec<_> = headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_bytes()))
            .collect();
        let ingest_request = IngestRequest {
            body: bytes,
            headers: &headers,
            lines_before: lines_before.into(),
            max_bytes,
        };
        let permit = Box::new(permits);
        if waits_for_cells {
            let commit = system.process_records(cell, ingest_request, key, permit);
            commit.map(Either::Left)
        } else {
            let commit = system.ingest_records(cell, ingest_request, key, permit);
            commit.map(Either::Right)
        }
    };
    let commit = if decodes_inline {
        decode_and_submit(request.get_cell_name(), request.http.headers())?
    } else {
        let cell = request.get_cell_name().to_owned();
        let headers = request.http.headers().clone();
        run_blocking(move || decode_and_submit(&cell, &headers)).await??
    };
    let response = IngestResponse::from(commit.await?);
    let mut builder = if waits_for_cells && response.duplicates.is_none() {
        HttpResponse::Accepted()
    } else {
        HttpResponse::Ok()
    };
    Ok(builder.json(response))
}

/// Returns whether `body` may be gzip, zstd or Arrow IPC, and so much larger once decoded.
fn may_be_compressed(body: &[u8]) -> bool {
    // `(` is the first byte of zstd's magic number.
    body.first().is_some_and(|byte| !byte.is_ascii_graphic())
        || body.starts_with(b"(")
        || body.starts_with(b"ARROW1")
}
