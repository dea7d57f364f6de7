//! Retries the stored rejected rows of a system.

use actix_web::HttpResponse;
use weir_core::{ConfigError, RejectReason};
use weir_daemon::RetryFilter;

use crate::error::{ApiError, ApiResult};
use crate::request::ApiRequest;
use crate::types::RetryResponse;

fn parse_reason(name: &str) -> ApiResult<RejectReason> {
    let mut reasons = RejectReason::ALL.into_iter();
    reasons
        .find(|reason| reason.as_str() == name)
        .ok_or_else(|| {
            let names = RejectReason::ALL.map(RejectReason::as_str);
            ApiError::bad_request(ConfigError::unknown_name("reason", name, names))
        })
}

pub async fn retry_rejected(mut request: ApiRequest) -> ApiResult {
    let system = request.get_system()?;
    let query = &request.query;
    let filter = RetryFilter {
        cell: query.get_string("cell").map(str::to_owned),
        reason: query.get_string("reason").map(parse_reason).transpose()?,
    };
    let key = request.read_command_key().await?;
    let report = system.retry_rejected(filter, key).await?;
    Ok(HttpResponse::Ok().json(RetryResponse::from(report)))
}
