//! Reload, backup and the health probes.

use std::fs::File;
use std::io::{self, Read, Seek};

use actix_web::body::SizedStream;
use actix_web::http::StatusCode;
use actix_web::{HttpResponse, web};
use futures_util::stream;
use serde_json::json;
use weir_daemon::{RequestError, SystemError, SystemHandle};
use weir_store::{Store, StoreError};

use crate::error::{ApiError, ApiResult, run_blocking};
use crate::request::ApiRequest;
use crate::types::ReloadResponse;

const BACKUP_CHUNK_BYTES: u64 = 1 << 20;

pub async fn reload_specs(mut request: ApiRequest) -> ApiResult {
    let discards: Vec<_> = request
        .query
        .get_all("discard")
        .map(str::to_owned)
        .collect();
    let is_dry_run = request.query.get_boolean("dry_run")?.unwrap_or(false);
    let key = request.read_command_key().await?;
    let state = request.state.clone();
    let outcome =
        run_blocking(move || state.daemon.reload(&discards, is_dry_run, key.as_ref())).await?;
    let changes = outcome.map_err(convert_reload_error)??;
    Ok(HttpResponse::Ok().json(ReloadResponse::from(changes)))
}

fn convert_reload_error(error: SystemError) -> ApiError {
    match error {
        SystemError::Spec(error) => ApiError::bad_request(error),
        SystemError::Store(error) => RequestError::from(error).into(),
        error => ApiError::new(StatusCode::CONFLICT, error),
    }
}

/// An unlinked file with a copy of the store.
struct Snapshot {
    file: File,
    byte_count: u64,
}

fn create_snapshot(store: &Store) -> Result<Snapshot, StoreError> {
    let temporary_file = tempfile::Builder::new()
        .prefix(weir_store::BACKUP_FILE_PREFIX)
        .tempfile_in(store.directory())?;
    store.back_up(temporary_file.path())?;
    let mut file = temporary_file.into_file();
    file.rewind()?;
    let byte_count = file.metadata()?.len();
    Ok(Snapshot { file, byte_count })
}

/// Returns the next chunk together with `file`, or `None` at the end of the file.
fn read_chunk(file: File) -> io::Result<Option<(web::Bytes, File)>> {
    let mut chunk = Vec::new();
    let byte_count = (&file).take(BACKUP_CHUNK_BYTES).read_to_end(&mut chunk)?;
    Ok((byte_count > 0).then(|| (chunk.into(), file)))
}

pub async fn download_backup(request: ApiRequest) -> ApiResult {
    let store = request.state.daemon.store().clone();
    let snapshot = run_blocking(move || create_snapshot(&store))
        .await?
        .map_err(RequestError::from)?;
    let chunks = stream::try_unfold(snapshot.file, async |file| {
        web::block(move || read_chunk(file))
            .await
            .map_err(io::Error::other)?
    });
    Ok(HttpResponse::Ok()
        .content_type("application/vnd.sqlite3")
        .body(SizedStream::new(snapshot.byte_count, chunks)))
}

pub async fn check_liveness() -> ApiResult {
    Ok(HttpResponse::Ok().json(json!({ "status": "alive" })))
}

/// Succeeds if any system is ready, so that one failed system cannot take the rest out of service.
pub async fn check_readiness(request: ApiRequest) -> ApiResult {
    let state = &request.state;
    if state.is_ready() && state.daemon.systems().iter().any(SystemHandle::is_ready) {
        Ok(HttpResponse::Ok().json(json!({ "status": "ready" })))
    } else {
        Err(ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "no system is up; `weir status` shows the cause",
        ))
    }
}
