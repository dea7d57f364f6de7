//! The requests that a supervisor executes in its total order, other than those with records.

use std::sync::Arc;

use actix::Message;
use tokio::sync::oneshot;
use weir_core::{CellError, Control, ResultStream, StateQuery};
use weir_spec::CommandError;
use weir_store::RowQueue;

use super::state::{Execution, Readiness, SupervisorState};
use crate::checkpoint::CheckpointRequest;
use crate::error::{RequestError, SystemError};
use crate::idempotency::IdempotencyKey;
use crate::pipeline::{Pipeline, WritePolicy};
use crate::schema::{Capability, SystemSchema};
use crate::subscription::Event;

/// A request that has exclusive access to the supervisor's state until it has completed.
pub(crate) trait Request: Send + 'static {
    type Response: Send + 'static;

    /// The request's name in its tracing span.
    const NAME: &'static str;

    /// Whether the request only reads, so that records that arrive later may precede it.
    const IS_READ_ONLY: bool = false;

    async fn execute(self, state: &mut SupervisorState) -> Result<Self::Response, RequestError>;
}

/// The actix message that carries a [`Request`].
///
/// The response has its own channel because actix cancels a message whose `send` future is dropped.
pub(super) struct Envelope<R: Request> {
    pub request: R,
    pub reply: oneshot::Sender<Result<R::Response, RequestError>>,
    pub span: tracing::Span,
}

impl<R: Request> Message for Envelope<R> {
    type Result = ();
}

/// Releases a cell, resets it, or does both atomically.
pub(crate) struct ExecuteCommand {
    pub cell: String,
    pub command: Control,
    pub key: Option<IdempotencyKey>,
}

/// The response to [`ExecuteCommand`].
pub(crate) enum CommandOutcome {
    Executed(Arc<Event>),
    /// The reset of a cell that has no results was executed, now or before.
    Unnumbered,
    /// The command was executed before, and its rows are still stored.
    Duplicate {
        release_number: u64,
    },
}

impl Request for ExecuteCommand {
    type Response = CommandOutcome;
    const NAME: &'static str = "command";

    async fn execute(self, state: &mut SupervisorState) -> Result<CommandOutcome, RequestError> {
        let Self { cell, command, key } = self;
        let schema = &state.prepare_pipeline(Readiness::Current).await?.schema;
        let cell_schema = schema.find_cell(&cell, Capability::Command)?;
        if let Some(rules) = &cell_schema.command_rules {
            rules
                .validate_command(&command)
                .map_err(|error| match error {
                    CommandError::DoubleCount(reason) => RequestError::Conflict(reason),
                    error => RequestError::Invalid(error.to_string()),
                })?;
        }
        let has_number = cell_schema.numbers_commands;
        let execution = state.execute_once(key.as_ref(), async |pipeline| {
            // From here on, later records are deferred until the command has been committed.
            pipeline.writes.lift_fence();
            pipeline.wait_for_commit(WritePolicy::Defer).await?;
            let target = cell.clone();
            pipeline
                .call_engine(move |engine| engine.send_control(&target, command))
                .await??;
            let request = CheckpointRequest {
                command_cell: Some(cell.clone()),
                key: key.clone(),
                ..CheckpointRequest::default()
            };
            match pipeline.commit_request(request).await? {
                Some(event) => Ok(CommandOutcome::Executed(event)),
                None if has_number => Err(SystemError::MissingRelease { cell: cell.clone() }),
                None => Ok(CommandOutcome::Unnumbered),
            }
        });
        match execution.await? {
            Execution::Executed(outcome) => Ok(outcome),
            Execution::Duplicate { .. } if !has_number => Ok(CommandOutcome::Unnumbered),
            Execution::Duplicate { release_number } => {
                if state
                    .context
                    .store
                    .list_releases(&cell, release_number..=release_number)?
                    .is_empty()
                {
                    return Err(RequestError::Expired(release_number));
                }
                Ok(CommandOutcome::Duplicate { release_number })
            }
        }
    }
}

/// Queries the state of a cell, including all acknowledged records.
pub(crate) struct QueryState {
    /// The schema that `query` was compiled against.
    pub schema: Arc<SystemSchema>,
    pub cell: String,
    pub query: StateQuery,
}

impl QueryState {
    async fn open_stream(
        &self,
        pipeline: &mut Pipeline,
    ) -> Result<Result<ResultStream, CellError>, SystemError> {
        // A rollup would wait for the commit itself, and report its failure as an invalid query.
        let cell = self.schema.get_cell(&self.cell);
        if cell.is_some_and(|cell| !cell.shape.granularities.is_empty()) {
            pipeline.wait_for_commit(WritePolicy::Defer).await?;
        }
        let name = self.cell.clone();
        let query = self.query.clone();
        let stream = pipeline
            .call_engine(move |engine| engine.query_state(&name, query))
            .await??;
        pipeline.check_leadership()?;
        Ok(stream)
    }
}

