//! Connects a rollup to the engine: its parallel stage, and the state of its `AggregateCell`.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use weir_aggregate::{
    AggregateState, Changes, KeyFilter, KeyLayout, Query, ReadScope, RecordTime, Release,
    ResultView, Retention, append_deletions, stream_results,
};
use weir_core::state::{BucketStore, SegmentId, StateStorage, StateWriter};
use weir_core::{
    CellError, Column, Context, CumulativeRelease, EraseOutcome, ErasedKey, Output, Port, Prepared,
    Records, ResultStream, Stage, StateQuery, Value, Workers,
};

use super::granularities::{AggregatedBatch, Granularities};
use super::state::RollupState;
use super::within;
use crate::buckets::ALL_TIME;
use crate::event_time::TimestampAssigner;

/// A rollup, which its own cell shares with each `rollup_join` that reads it.
pub struct Rollup {
    pub query: Arc<Query>,
    pub granularities: Arc<Granularities>,
    timestamp_assigner: TimestampAssigner,
    /// The lock is never contended, because all cells that share the rollup run on one actor.
    pub state: Mutex<RollupState>,
    has_join: AtomicBool,
}

impl Rollup {
    /// `select_hash` identifies the `select` expressions that compute the stored results.
    pub fn new(
        query: Arc<Query>,
        granularities: Granularities,
        timestamp_assigner: TimestampAssigner,
        select_hash: String,
    ) -> Self {
        let granularities = Arc::new(granularities);
        let state = RollupState::new(query.clone(), granularities.clone(), select_hash);
        Self {
            query,
            granularities,
            timestamp_assigner,
            state: Mutex::new(state),
            has_join: AtomicBool::new(false),
        }
    }

    /// Records that a `rollup_join` reads this rollup.
    pub fn register_join(&self) {
        self.has_join.store(true, Relaxed);
    }

    /// Event time ignores `arrival_time`.
    fn aggregate_batch(&self, records: &Records, arrival_time: i64) -> AggregatedBatch {
        let timestamps = self
            .timestamp_assigner
            .assign_timestamps(records, arrival_time);
        self.granularities
            .aggregate_batch(&self.query, records, timestamps)
    }

    /// Returns the levels that the `per` of `state_query` selects.
    fn select_levels(&self, state_query: &StateQuery) -> Result<Range<usize>, CellError> {
        let Some(unit_name) = &state_query.per else {
            return Ok(0..self.granularities.len());
        };
        match self.granularities.find_level(unit_name) {
            Ok(level) => Ok(level..level + 1),
            Err(error) => Err(CellError::Data(format!("`per`: {error}"))),
        }
    }

    /// Returns the bucket starts that the `within` of `state_query` selects.
    fn select_bucket_starts(&self, state_query: &StateQuery) -> Result<Range<i64>, CellError> {
        let (first, second) = match state_query.within.as_slice() {
            [] => return Ok(ALL_TIME),
            [pattern] => (Value::Text(pattern), Value::Null),
            [start, end, ..] => (Value::Text(start), Value::Text(end)),
        };
        within::parse_range(first, second, self.granularities.zone())
            .map_err(|error| CellError::Data(error.to_string()))
    }
}

/// What the stage passes to the cell.
pub struct RollupBatch {
    rows: RollupRows,
    /// Present if the rollup has an `id`.
    changes: Option<Changes>,
}

enum RollupRows {
    Aggregated(AggregatedBatch),
    /// The records of an arrival-time rollup. Only the cell knows their arrival time.
    WithoutTimestamps(Records),
}

impl Stage for Rollup {
    type Output = RollupBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<RollupBatch>>, CellError> {
        let (records, encoded) = self.query.encode_retained_records(records, output)?;
        let records = self
            .timestamp_assigner
            .prepare_records(&self.query, records, output)?;
        output.counts.absorbed += records.row_count as u64;
        let changes = encoded.map(|encoded| encoded.into_changes(records.clone()));
        let mut byte_count = changes.as_ref().map_or(0, Changes::memory_size);
        let rows = match self.timestamp_assigner {
            TimestampAssigner::EventTime { .. } => {
                let batch = self.aggregate_batch(&records, 0);
                byte_count += batch.memory_size();
                RollupRows::Aggregated(batch)
            }
            TimestampAssigner::ArrivalTime => {
                byte_count += records.memory_size();
                RollupRows::WithoutTimestamps(records)
            }
        };
        Ok(Some(Prepared::new(
            RollupBatch { rows, changes },
            byte_count,
        )))
    }
}

/// The handle through which the rollup's `AggregateCell` updates and releases the shared state.
pub struct RollupHandle {
    pub rollup: Arc<Rollup>,
    /// Present if the rollup has an `id`.
    pub retention: Option<Retention>,
}

impl AggregateState for RollupHandle {
    type Input = RollupBatch;
    type Batch = RollupBatch;

    fn unpack_input(
        &self,
        input: RollupBatch,
        _: &mut Context<'_>,
    ) -> Result<(RollupBatch, Option<CumulativeRelease>), CellError> {
        Ok((input, None))
    }

