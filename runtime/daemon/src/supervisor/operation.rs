//! The messages other than writes that wait for exclusive access to a supervisor's state.

use std::pin::Pin;

use tracing::Instrument;

use super::requests::{Envelope, Request};
use super::state::SupervisorState;
use crate::pipeline::WritePolicy;
use crate::sink::RejectedRowsStored;
use crate::source::SubmitSourceBatch;

type OperationFuture<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

/// A message that a supervisor queues.
pub(super) trait Operation {
    /// Returns whether later writes must wait until the operation completes or lifts its fence.
    fn needs_fence(&self) -> bool {
        false
    }

    fn run_on(self: Box<Self>, state: &mut SupervisorState) -> OperationFuture<'_>;
}

impl<R: Request> Operation for Envelope<R> {
    fn needs_fence(&self) -> bool {
        !R::IS_READ_ONLY
    }

    fn run_on(self: Box<Self>, state: &mut SupervisorState) -> OperationFuture<'_> {
        let Envelope {
            request,
            reply,
            span,
        } = *self;
        Box::pin(async move {
            // If the store is unavailable, the request reports that itself.
            let _lock = state.lock_leadership();
            let response = request.execute(state).instrument(span).await;
            // The client may have disconnected.
            let _ = reply.send(response);
        })
    }
}

impl Operation for SubmitSourceBatch {
    fn run_on(self: Box<Self>, state: &mut SupervisorState) -> OperationFuture<'_> {
        let span = tracing::debug_span!(
            "source_batch",
            system = state.context.name,
            cell = self.cell
        );
        Box::pin(state.ingest_source_batch(*self).instrument(span))
    }
}

impl Operation for RejectedRowsStored {
    fn run_on(self: Box<Self>, state: &mut SupervisorState) -> OperationFuture<'_> {
        Box::pin(async move {
            // A commit adds its rows to the same metric, so they could be counted twice.
            if let Some(pipeline) = &mut state.pipeline
                && let Err(error) = pipeline.wait_for_commit(WritePolicy::Defer).await
            {
                state.handle_failure(error);
            }
            let _ = state.context.measure_rejected_rows();
        })
    }
}
