//! Takes one checkpoint, commits it, and publishes its output. All of this blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use weir_core::state;
use weir_engine::{Checkpoint, System};
use weir_store::{
    BatchEdit, Commit, GroupState, LeaderEpoch, Retention, RowQueue, StoreError,
    TRANSACTION_STEP_BYTES,
};

use super::commit_gate::CommitGate;
use super::output_buffer::OutputBuffer;
use super::output_writer::{OutputWriter, PendingCommand, RESET_RETENTION};
use super::writer::{WrittenCheckpoint, write_checkpoint};
use crate::context::SystemContext;
use crate::error::SystemError;
use crate::idempotency::IdempotencyKey;
use crate::ingest_log::LogSnapshot;
use crate::request_counts::CounterSet;
use crate::schema::SystemSchema;
use crate::sink::OutboxNotifier;
use crate::stored::{CheckpointMetadata, LogEnd, StreamProgress};
use crate::subscription::Event;

/// The fields of [`CheckpointMetadata`] that the pipeline owns, and its counted requests.
#[derive(Default)]
pub(crate) struct PipelineSnapshot {
    pub time: i64,
    pub inactive_time: i64,
    pub is_inactive: bool,
    pub is_paused: bool,
    pub table_files_fingerprint: Option<u64>,
    pub streams: BTreeMap<String, StreamProgress>,
    pub request_counters: Arc<CounterSet>,
}

/// The request that a checkpoint makes durable. The default is no request.
#[derive(Default)]
pub(crate) struct CheckpointRequest {
    /// The cell that has just received a release or reset command.
    pub command_cell: Option<String>,
    pub key: Option<IdempotencyKey>,
    /// The response in the record of `key`. The default is the number of the command's release.
    pub response: Option<Vec<u8>>,
    /// The removal of the rejected rows that have just been retried.
    pub rejected_row_edits: Vec<BatchEdit>,
}

/// The inputs of one checkpoint.
pub(super) struct CheckpointJob {
    pub engine: Arc<System>,
    pub snapshot: PipelineSnapshot,
    pub request: CheckpointRequest,
    pub log: LogSnapshot,
    /// Signalled when the cells have passed the barrier, and may receive input again.
    pub barrier_passed: oneshot::Sender<()>,
}

/// A checkpoint that has been committed.
pub(crate) struct CommittedCheckpoint {
    /// The sequence number of the last log entry that it includes.
    pub log_sequence: u64,
    /// The release of [`CheckpointRequest::command_cell`].
    pub command_event: Option<Arc<Event>>,
}

/// The state that one checkpoint of a pipeline passes to the next.
pub(crate) struct CheckpointCommitter {
    context: Arc<SystemContext>,
    schema: Arc<SystemSchema>,
    pub(super) metadata: CheckpointMetadata,
    /// In a group, the epoch that fences the commits.
    pub(super) leader_epoch: Option<LeaderEpoch>,
    /// The cells whose old state the first checkpoint deletes.
    dropped_cells: BTreeSet<String>,
    /// Whether the store may have batches that an earlier pipeline has staged.
    may_have_orphan_batches: bool,
    /// The engine must collect its output in this buffer.
    pub output_buffer: Arc<OutputBuffer>,
    /// The engine must read its bucket tables through this gate.
    pub gate: Arc<CommitGate>,
    pub(super) sinks: BTreeMap<String, OutboxNotifier>,
    pub(super) last_end_time: Instant,
    pub(super) last_duration: Duration,
}

impl CheckpointCommitter {
    pub fn new(
        context: Arc<SystemContext>,
        schema: Arc<SystemSchema>,
        metadata: CheckpointMetadata,
        leader_epoch: Option<LeaderEpoch>,
        dropped_cells: BTreeSet<String>,
    ) -> Self {
        Self {
            output_buffer: Arc::new(OutputBuffer::new(schema.clone(), &context.settings().state)),
            gate: Arc::default(),
            context,
            schema,
            metadata,
            leader_epoch,
            dropped_cells,
            may_have_orphan_batches: true,
            sinks: BTreeMap::new(),
            last_end_time: Instant::now(),
            last_duration: Duration::ZERO,
        }
    }