    fn accumulate_batch(
        &mut self,
        batch: RollupBatch,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let RollupBatch { rows, changes } = batch;
        let has_readers = self.has_readers();
        let batch = match rows {
            RollupRows::Aggregated(batch) => batch,
            RollupRows::WithoutTimestamps(records) => {
                self.rollup.aggregate_batch(&records, context.now)
            }
        };
        let mut state = self.rollup.state.lock();
        let arrival_offset = state.next_arrival_number();
        let timestamps = batch.timestamps.clone();
        state.merge_batch(batch, context.now, context.workers)?;
        if let (Some(retention), Some(changes)) = (&mut self.retention, changes) {
            let timestamps = Column::new(&timestamps).as_integers().iter();
            let times: Vec<_> = timestamps.map(|&time| RecordTime::at(time)).collect();
            retention.close_records_before(state.get_min_retained_time());
            retention.apply_changes(changes, arrival_offset, &times, &mut *state, context)?;
            if has_readers {
                retention.refresh_groups(ReadScope::ALL, &mut *state, context.workers)?;
            }
        }
        if has_readers {
            state.flush_buffers(context.workers)?;
        }
        Ok(())
    }

    fn stream_results(
        &mut self,
        _: &[&RollupBatch],
        view: ResultView<'_>,
        release: Release,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        let rollup = &*self.rollup;
        let mut state = rollup.state.lock();
        let mut deletion_candidates = None;
        if let Some(retention) = &mut self.retention {
            if let ResultView::Query(query) = view
                && query.lists_records
            {
                return retention.list_records(&release.cell, query, workers);
            }
            deletion_candidates =
                retention.prepare_results(view, &release, &mut *state, workers)?;
        }
        state.flush_buffers(workers)?;
        let changed_since = state.row_count_at_release();
        let mut levels = 0..rollup.granularities.len();
        let mut bucket_starts = ALL_TIME;
        match view {
            ResultView::Release if release.key_filter.is_none() => state.mark_released(),
            ResultView::Query(state_query) => {
                levels = rollup.select_levels(state_query)?;
                bucket_starts = rollup.select_bucket_starts(state_query)?;
            }
            ResultView::Release | ResultView::AllGroups => {}
        }
        let prefixes = rollup.query.find_key_prefixes(view, &release);
        let pages =
            release.filter_pages(state.read_levels(levels, bucket_starts, prefixes.as_ref()));
        let query = rollup.query.clone();
        let stream = stream_results(query, view, changed_since, release.clone(), pages);
        let candidates = deletion_candidates.map(|keys| state.list_buckets(&keys));
        Ok(append_deletions(stream, candidates, &release))
    }

    fn may_omit_groups(&self) -> bool {
        self.rollup.query.selection.may_omit_groups()
    }

    fn attach_storage(&mut self, storage: StateStorage) {
        if let Some(retention) = &mut self.retention {
            retention.attach_storage(storage.clone());
        }
        // A join reads for each record, which is fast only from one table in memory.
        if !self.has_readers() {
            self.rollup.state.lock().attach_storage(&storage);
        }
    }

    fn attach_bucket_store(&mut self, store: Arc<dyn BucketStore>) {
        self.rollup.state.lock().attach_bucket_store(store);
    }

    fn has_readers(&self) -> bool {
        self.rollup.has_join.load(Relaxed)
    }

    fn reset(&mut self) {
        self.rollup.state.lock().reset_buckets();
        if let Some(retention) = &mut self.retention {
            retention.reset();
        }
    }

    fn key_layout(&self) -> KeyLayout {
        self.rollup.query.key_layout()
    }

    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        if let Some(retention) = &mut self.retention {
            retention.remove_records(filter, workers)?;
        }
        self.rollup
            .state
            .lock()
            .remove_groups(filter.clone(), workers)
    }

    fn erase_key(&mut self, key: &ErasedKey, workers: &Workers) -> Result<EraseOutcome, CellError> {
        let mut state = self.rollup.state.lock();
        let records_outcome = match &mut self.retention {
            Some(retention) => retention.erase_key(key, &mut *state, workers)?,
            None => EraseOutcome::FieldNotInKey,
        };
        let Some(condition) = KeyFilter::for_erased_key(key, &self.rollup.query.key_fields())
        else {
            return Ok(records_outcome);
        };
        Ok(records_outcome.add_removed(state.erase_groups(condition, workers)?))
    }

    fn save_state(&mut self, writer: &mut StateWriter, workers: &Workers) -> Result<(), CellError> {
        let mut state = self.rollup.state.lock();
        if let Some(retention) = &mut self.retention {
            // Users read the bucket tables directly, so a checkpoint counts as a read.
            retention.refresh_groups(ReadScope::ALL, &mut *state, workers)?;
            retention.save_state(&mut *state, writer, workers)?;
        }
        state.save_state(writer, workers)
    }

    fn restore_state(&mut self, segment: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        match &mut self.retention {
            Some(retention) if Retention::owns_segment(segment) => {
                retention.restore_state(segment, bytes)
            }
            _ => self.rollup.state.lock().restore_state(segment, bytes),
        }
    }

    fn split_state(
        &mut self,
        shard_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        self.rollup.state.lock().split_state(shard_count, workers)
    }

    fn merge_state(&mut self, partial: &[u8], context: &mut Context<'_>) -> Result<(), CellError> {
        self.rollup
            .state
            .lock()
            .merge_state(partial, context.workers)
    }
}
