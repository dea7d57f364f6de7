//! Writes the pending output of one checkpoint to the store.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use weir_core::AppliedCommand;
use weir_core::time::DAY;
use weir_engine::Progress;
use weir_store::{
    Commit, EncodedBatch, IdempotencyRecord, QueueSize, ReleaseEntry, RowQueue, StoreError,
    TRANSACTION_STEP_BYTES,
};

use super::output_buffer::{OutputSegment, PendingOutput};
use crate::output_batch::OutputBatch;
use crate::schema::{CellSchema, SystemSchema};
use crate::stored::CheckpointMetadata;
use crate::subscription::Event;

/// How long the groups that a reset has discarded stay in the store, in microseconds.
pub(crate) const RESET_RETENTION: i64 = 30 * DAY;

/// The output that a checkpoint has stored. It may be published after the commit.
#[derive(Default)]
pub(crate) struct CheckpointOutput {
    /// The size that was added to the outbox of each sink.
    pub outbox_sizes: BTreeMap<String, QueueSize>,
    pub rejected_size: QueueSize,
    /// The events for subscribers, each with the name of its cell.
    pub events: Vec<(String, Arc<Event>)>,
    /// The release or reset that answers the [`PendingCommand`].
    pub command_event: Option<Arc<Event>>,
    /// The names of the cells that were reset without a condition.
    pub reset_cells: BTreeSet<String>,
    /// Whether any cell was reset, with or without a condition.
    pub has_reset: bool,
}

impl CheckpointOutput {
    fn count_batch(&mut self, queue: RowQueue, size: QueueSize) {
        match queue {
            RowQueue::Unsent(sink) => *self.outbox_sizes.entry(sink).or_default() += size,
            RowQueue::Rejected => self.rejected_size += size,
            _ => {}
        }
    }
}

/// A release or reset command that waits for the checkpoint.
#[derive(Clone, Copy)]
pub(crate) struct PendingCommand<'a> {
    pub cell: &'a str,
    /// Whether the command has an idempotency key, so that its rows may be requested again.
    pub is_repeatable: bool,
}

/// A batch, and the queue that it is to be appended to.
pub(super) struct QueuedBatch<B> {
    queue: RowQueue,
    batch: B,
}

/// A release or reset that is to be stored.
struct NewRelease {
    cell: String,
    key_fields: Vec<String>,
    command: AppliedCommand,
    row_count: u64,
}

/// The part of a checkpoint's output that has not been written yet.
#[derive(Default)]
pub(crate) struct OutputWriter {
    /// Whether the output is too large for the checkpoint's own transaction.
    is_large: bool,
    batches: VecDeque<QueuedBatch<OutputBatch>>,
    /// These are never staged, because sinks append to the same queue at any time.
    rejected_batches: Vec<OutputBatch>,
    releases: Vec<NewRelease>,
    output: CheckpointOutput,
}

fn count_rows(batches: &[OutputBatch]) -> u64 {
    batches.iter().map(|batch| batch.row_count as u64).sum()
}

impl OutputWriter {
    /// Assigns `pending` to queues and events. `progress` is that of the same barrier.
    pub fn new(
        schema: &SystemSchema,
        pending: PendingOutput,
        progress: &Progress,
        command: Option<PendingCommand<'_>>,
    ) -> Self {
        let mut writer = Self {
            is_large: pending.spool.has_spilled(),
            ..Self::default()
        };
        for (index, output) in pending.cells {
            let cell = &schema.cells[index];
            writer.rejected_batches.extend(output.rejected.batches);
            let has_command = |segment: &OutputSegment| segment.command.is_some();
            let last_command = output.segments.iter().rposition(has_command);
            for (index, segment) in output.segments.into_iter().enumerate() {
                if cell.is_sink() {
                    writer.add_batches(RowQueue::Unsent(cell.name.clone()), &segment.sent.batches);
                } else if has_command(&segment) || !segment.sent.batches.is_empty() {
                    let is_last = Some(index) == last_command;
                    let command = command.filter(|command| is_last && command.cell == cell.name);
                    writer.add_results(cell, segment, progress, command);
                }
            }
        }
        writer
    }

    fn add_batches(&mut self, queue: RowQueue, batches: &[OutputBatch]) {
        self.batches.extend(batches.iter().map(|batch| QueuedBatch {
            queue: queue.clone(),
            batch: batch.clone(),
        }));
    }