    pub(super) fn take_checkpoint(
        &mut self,
        job: CheckpointJob,
    ) -> Result<CommittedCheckpoint, SystemError> {
        let CheckpointJob {
            engine,
            snapshot,
            request,
            mut log,
            barrier_passed,
        } = job;
        let start_time = Instant::now();
        let gate = self.gate.clone();
        let (mut checkpoint, pending_output, closed_gate) = engine
            .take_checkpoint(self.schema.get_stateful_mask(), |checkpoint| {
                (checkpoint, self.output_buffer.take_output(), gate.close())
            })?;
        drop(engine);
        let _ = barrier_passed.send(());

        self.metadata.time = snapshot.time;
        self.metadata.inactive_time = snapshot.inactive_time;
        self.metadata.is_inactive = snapshot.is_inactive;
        self.metadata.is_paused = snapshot.is_paused;
        self.metadata.table_files_fingerprint = snapshot.table_files_fingerprint;
        self.metadata.streams = snapshot.streams;
        self.metadata.log_sequence = log.last_sequence;
        let counters = snapshot.request_counters;
        let result = counters.write_counts(&mut log.idempotency_records);
        result.map_err(StoreError::from)?;
        // Inserting them in order touches each page of their table once.
        log.idempotency_records
            .sort_unstable_by(|(left, _), (right, _)| left.cmp(right));
        let command = request.command_cell.as_deref().map(|cell| PendingCommand {
            cell,
            is_repeatable: request.key.is_some(),
        });
        let mut output =
            OutputWriter::new(&self.schema, pending_output?, &checkpoint.progress, command);

        let states = checkpoint.states.iter_mut();
        let bucket_changes = states.flat_map(|(_, state)| &mut state.bucket_changes);
        self.context.store.stage_bucket_changes(bucket_changes)?;
        let files = checkpoint.states.iter().flat_map(|(_, state)| &state.files);
        self.context.store.persist_files(files)?;
        while let Some(step) = output.read_staging_step()? {
            self.run_transaction(|_, commit, _| output.stage_batches(commit, step))?;
        }
        let written = self.run_transaction(|committer, commit, group| {
            committer.write_transaction(commit, group, checkpoint, output, &log, &request)
        })?;
        self.last_end_time = Instant::now();
        self.last_duration = start_time.elapsed();
        self.dropped_cells.clear();
        self.publish_checkpoint(&written, &log);
        closed_gate.open();
        Ok(CommittedCheckpoint {
            log_sequence: self.metadata.log_sequence,
            command_event: written.output.command_event,
        })
    }

