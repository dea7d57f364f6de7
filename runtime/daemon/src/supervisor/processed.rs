//! The request that waits until an ingest request has passed all cells.

use weir_store::StoreError;

use super::requests::Request;
use super::state::{Readiness, SupervisorState};
use crate::error::RequestError;
use crate::idempotency::IdempotencyKey;
use crate::request_counts::RequestCounts;

/// Processes all acknowledged records, and responds with the counts of the request that had the
/// key, if that request was counted.
pub(crate) struct GetRequestCounts(pub IdempotencyKey);

impl Request for GetRequestCounts {
    type Response = Option<RequestCounts>;
    const NAME: &'static str = "request_counts";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<Self::Response, RequestError> {
        let pipeline = state.prepare_pipeline(Readiness::Drained).await?;
        if let Some(counts) = pipeline.request_counters.find_counts(&self.0.name) {
            return Ok(Some(counts));
        }
        match pipeline.find_idempotency_record(&self.0).await? {
            Some(record) => Ok(RequestCounts::from_record(&record).map_err(StoreError::from)?),
            None => Ok(None),
        }
    }
}