    /// Creates the event for `segment`, and stores the segment if it may be requested later.
    fn add_results(
        &mut self,
        cell: &CellSchema,
        segment: OutputSegment,
        progress: &Progress,
        pending: Option<PendingCommand<'_>>,
    ) {
        let command = segment.command.as_ref();
        if let Some(command) = command {
            self.output.has_reset |= command.reset;
            if command.reset && command.condition.is_none() {
                self.output.reset_cells.insert(cell.name.clone());
            }
            if command.reset || pending.is_some_and(|pending| pending.is_repeatable) {
                self.add_release(cell, command, &segment);
            }
        }
        let sent_count = progress
            .counts
            .get(&cell.name)
            .map_or(0, |counts| counts.sent);
        let event = Arc::new(Event {
            id: command.map_or(sent_count, |command| command.number),
            reset: command.map(|command| command.reset),
            batches: segment.sent.batches,
            rejected: segment.rejected_results.batches,
        });
        if pending.is_some() {
            self.output.command_event = Some(event.clone());
        }
        if command.is_none_or(|command| command.release) {
            self.output.events.push((cell.name.clone(), event));
        }
    }

    fn add_release(
        &mut self,
        schema: &CellSchema,
        command: &AppliedCommand,
        segment: &OutputSegment,
    ) {
        let cell = &schema.name;
        let number = command.number;
        let released = &segment.sent.batches;
        let discarded = &segment.discarded.batches;
        self.add_batches(RowQueue::Released(cell.to_owned(), number), released);
        self.add_batches(RowQueue::Discarded(cell.to_owned(), number), discarded);
        self.add_batches(
            RowQueue::RejectedResults(cell.to_owned(), number),
            &segment.rejected_results.batches,
        );
        let row_count = if command.has_discards {
            count_rows(discarded)
        } else {
            count_rows(released) + count_rows(discarded)
        };
        self.releases.push(NewRelease {
            cell: cell.to_owned(),
            key_fields: schema.shape.group_by.clone(),
            command: command.clone(),
            row_count,
        });
    }

    /// Reads the batches of the next transaction that stages large output, if there is one.
    pub(super) fn read_staging_step(
        &mut self,
    ) -> Result<Option<Vec<QueuedBatch<EncodedBatch>>>, StoreError> {
        let mut step = Vec::new();
        let mut byte_count = 0;
        while self.is_large
            && byte_count < TRANSACTION_STEP_BYTES
            && let Some(QueuedBatch { queue, batch }) = self.batches.pop_front()
        {
            let batch = batch.read_encoded()?;
            byte_count += batch.bytes.len() as u64;
            step.push(QueuedBatch { queue, batch });
        }
        Ok((!step.is_empty()).then_some(step))
    }

    /// Writes the result of [`Self::read_staging_step`].
    pub(super) fn stage_batches(
        &mut self,
        commit: &Commit<'_>,
        step: Vec<QueuedBatch<EncodedBatch>>,
    ) -> Result<(), StoreError> {
        for QueuedBatch { queue, batch } in step {
            let size = commit.stage_batch(&queue, batch)?;
            self.output.count_batch(queue, size);
        }
        Ok(())
    }

    /// Publishes the staged batches, and writes all other output. `commit` is the transaction of
    /// the checkpoint that `metadata` describes.
    pub fn finish(
        mut self,
        commit: &Commit<'_>,
        metadata: &CheckpointMetadata,
    ) -> Result<CheckpointOutput, StoreError> {
        if self.is_large {
            commit.publish_staged_batches()?;
        }
        let rejected = self.rejected_batches.into_iter().map(|batch| QueuedBatch {
            queue: RowQueue::Rejected,
            batch,
        });
        for QueuedBatch { queue, batch } in rejected.chain(self.batches) {
            let size = commit.append_batch(&queue, batch.read_encoded()?)?;
            self.output.count_batch(queue, size);
        }
        for release in self.releases {
            let retention = if release.command.reset {
                RESET_RETENTION
            } else {
                IdempotencyRecord::TTL
            };
            let entry = ReleaseEntry {
                command: release.command,
                applied_at: metadata.time,
                row_count: release.row_count,
            };
            commit.add_release(
                &release.cell,
                entry,
                &release.key_fields,
                metadata.get_active_time() + retention,
            )?;
        }
        Ok(self.output)
    }
}
