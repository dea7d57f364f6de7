//! The parallel stage of a window. It pre-aggregates or partitions each batch optimistically: the
//! cell uses the result only if no record of the batch is rejected or is a late update.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use arrow_array::{ArrayRef, Decimal128Array};
use weir_aggregate::{EncodedBatch, Query};
use weir_core::{CellError, Column, Output, Port, Prepared, Records, RowErrors, Stage, Workers};
use weir_state::{KeyOrder, KeyedRows, PartitionedRows};

use super::key_prefix::KeyPrefix;
use super::sessions::SESSION_KEY_ORDER;
use crate::buckets::{GroupBatch, ShardedBuckets};
use crate::event_time::{TimestampAssigner, to_timestamp_column};

/// The number of batches that skip pre-aggregation after one whose row count it did not reduce enough.
const PREAGGREGATION_BACKOFF_BATCHES: usize = 15;

/// All rows of a batch, in the form that is fastest to accumulate.
pub enum PreparedRows {
    /// Aggregated by pane and key.
    Aggregated(GroupBatch),
    /// Sorted by shard.
    Partitioned(PartitionedRows),
}

/// Records with their timestamps and keys, ready to be accumulated.
pub struct WindowBatch {
    pub records: Records,
    timestamps: ArrayRef,
    /// For windows of a fixed size, each key starts with a [`KeyPrefix`].
    pub keyed_rows: KeyedRows,
    pub prepared: Option<PreparedRows>,
}

impl WindowBatch {
    pub fn timestamps(&self) -> &[i64] {
        Column::new(&self.timestamps).as_integers()
    }

    /// Accumulates `rows` into `buckets`. `arrival_offset` rows arrived before the batch.
    pub fn accumulate_rows(
        &mut self,
        rows: Range<usize>,
        buckets: &mut ShardedBuckets,
        arrival_offset: u64,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let is_whole_batch = rows.len() == self.records.row_count;
        let partitioned = match self.prepared.take().filter(|_| is_whole_batch) {
            Some(PreparedRows::Aggregated(groups)) => {
                return buckets.merge_groups(groups, arrival_offset, workers);
            }
            Some(PreparedRows::Partitioned(partitioned)) => Some(partitioned),
            None => None,
        };
        buckets.accumulate_rows(&self.keyed_rows, rows, partitioned, arrival_offset, workers)
    }
}

/// The records that passed the stage.
pub enum StagedRecords {
    Timestamped(Box<WindowBatch>),
    /// The records of an arrival-time window. Only the cell knows their arrival time.
    WithoutTimestamps(Records),
}

/// What the stage passes to the cell.
pub struct StagedBatch {
    pub records: StagedRecords,
    /// The stage's counts and rejections. The cell merges them with its own, in input order.
    pub stage_output: Output,
    /// Present if the window has an `id`.
    pub encoded: Option<EncodedBatch>,
}

pub struct WindowStage {
    query: Arc<Query>,
    timestamp_assigner: TimestampAssigner,
    /// `None` for session windows.
    key_prefix: Option<KeyPrefix>,
    /// The number of further batches that skip pre-aggregation.
    remaining_backoff: AtomicUsize,
    /// Whether the panes or sessions are split into shards. It affects only the speed.
    is_sharded: AtomicBool,
}

impl WindowStage {
    pub fn new(
        query: Arc<Query>,
        timestamp_assigner: TimestampAssigner,
        key_prefix: Option<KeyPrefix>,
    ) -> Self {
        Self {
            query,
            timestamp_assigner,
            key_prefix,
            remaining_backoff: AtomicUsize::new(0),
            is_sharded: AtomicBool::new(false),
        }
    }

    pub fn query(&self) -> &Arc<Query> {
        &self.query
    }

    pub fn set_sharded(&self, is_sharded: bool) {
        self.is_sharded.store(is_sharded, Relaxed);
    }

