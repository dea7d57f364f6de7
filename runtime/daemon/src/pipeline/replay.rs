//! Replays the log into restored cells, and isolates the records that make a cell fail.
//!
//! A failed cell cannot be reused, so each step of the search needs a restart: the first step finds
//! the failing input batch, and each later step finds one record in that batch.

use std::collections::{BTreeMap, BTreeSet};

use weir_core::Message;
use weir_engine::RunError;

use super::{Pipeline, WritePolicy};
use crate::error::SystemError;
use crate::ingest_log::{MarkEntryReplayed, ReadNextEntry, UnreplayedEntry};
use crate::stored::{InputBatch, LogEntry};

/// Identifies an input batch in the log.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct InputId {
    sequence: u64,
    index: usize,
}

/// Identifies a tick of a timer by the entry that follows it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TickId {
    sequence: u64,
    timer: String,
}

/// The error message of each record that has failed in isolation, by row index.
type FailedRecords = BTreeMap<usize, String>;

/// Replays a log, and remembers across restarts which records have failed.
#[derive(Default)]
pub(crate) struct LogReplayer {
    /// Whether an attempt has failed, so that the cells are drained after each input batch.
    is_searching: bool,
    failed_inputs: BTreeMap<InputId, FailedRecords>,
    /// The ticks that have failed, and are skipped.
    failed_ticks: BTreeSet<TickId>,
    /// Whether the last attempt has narrowed the search.
    has_progressed: bool,
    has_fired_timer: bool,
}

impl LogReplayer {
    /// Returns, once, whether the last attempt has narrowed the search, so that another is useful.
    pub fn take_progress(&mut self) -> bool {
        std::mem::take(&mut self.has_progressed)
    }

    /// Returns whether any entry has made a timer due.
    pub(super) fn has_fired_timer(&self) -> bool {
        self.has_fired_timer
    }

    /// Sends all entries that the checkpoint does not include to the cells of `pipeline`.
    pub async fn replay_log(&mut self, pipeline: &mut Pipeline) -> Result<(), SystemError> {
        self.has_progressed = false;
        let result = self.replay_entries(pipeline).await;
        if matches!(result, Err(SystemError::Run(_))) && !self.is_searching {
            self.is_searching = true;
            self.has_progressed = true;
        }
        result
    }

    async fn replay_entries(&mut self, pipeline: &mut Pipeline) -> Result<(), SystemError> {
        while self.replay_next_entry(pipeline).await? {}
        Ok(pipeline.engine.drain()?)
    }

    /// Sends the first entry that the cells have not received. Returns whether there was one.
    pub(super) async fn replay_next_entry(
        &mut self,
        pipeline: &mut Pipeline,
    ) -> Result<bool, SystemError> {
        let Some(UnreplayedEntry {
            sequence,
            byte_count,
            mut entry,
        }) = pipeline.log.address.send(ReadNextEntry).await??
        else {
            return Ok(false);
        };
        // A checkpoint here leaves the next attempt little to replay.
        if self
            .failed_inputs
            .keys()
            .any(|input| input.sequence == sequence)
        {
            pipeline.take_checkpoint().await?;
        }
        let message = MarkEntryReplayed {
            byte_count,
            idempotency_records: std::mem::take(&mut entry.idempotency_records),
        };
        self.replay_entry(pipeline, sequence, entry).await?;
        pipeline.log.address.send(message).await?;
        Ok(true)
    }

    /// Fires the timers that were due when the entry `sequence` arrived. Such an entry was deferred
    /// before the checkpoint of their tick.
    async fn fire_due_timers(
        &mut self,
        pipeline: &mut Pipeline,
        sequence: u64,
    ) -> Result<(), SystemError> {
        while let Some(timer) = pipeline.find_due_timer() {
            self.has_fired_timer = true;
            let tick = TickId { sequence, timer };
            if self.failed_ticks.contains(&tick) {
                tracing::error!(
                    system = pipeline.context.name,
                    "a tick of `{}` has failed, and is skipped",
                    tick.timer
                );
                pipeline.engine.skip_missed_ticks(&tick.timer);
            } else if let Err(error) = pipeline.fire_timer(&tick.timer, WritePolicy::Block).await? {
                self.failed_ticks.insert(tick);
                self.has_progressed = true;
                return Err(error.into());
            }
        }
        Ok(())
    }