    /// Runs `write` in a transaction. In a group, it fails if another daemon has become the leader,
    /// and otherwise passes the group's state to `write`.
    fn run_transaction<T>(
        &mut self,
        write: impl FnOnce(&mut Self, &mut Commit<'_>, Option<GroupState>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let context = self.context.clone();
        context.store.commit(|commit| {
            let group = self
                .leader_epoch
                .map(|_| commit.lock_group_state())
                .transpose()?;
            if group.as_ref().map(|group| group.leader_epoch) != self.leader_epoch {
                return Err(StoreError::LeadershipLost);
            }
            if std::mem::take(&mut self.may_have_orphan_batches) {
                commit.delete_staged_batches()?;
            }
            write(self, commit, group)
        })
    }

    fn write_transaction(
        &mut self,
        commit: &mut Commit<'_>,
        group: Option<GroupState>,
        checkpoint: Checkpoint,
        output: OutputWriter,
        log: &LogSnapshot,
        request: &CheckpointRequest,
    ) -> Result<WrittenCheckpoint, StoreError> {
        let log_end = match &group {
            Some(group) => Some(self.advance_log_end(group, log.byte_count)?),
            None => None,
        };
        for cell in &self.dropped_cells {
            commit.discard_cell(cell)?;
        }
        for edit in &request.rejected_row_edits {
            // Only another leader can have changed the batch.
            if !commit.shrink_batch(&RowQueue::Rejected, edit)? {
                return Err(StoreError::LeadershipLost);
            }
        }
        let active_time = self.metadata.get_active_time();
        commit.remove_expired(active_time, self.metadata.time - RESET_RETENTION)?;
        let written =
            write_checkpoint(commit, &self.schema, &mut self.metadata, checkpoint, output)?;
        if let Some(mut log_end) = log_end {
            log_end.state_bytes = written.state_bytes;
            log_end.write(commit)?;
        }
        if let Some(key) = &request.key {
            let event = written.output.command_event.as_ref();
            let response = match &request.response {
                Some(response) => response.clone(),
                None => state::encode(&event.map_or(0, |event| event.id))?,
            };
            let record = key.create_record(active_time, response);
            let has_reset = match event {
                Some(event) => event.reset == Some(true),
                // A cell without results accepts only resets.
                None => request.command_cell.is_some(),
            };
            let retention = if has_reset {
                Retention::Permanent
            } else {
                Retention::Temporary
            };
            commit.add_idempotency_records(&[record], retention)?;
        }
        // Any of the logged requests may have contained the record that triggered a reset.
        let may_have_reset =
            written.output.has_reset && self.schema.cells.iter().any(|cell| cell.resets_on_records);
        let retention = if may_have_reset {
            Retention::Permanent
        } else {
            Retention::Temporary
        };
        commit.add_idempotency_records(&log.idempotency_records, retention)?;
        // A larger log is trimmed after the commit.
        if log.byte_count <= TRANSACTION_STEP_BYTES {
            commit.trim_log(log.last_sequence)?;
        }
        Ok(written)
    }

    /// Returns the group's log end after a checkpoint that includes `merged_bytes` more of the log.
    ///
    /// Under a new spec the remaining entries are meaningless. They are skipped, and the members
    /// fetch their records again.
    fn advance_log_end(
        &mut self,
        group: &GroupState,
        merged_bytes: u64,
    ) -> Result<LogEnd, StoreError> {
        let metadata = &mut self.metadata;
        let mut log_end = match LogEnd::from_group_state(group)? {
            // The checkpoint is ahead only while the log of a standalone daemon is replayed.
            Some(end)
                if end.fingerprint == metadata.fingerprint
                    && end.log_sequence >= metadata.log_sequence =>
            {
                LogEnd {
                    log_bytes: end.log_bytes.saturating_sub(merged_bytes),
                    ..end
                }
            }
            previous => {
                let previous = previous.unwrap_or_else(|| LogEnd {
                    group_id: RandomState::new().hash_one(metadata.time),
                    ..LogEnd::default()
                });
                metadata.log_sequence = metadata.log_sequence.max(previous.log_sequence);
                // The system of a group has exactly one unbounded source.
                let stream = self
                    .schema
                    .list_unbounded_sources()
                    .find_map(|cell| metadata.streams.get(&cell.name));
                LogEnd {
                    fingerprint: metadata.fingerprint,
                    log_sequence: metadata.log_sequence,
                    offsets: stream
                        .map(|stream| stream.offsets.clone())
                        .unwrap_or_default(),
                    log_bytes: 0,
                    ..previous
                }
            }
        };
        log_end.is_paused = metadata.is_paused;
        log_end.checkpoint_count += 1;
        Ok(log_end)
    }

    /// Publishes a committed checkpoint to metrics, sinks and subscribers.
    fn publish_checkpoint(&self, written: &WrittenCheckpoint, log: &LogSnapshot) {
        let output = &written.output;
        let mut gauges = self.context.metrics.lock();
        gauges.record_checkpoint(&self.metadata, written.state_bytes);
        let status = &mut gauges.status;
        status.checkpoint_seconds = self.last_duration.as_secs_f64();
        status.checkpoint_bytes = written.changed_bytes;
        status.log_bytes = status.log_bytes.saturating_sub(log.byte_count);
        status.checkpoints += 1;
        status.rejected_rows += output.rejected_size.row_count;
        status.rejected_bytes += output.rejected_size.byte_count;
        drop(gauges);
        for (cell, size) in &output.outbox_sizes {
            if let Some(sink) = self.sinks.get(cell) {
                sink.notify_commit(*size);
            }
        }
        for (cell, event) in &output.events {
            self.context.subscribers.publish_event(cell, event);
        }
    }
}
