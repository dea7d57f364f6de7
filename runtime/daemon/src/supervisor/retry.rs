//! The request that retries the stored rejected rows.
//!
//! One checkpoint commits the effect of the rows on the cells, their removal from the store, and
//! the request's idempotency record. Before that commit, a failure or a crash leaves no effect.

use weir_core::{ConfigError, state};
use weir_store::{StoreError, SystemStore};

use super::requests::{CommitRejectedRows, Request};
use super::state::{Readiness, SupervisorState};
use crate::checkpoint::CheckpointRequest;
use crate::error::{RequestError, SystemError};
use crate::idempotency::IdempotencyKey;
use crate::pipeline::{Pipeline, WritePolicy};
use crate::retry::{RetryFilter, RetryPlan, RetryReport};

/// Sends the stored rejected rows that match `filter` to the cells that rejected them.
pub(crate) struct RetryRejectedRows {
    pub filter: RetryFilter,
    pub key: Option<IdempotencyKey>,
}

impl RetryRejectedRows {
    /// Retries the rows of the batches up to `last_batch_id`, and commits that.
    async fn retry_rows(
        self,
        pipeline: &mut Pipeline,
        store: SystemStore,
        last_batch_id: i64,
    ) -> Result<RetryReport, SystemError> {
        // From here on, later records are deferred until the retry has been committed.
        pipeline.writes.lift_fence();
        pipeline.wait_for_commit(WritePolicy::Defer).await?;
        let schema = pipeline.schema.clone();
        let filter = self.filter;
        let send_rows = pipeline.call_engine(move |engine| {
            let mut plan = RetryPlan::read(&store, &schema, &filter, last_batch_id)?;
            let counts = engine.resend_records(plan.batches)?;
            plan.report.rejected_count = counts.rejected;
            plan.report.duplicate_count = counts.duplicates;
            Ok::<_, SystemError>((plan.report, plan.edits))
        });
        let (report, rejected_row_edits) = send_rows.await??;
        let request = CheckpointRequest {
            key: self.key,
            response: Some(state::encode(&report).map_err(StoreError::from)?),
            rejected_row_edits,
            ..CheckpointRequest::default()
        };
        pipeline.commit_request(request).await?;
        Ok(report)
    }
}

impl Request for RetryRejectedRows {
    type Response = RetryReport;
    const NAME: &'static str = "retry_rejected_rows";

    async fn execute(self, state: &mut SupervisorState) -> Result<RetryReport, RequestError> {
        let context = state.context.clone();
        let last_batch_id = CommitRejectedRows.execute(state).await?;
        let pipeline = state.prepare_pipeline(Readiness::Drained).await?;
        if let Some(key) = &self.key
            && let Some(record) = pipeline.find_idempotency_record(key).await?
        {
            return Ok(state::decode(&record.response).map_err(StoreError::from)?);
        }
        let schema = pipeline.schema.clone();
        if let Some(cell) = &self.filter.cell
            && schema.get_cell(cell).is_none()
        {
            let names = schema.cells.iter().map(|cell| cell.name.as_str());
            let error = ConfigError::unknown_name("cell", cell, names);
            return Err(RequestError::NotFound(error.to_string()));
        }
        let store = context.store.clone();
        match self.retry_rows(pipeline, store, last_batch_id).await {
            Ok(report) => {
                // The retry is committed, so a stale metric must not fail the request.
                let _ = context.measure_rejected_rows();
                Ok(report)
            }
            Err(error) => {
                let message = schema.secrets.redact_for_display(&error.to_string());
                let request_error = match error {
                    SystemError::Store(StoreError::LeadershipLost) => {
                        RequestError::Unavailable(message)
                    }
                    SystemError::Store(_) => RequestError::Store(message),
                    _ => RequestError::Conflict(message + "; no row was retried"),
                };
                state.handle_failure(error);
                Err(request_error)
            }
        }
    }
}