    async fn replay_entry(
        &mut self,
        pipeline: &mut Pipeline,
        sequence: u64,
        entry: LogEntry,
    ) -> Result<(), SystemError> {
        if let Some(partial_state) = entry.partial_state {
            // A partial state of another spec is skipped together with its offsets.
            if partial_state.fingerprint != pipeline.schema.fingerprint {
                return Ok(());
            }
            let partial_state = partial_state.decode(&pipeline.schema)?;
            return pipeline.apply_source_update(entry.source_update, |pipeline| {
                Ok(pipeline.engine.merge_state(partial_state)?)
            });
        }
        pipeline.set_time(entry.last_tick_time);
        let previous_tick_time =
            std::mem::replace(&mut pipeline.clock.last_tick_time, entry.last_tick_time);
        if previous_tick_time < entry.last_tick_time {
            pipeline.engine.advance_time()?;
        }
        pipeline.set_time(entry.arrival_time);
        self.fire_due_timers(pipeline, sequence).await?;
        pipeline.apply_source_update(entry.source_update, |pipeline| {
            for (index, input) in entry.inputs.into_iter().enumerate() {
                let input = InputBatch {
                    counted_key: entry.counted_keys.get(&index).cloned(),
                    ..input.decode()?
                };
                self.replay_input(pipeline, InputId { sequence, index }, &input)?;
            }
            Ok(())
        })
    }

    fn replay_input(
        &mut self,
        pipeline: &mut Pipeline,
        id: InputId,
        input: &InputBatch,
    ) -> Result<(), RunError> {
        // Only `--discard` lets a system start with such records in its log.
        if !pipeline
            .schema
            .can_replay(&input.cell, &input.records.fields)
        {
            return Ok(());
        }
        if let Some(failed_records) = self.failed_inputs.get_mut(&id) {
            let known_count = failed_records.len();
            let result = isolate_failed_record(pipeline, input, failed_records);
            self.has_progressed = failed_records.len() > known_count;
            return result;
        }
        if !self.is_searching {
            return pipeline.send_input(input);
        }
        let result = pipeline
            .send_input(input)
            .and_then(|()| pipeline.engine.drain());
        if result
            .as_ref()
            .is_err_and(|error| pipeline.schema.is_record_error(error))
        {
            self.failed_inputs.insert(id, FailedRecords::new());
            self.has_progressed = true;
        }
        result
    }
}

/// Sends `input` with its `failed_records` rejected. The records after the last of those are sent
/// one at a time, and the first that fails is added to `failed_records`.
fn isolate_failed_record(
    pipeline: &mut Pipeline,
    input: &InputBatch,
    failed_records: &mut FailedRecords,
) -> Result<(), RunError> {
    let (records, rejected) = pipeline.number_rows(input);
    let counter = pipeline.create_counter(input);
    let Pipeline { engine, schema, .. } = pipeline;
    let cell = &input.cell;
    let mut row = 0;
    while row < records.row_count {
        let next_failed_row = failed_records
            .range(row..)
            .next()
            .map_or(row, |(&next, _)| next);
        let end = next_failed_row.max(row + 1);
        let slice = records.slice(row, end - row);
        let messages = match failed_records.get(&row) {
            Some(reason) => schema.reject_record(cell, &slice, reason),
            None => vec![Message::Records(slice)],
        };
        if let Err(error) = engine
            .send_counted_messages(cell, messages, counter.clone())
            .and_then(|()| engine.drain())
        {
            if end - row == 1 && schema.is_record_error(&error) {
                failed_records
                    .entry(row)
                    .or_insert_with(|| error.to_string());
            }
            return Err(error);
        }
        row = end;
    }
    engine.send_counted_messages(cell, rejected.into_iter().collect(), counter)?;
    engine.drain()
}