    /// Assigns timestamps and keys to `records`, which must have passed [`Stage::prepare`]. Event
    /// time ignores `arrival_time`. A record that has no window is rejected to `output`.
    pub fn create_batch(
        &self,
        records: Records,
        arrival_time: i64,
        output: &mut Output,
    ) -> Result<WindowBatch, CellError> {
        let timestamps = self
            .timestamp_assigner
            .assign_timestamps(&records, arrival_time);
        let instants = Column::new(&timestamps).as_integers();
        let mut errors = RowErrors::default();
        let prefixes = self.key_prefix.as_ref().map(|prefix| match prefix {
            KeyPrefix::PaneStart(grid) => to_timestamp_column(grid.bucket_starts(instants)),
            KeyPrefix::Window(assigner) => {
                let windows = assigner.assign_windows(&records, instants, &mut errors);
                Arc::new(Decimal128Array::from(windows))
            }
        });
        if !errors.is_empty() {
            let rejecter = &self.query.rejecter;
            let valid = rejecter.remove_failed_rows(&records, records.clone(), errors, output)?;
            return self.create_batch(valid, arrival_time, output);
        }
        Ok(WindowBatch {
            keyed_rows: self.query.to_keyed_rows(&records, prefixes),
            records,
            timestamps,
            prepared: None,
        })
    }

    /// Aggregates `rows` by pane and key, unless that has recently failed to reduce a batch. Otherwise
    /// partitions them if the panes are sharded.
    fn prepare_rows(&self, rows: &KeyedRows) -> Result<Option<PreparedRows>, CellError> {
        let is_sharded = self.is_sharded.load(Relaxed);
        if is_sharded && self.key_prefix.is_none() {
            let partitioned = PartitionedRows::new(rows, SESSION_KEY_ORDER)?;
            return Ok(Some(PreparedRows::Partitioned(partitioned)));
        }
        let is_backing_off = self
            .remaining_backoff
            .fetch_update(Relaxed, Relaxed, |remaining| remaining.checked_sub(1))
            .is_ok();
        if is_backing_off && is_sharded {
            let partitioned = PartitionedRows::new(rows, KeyOrder::ByTime)?;
            return Ok(Some(PreparedRows::Partitioned(partitioned)));
        }
        if is_backing_off || self.key_prefix.is_none() {
            return Ok(None);
        }
        let groups = self.query.aggregate_batch(rows);
        // States that grow with their rows are expensive to create and to merge.
        let min_reduction = if groups.states.grows_with_rows() {
            64
        } else {
            2
        };
        if groups.len() * min_reduction > rows.keys.row_count() {
            self.remaining_backoff
                .store(PREAGGREGATION_BACKOFF_BATCHES, Relaxed);
        }
        let groups = GroupBatch::new(groups, is_sharded);
        Ok(Some(PreparedRows::Aggregated(groups)))
    }
}

impl Stage for WindowStage {
    type Output = StagedBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        _: &mut Output,
    ) -> Result<Option<Prepared<StagedBatch>>, CellError> {
        let mut stage_output = Output::default();
        let (records, encoded) = self
            .query
            .encode_retained_records(records, &mut stage_output)?;
        let records =
            self.timestamp_assigner
                .prepare_records(&self.query, records, &mut stage_output)?;
        let mut byte_count =
            records.memory_size() + encoded.as_ref().map_or(0, EncodedBatch::memory_size);
        let records = match self.timestamp_assigner {
            TimestampAssigner::EventTime { .. } => {
                let mut batch = self.create_batch(records, 0, &mut stage_output)?;
                batch.prepared = self.prepare_rows(&batch.keyed_rows)?;
                if let Some(PreparedRows::Partitioned(partitioned)) = &batch.prepared {
                    byte_count += batch.keyed_rows.memory_size() + partitioned.rows().memory_size();
                }
                StagedRecords::Timestamped(Box::new(batch))
            }
            TimestampAssigner::ArrivalTime => StagedRecords::WithoutTimestamps(records),
        };
        let batch = StagedBatch {
            records,
            stage_output,
            encoded,
        };
        Ok(Some(Prepared::new(batch, byte_count)))
    }
}