impl Request for QueryState {
    type Response = ResultStream;
    const NAME: &'static str = "query";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<ResultStream, RequestError> {
        // The first attempt may encounter a failure that earlier records cause.
        for readiness in [Readiness::Current, Readiness::Drained] {
            let pipeline = state.prepare_pipeline(readiness).await?;
            if pipeline.schema.fingerprint != self.schema.fingerprint {
                break;
            }
            match self.open_stream(pipeline).await {
                Ok(Ok(stream)) => return Ok(stream),
                Ok(Err(error)) => {
                    return Err(RequestError::Invalid(
                        self.schema.secrets.redact_for_display(&error.to_string()),
                    ));
                }
                Err(error) => state.handle_failure(error),
            }
        }
        Err(RequestError::Unavailable(
            "the system was reloaded, or has failed; retry the request".into(),
        ))
    }
}

/// Pauses or resumes the sources and timers, durably.
pub(crate) struct SetPaused {
    pub is_paused: bool,
    pub key: Option<IdempotencyKey>,
}

impl Request for SetPaused {
    type Response = ();
    const NAME: &'static str = "set_paused";

    async fn execute(self, state: &mut SupervisorState) -> Result<(), RequestError> {
        let request = CheckpointRequest {
            key: self.key.clone(),
            ..CheckpointRequest::default()
        };
        let execution = state.execute_once(self.key.as_ref(), async |pipeline| {
            pipeline.is_paused = self.is_paused;
            pipeline.commit_request(request).await
        });
        execution.await?;
        state.prepare_pipeline(Readiness::Current).await?;
        state.publish_condition();
        Ok(())
    }
}

/// Processes all acknowledged records, and commits any output that waits for a checkpoint.
pub(crate) struct CommitOutput;

impl Request for CommitOutput {
    type Response = ();
    const NAME: &'static str = "commit_output";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<(), RequestError> {
        // The stored output of a system that is down remains readable.
        let Ok(pipeline) = state.prepare_pipeline(Readiness::Drained).await else {
            return Ok(());
        };
        if pipeline.get_pending_output_bytes() > 0 || pipeline.has_pending_commit() {
            let execution = state.execute_once(None, async |pipeline| {
                if pipeline.get_pending_output_bytes() > 0 {
                    pipeline.commit_request(CheckpointRequest::default()).await
                } else {
                    pipeline.wait_for_commit(WritePolicy::Defer).await
                }
            });
            execution.await?;
        }
        Ok(())
    }
}

/// Takes a checkpoint while later records are still acknowledged. It leaves little work to a
/// following checkpoint that must block them.
pub(crate) struct CheckpointLog;

impl Request for CheckpointLog {
    type Response = ();
    const NAME: &'static str = "checkpoint_log";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<(), RequestError> {
        let pipeline = state.pipeline.as_ref();
        if pipeline.is_some_and(|pipeline| pipeline.log.get_status().byte_count > 0) {
            let execution = state.execute_once(None, async |pipeline| {
                pipeline.commit_request(CheckpointRequest::default()).await
            });
            execution.await?;
        }
        Ok(())
    }
}

/// Waits until the cells, if they are running, have processed all acknowledged records.
pub(crate) struct DrainCells;

impl Request for DrainCells {
    type Response = ();
    const NAME: &'static str = "drain";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<(), RequestError> {
        if state.pipeline.is_some() {
            state.prepare_pipeline(Readiness::Drained).await?;
        }
        Ok(())
    }
}

/// Makes checkpoints include the rows of the cells that have subscribers now.
pub(crate) struct UpdateOutputCapture;

impl Request for UpdateOutputCapture {
    type Response = ();
    const NAME: &'static str = "subscribe";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<(), RequestError> {
        if let Some(pipeline) = &state.pipeline {
            pipeline.update_output_capture();
        }
        Ok(())
    }
}

/// Stores the rejected rows of all acknowledged records, and responds with their last batch id.
pub(crate) struct CommitRejectedRows;

impl Request for CommitRejectedRows {
    type Response = i64;
    const NAME: &'static str = "commit_rejected_rows";
    const IS_READ_ONLY: bool = true;

    async fn execute(self, state: &mut SupervisorState) -> Result<i64, RequestError> {
        CommitOutput.execute(state).await?;
        Ok(state
            .context
            .store
            .measure_queue(&RowQueue::Rejected)?
            .last_batch_id)
    }
}

/// Deletes the rejected rows up to a batch id, and responds with their number.
pub(crate) struct ClearRejectedRows {
    pub last_batch_id: i64,
}

impl Request for ClearRejectedRows {
    type Response = u64;
    const NAME: &'static str = "clear_rejected_rows";

    async fn execute(self, state: &mut SupervisorState) -> Result<u64, RequestError> {
        let context = &state.context;
        let removed = context
            .store
            .commit(|commit| commit.remove_batches(&RowQueue::Rejected, self.last_batch_id))?;
        context.metrics.lock().subtract_rejected_size(removed);
        state.publish_condition();
        Ok(removed.row_count)
    }
}
