//! The parallel stage of the `aggregate` cell.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use weir_core::{CellError, CumulativeRelease, Output, Port, Prepared, Records, Stage};
use weir_state::{KeyOrder, KeyedRows, PartitionedRows, ShardInput};

use super::provisional_batch::ProvisionalBatch;
use crate::accumulators::Accumulators;
use crate::query::Query;
use crate::retention::{Changes, RecordEncoder};

/// The value of `group_count_hint` once the state has been split into shards.
const SHARDED: usize = usize::MAX;

/// Prepares each batch on any worker, in the form that is fastest for the current state size.
pub(super) struct AggregateStage {
    pub query: Arc<Query>,
    /// Published by the state. It affects only the speed, because every [`ShardInput`] is valid.
    group_count_hint: AtomicUsize,
    /// A batch is pre-aggregated if it has more than this many rows per existing group.
    pre_aggregation_threshold: usize,
}

pub(super) enum SqlBatch {
    Final(ShardInput<Accumulators>),
    /// With `id`: the inserts, and all changes to the retained records.
    Retained(ShardInput<Accumulators>, Box<Changes>),
    /// Rows of an upstream aggregate's cumulative release.
    Provisional(ProvisionalBatch),
}

impl SqlBatch {
    pub fn as_provisional(&self) -> Result<&ProvisionalBatch, CellError> {
        match self {
            Self::Provisional(batch) => Ok(batch),
            _ => Err(CellError::Internal("the batch is not provisional".into())),
        }
    }
}

pub(super) struct PreparedBatch {
    pub batch: SqlBatch,
    pub upstream_release: Option<CumulativeRelease>,
}

impl AggregateStage {
    pub fn new(query: Arc<Query>) -> Self {
        // States that grow with their rows are expensive to create and to merge.
        let has_growing_states = query.create_states().grows_with_rows();
        Self {
            query,
            group_count_hint: AtomicUsize::new(0),
            pre_aggregation_threshold: if has_growing_states { 256 } else { 4 },
        }
    }

    /// `group_count` is `None` if the state has been split into shards.
    pub fn set_group_count(&self, group_count: Option<usize>) {
        let hint = group_count.unwrap_or(SHARDED);
        self.group_count_hint.store(hint, Ordering::Relaxed);
    }

    fn create_input(&self, rows: KeyedRows) -> Result<ShardInput<Accumulators>, CellError> {
        let row_count = rows.row_count();
        let group_count = self.group_count_hint.load(Ordering::Relaxed);
        Ok(
            if group_count < row_count / self.pre_aggregation_threshold {
                ShardInput::Aggregated {
                    groups: self.query.aggregate_batch(&rows),
                    row_count,
                }
            } else if group_count == SHARDED {
                ShardInput::Partitioned(PartitionedRows::new(&rows, KeyOrder::ByColumn)?)
            } else {
                ShardInput::Rows(rows)
            },
        )
    }

    fn prepare_retained(
        &self,
        encoder: &RecordEncoder,
        records: Records,
        output: &mut Output,
    ) -> Result<Prepared<PreparedBatch>, CellError> {
        let (inserts, encoded) = encoder.encode_batch(records, output)?;
        let inserts = self.query.prepare_records(inserts, |_, _| {}, output)?;
        output.counts.absorbed += inserts.row_count as u64;
        let input = self.create_input(self.query.to_keyed_rows(&inserts, None))?;
        let changes = encoded.into_changes(inserts);
        let byte_count = input.memory_size() + changes.memory_size();
        let prepared = PreparedBatch {
            batch: SqlBatch::Retained(input, Box::new(changes)),
            upstream_release: None,
        };
        Ok(Prepared::new(prepared, byte_count))
    }
}

impl Stage for AggregateStage {
    type Output = PreparedBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<PreparedBatch>>, CellError> {
        if let Some(encoder) = self.query.record_encoder() {
            return self.prepare_retained(encoder, records, output).map(Some);
        }
        let records = self.query.prepare_records(records, |_, _| {}, output)?;
        let row_count = records.row_count;
        output.counts.absorbed += row_count as u64;
        if row_count == 0 {
            return Ok(None);
        }
        let rows = self.query.to_keyed_rows(&records, None);
        if records.cumulative.is_some() {
            let byte_count = rows.memory_size();
            let prepared = PreparedBatch {
                batch: SqlBatch::Provisional(ProvisionalBatch::new(&self.query, rows)),
                upstream_release: records.cumulative,
            };
            return Ok(Some(Prepared::new(prepared, byte_count)));
        }
        let input = self.create_input(rows)?;
        let byte_count = input.memory_size();
        let prepared = PreparedBatch {
            batch: SqlBatch::Final(input),
            upstream_release: None,
        };
        Ok(Some(Prepared::new(prepared, byte_count)))
    }
}
