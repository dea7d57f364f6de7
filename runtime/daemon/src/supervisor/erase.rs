//! The request that erases a key.
//!
//! Each step is atomic and idempotent, so after a failure or a crash a repeat completes the erasure.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use weir_core::{ConfigError, EraseOutcome, ErasedKey, Type};
use weir_store::{RowQueue, StoreError};

use super::requests::Request;
use super::state::{Readiness, SupervisorState};
use crate::context::SystemContext;
use crate::erasure::{ErasureReport, RecordMatcher, RowEraser};
use crate::error::{RequestError, SystemError};
use crate::schema::{CellSchema, SystemSchema};
use crate::stored::CheckpointMetadata;

/// How long an erasure waits for sinks that report no error. Records wait meanwhile.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const DELIVERY_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Removes a key from the cells, past releases, rejected rows, log, tokens and idempotency records.
pub(crate) struct EraseKey(pub ErasedKey);

impl Request for EraseKey {
    type Response = ErasureReport;
    const NAME: &'static str = "erase";

    async fn execute(self, state: &mut SupervisorState) -> Result<ErasureReport, RequestError> {
        let key = &self.0;
        let context = state.context.clone();
        let pipeline = state.prepare_pipeline(Readiness::Current).await?;
        let schema = pipeline.schema.clone();
        if key.value.is_empty() {
            let message = format!("the value of `{}` is empty", key.field);
            return Err(RequestError::Invalid(message));
        }
        // Retained records may have a field that a reload has removed from the spec.
        let retains_records = |cell: &CellSchema| cell.retained_fields.is_some();
        let field_type = find_field_type(&schema, key);
        if field_type.is_none() && !schema.cells.iter().any(retains_records) {
            return Err(create_unknown_field_error(&schema, key));
        }
        let eraser = RowEraser {
            key,
            records: RecordMatcher::new(key, field_type.unwrap_or(Type::String)),
        };
        // This moves the log's records into the cells, and their output into the store.
        state.checkpoint_now().await?;
        wait_for_delivery(&context, &eraser).await?;

        let outcomes = erase_cells(state, key).await?;
        let has_stored_field = outcomes.iter().any(|&(index, outcome)| {
            schema.cells.get(index).is_some_and(retains_records)
                && matches!(outcome, EraseOutcome::Removed(_))
        });
        if field_type.is_none() && !has_stored_field {
            return Err(create_unknown_field_error(&schema, key));
        }
        let (mut report, skipped_cells) = create_report(&context.get_schema(), key, &outcomes);
        let mut erase_stored_data = || -> Result<(), StoreError> {
            eraser.erase_releases(&context.store, &skipped_cells, &mut report)?;
            eraser.erase_rejected_rows(&context, &mut report)?;
            let has_value = |condition: &str| eraser.is_in_condition(condition);
            let store = &context.daemon.store;
            report.revoked_token_count = store.remove_system_tokens(&context.name, has_value)?;
            context.store.hash_idempotency_keys(&key.value)?;
            // A checkpoint only logs a failure to trim the log.
            if let Some(checkpoint) = CheckpointMetadata::read(&context.store)? {
                context.store.trim_log(checkpoint.log_sequence)?;
            }
            context.store.purge_deleted_data()
        };
        erase_stored_data().map_err(|error| {
            RequestError::Store(format!("{error}; the erasure is incomplete, so repeat it"))
        })?;
        tracing::info!(system = context.name, "erased a value of `{}`", key.field);
        Ok(report)
    }
}

/// Returns the type of the key's field in the first cell that has it.
fn find_field_type(schema: &SystemSchema, key: &ErasedKey) -> Option<Type> {
    let mut fields = schema.cells.iter().flat_map(|cell| cell.fields.iter());
    Some(fields.find(|field| field.name == key.field)?.ty)
}

fn create_unknown_field_error(schema: &SystemSchema, key: &ErasedKey) -> RequestError {
    let names: BTreeSet<_> = schema
        .cells
        .iter()
        .flat_map(|cell| cell.fields.names())
        .collect();
    RequestError::Invalid(ConfigError::unknown_name("field", &key.field, names).to_string())
}

/// Waits until no outbox has the value.
///
/// An outbox is never edited. A sink identifies a batch by its contents, and may have written it
/// already, so an edit could deliver the rows of other keys twice.
async fn wait_for_delivery(
    context: &SystemContext,
    eraser: &RowEraser<'_>,
) -> Result<(), RequestError> {
    let deadline = Instant::now() + DELIVERY_TIMEOUT;
    let sinks = context.metrics.lock().sinks.clone();
    for (sink, metrics) in sinks {
        let Some(last_id) = eraser.find_last_unsent_batch(&context.store, &sink)? else {
            continue;
        };
        let outbox = RowQueue::Unsent(sink.clone());
        while let Some((id, _)) = context.store.read_next_batch(&outbox, 0)?
            && id <= last_id
        {
            if metrics.get_error().is_some() || Instant::now() > deadline {
                return Err(RequestError::Conflict(format!(
                    "the sink `{sink}` has undelivered rows with this value, so nothing was \
                     erased; repeat the request when `weir status` shows that it has caught up"
                )));
            }
            tokio::time::sleep(DELIVERY_POLL_INTERVAL).await;
        }
    }
    Ok(())
}

/// Erases `key` from the state of all cells, and commits that with a checkpoint.
async fn erase_cells(
    state: &mut SupervisorState,
    key: &ErasedKey,
) -> Result<Vec<(usize, EraseOutcome)>, RequestError> {
    // Advancing the pipeline again could fire a timer, and so add rows to an outbox.
    let Some(pipeline) = &mut state.pipeline else {
        return Err(RequestError::system_stopped());
    };
    let erase_and_commit = async {
        let outcomes = pipeline.engine.erase_key(key)?;
        pipeline.take_checkpoint().await?;
        Ok::<_, SystemError>(outcomes)
    };
    erase_and_commit.await.map_err(|error| {
        let secrets = &state.context.get_schema().secrets;
        let message = secrets.redact_for_display(&error.to_string());
        state.handle_failure(error);
        RequestError::Unavailable(format!(
            "{message}; the erasure is incomplete, so repeat it"
        ))
    })
}

/// Reports the `outcomes` of the cells. Also returns the cells in whose results the field is not a
/// key: such a row includes the records of other keys, so it must stay in past releases.
fn create_report(
    schema: &SystemSchema,
    key: &ErasedKey,
    outcomes: &[(usize, EraseOutcome)],
) -> (ErasureReport, BTreeSet<String>) {
    let is_reader = schema.lineage.find_readers(&key.field);
    let mut report = ErasureReport::default();
    let mut skipped_cells = BTreeSet::new();
    for &(index, outcome) in outcomes {
        let cell = &schema.cells[index];
        if let EraseOutcome::Removed(group_count) = outcome {
            report.get_counts_mut(&cell.name).group_count = group_count;
            continue;
        }
        let has_field = cell.fields.index_of(&key.field).is_some();
        let is_result = has_field && cell.is_aggregate;
        if is_result && !cell.shape.group_by.contains(&key.field) {
            skipped_cells.insert(cell.name.clone());
        }
        // A cell may forward or retain a field without reading it, and still buffer the records.
        let retained_fields = cell.retained_fields.as_ref();
        let may_store_field = has_field
            || retained_fields.is_some_and(|fields| fields.index_of(&key.field).is_some());
        if is_reader[index]
            || is_result
            || (may_store_field && outcome == EraseOutcome::Unsearchable)
        {
            report.unsearchable_cells.insert(cell.name.clone());
        }
    }
    (report, skipped_cells)
}
