//! The status, pausing and rejected rows of a system.

use std::time::Duration;

use actix_web::HttpResponse;
use futures_util::future::join_all;
use serde_json::json;
use weir_core::rejected_fields;
use weir_daemon::{Daemon, ResultBatch, SystemHandle};

use crate::error::ApiResult;
use crate::request::ApiRequest;
use crate::rows::{RowEncoder, RowFormat, RowOptions, stream_rows};
use crate::types::{SystemList, SystemStatus};

/// A status matters most when a system is stalled, so the wait for acknowledged records is bounded.
const STATUS_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the status of `system`. The counts include all acknowledged records, unless processing
/// them takes longer than `STATUS_TIMEOUT`.
async fn get_current_status(system: SystemHandle) -> SystemStatus {
    let _ = tokio::time::timeout(STATUS_TIMEOUT, system.wait_until_processed()).await;
    system.get_status().into()
}

/// Returns the current status of each system, ordered by name.
pub async fn get_current_statuses(daemon: &Daemon) -> Vec<SystemStatus> {
    join_all(daemon.systems().into_iter().map(get_current_status)).await
}

pub async fn list_systems(request: ApiRequest) -> ApiResult {
    let systems = get_current_statuses(&request.state.daemon).await;
    Ok(HttpResponse::Ok().json(SystemList { systems }))
}

pub async fn get_system(request: ApiRequest) -> ApiResult {
    let status = get_current_status(request.get_system()?).await;
    Ok(HttpResponse::Ok().json(status))
}

pub async fn set_paused(mut request: ApiRequest, is_paused: bool) -> ApiResult {
    let system = request.get_system()?;
    let key = request.read_command_key().await?;
    system.set_paused(is_paused, key).await?;
    Ok(HttpResponse::Ok().json(SystemStatus::from(system.get_status())))
}

pub async fn get_rejected(request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let options = RowOptions::from_query(&request.query, RowFormat::ALL)?;
    let (through, rows) = system.read_rejected_rows().await?;
    let batches = Box::new(rows.map(|batch| batch.map(ResultBatch::Rows)));
    let encoder = RowEncoder::new(
        batches,
        rejected_fields(),
        options,
        &json!({ "through": through }),
    );
    let mut response = HttpResponse::Ok();
    response.insert_header(("Weir-Through", through));
    let encoder = encoder.with_pagination(&request.query)?;
    stream_rows(encoder, response, &request.state.spool_space).await
}

pub async fn clear_rejected(request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let through = match request.query.get_integer("through")? {
        Some(through) => through,
        None => {
            let (through, _rows) = system.read_rejected_rows().await?;
            through
        }
    };
    let cleared_count = system.clear_rejected(through).await?;
    Ok(HttpResponse::Ok().json(json!({ "cleared": cleared_count })))
}
