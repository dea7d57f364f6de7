//! Accumulates Rust values into a table of results.
//!
//! The keys are arbitrary `Hash` types, so the table is an `IndexMap` and not a `KeyedState`.

use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use weir_core::state::Changelog;
use weir_core::{CellError, Workers};

use super::{Aggregate, AggregateConfig};

/// A smaller batch is accumulated faster than it is distributed to other threads.
const MIN_PARALLEL_RECORDS: usize = 4096;
/// With fewer records per key, merging the partial results costs as much as accumulating.
const MIN_PARALLEL_RECORDS_PER_KEY: usize = 16;

/// The result of each key, in insertion order.
pub(super) type ResultTable<C> = IndexMap<
    <C as AggregateConfig>::Key,
    <C as AggregateConfig>::Result,
    foldhash::fast::RandomState,
>;

/// An input batch. The order of the variants is part of the store format.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) enum TypedBatch<C: AggregateConfig> {
    Records(Arc<Vec<C::Data>>),
    /// The results of the batch alone, for an aggregate that can merge.
    Aggregated(Vec<(C::Key, C::Result)>),
}

impl<C: AggregateConfig> Clone for TypedBatch<C> {
    fn clone(&self) -> Self {
        match self {
            Self::Records(records) => Self::Records(records.clone()),
            Self::Aggregated(results) => Self::Aggregated(results.clone()),
        }
    }
}

impl<C: AggregateConfig> TypedBatch<C> {
    /// Returns the records or results whose bit is set in `mask`.
    pub fn filter(&self, mask: &BooleanBuffer) -> Self {
        let rows = mask.set_indices();
        match self {
            Self::Records(records) => {
                Self::Records(Arc::new(rows.map(|row| records[row].clone()).collect()))
            }
            Self::Aggregated(results) => {
                Self::Aggregated(rows.map(|row| results[row].clone()).collect())
            }
        }
    }
}

impl<C: AggregateConfig> Aggregate<C> {
    /// Converts `records` to a batch, which is pre-aggregated if the aggregate can merge.
    pub(super) fn prepare_batch(&self, records: Vec<C::Data>) -> TypedBatch<C> {
        if self.merge.is_some() {
            self.pre_aggregate(&records)
        } else {
            TypedBatch::Records(Arc::new(records))
        }
    }

    /// Accumulates `batch` into `table`, and marks the modified rows in `changelog`.
    pub(super) fn accumulate_batch(
        &self,
        table: &mut ResultTable<C>,
        batch: TypedBatch<C>,
        changelog: &mut Changelog,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let min_parallel_records =
            MIN_PARALLEL_RECORDS.max(table.len() * MIN_PARALLEL_RECORDS_PER_KEY);
        match (batch, self.merge) {
            (TypedBatch::Records(records), Some(_))
                if records.len() >= min_parallel_records && workers.count() > 1 =>
            {
                let chunk_size = records.len().div_ceil(workers.count());
                let chunks = records.chunks(chunk_size).collect();
                for aggregated in workers.map(chunks, |chunk| self.pre_aggregate(chunk)) {
                    self.accumulate_batch(table, aggregated, changelog, workers)?;
                }
            }
            (TypedBatch::Records(records), _) => {
                self.accumulate_records(table, &records, changelog)
            }
            (TypedBatch::Aggregated(results), Some(merge)) => {
                for (key, later) in results {
                    merge(
                        &self.config,
                        self.get_or_insert_result(table, key, changelog),
                        later,
                    );
                }
            }
            (TypedBatch::Aggregated(_), None) => {
                let message =
                    "a batch was saved by `Aggregate::parallel`, but the cell cannot merge";
                return Err(CellError::State(message.into()));
            }
        }
        Ok(())
    }

    fn pre_aggregate(&self, records: &[C::Data]) -> TypedBatch<C> {
        let mut table = ResultTable::<C>::default();
        self.accumulate_records(&mut table, records, &mut Changelog::default());
        TypedBatch::Aggregated(table.into_iter().collect())
    }

    fn accumulate_records(
        &self,
        table: &mut ResultTable<C>,
        records: &[C::Data],
        changelog: &mut Changelog,
    ) {
        for record in records {
            let result = self.get_or_insert_result(table, self.config.group_by(record), changelog);
            self.config.aggregate_op(result, record);
        }
    }

    #[inline]
    fn get_or_insert_result<'a>(
        &self,
        table: &'a mut ResultTable<C>,
        key: C::Key,
        changelog: &mut Changelog,
    ) -> &'a mut C::Result {
        let entry = table.entry(key);
        changelog.mark_dirty([entry.index() as u32]);
        entry.or_insert_with(|| self.config.initial_value())
    }
}
