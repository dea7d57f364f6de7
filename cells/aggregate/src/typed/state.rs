//! The state of a typed aggregate.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::marker::PhantomData;

use arrow_buffer::BooleanBuffer;
use weir_core::state::{self, Changelog, SegmentId, StateLayout, StateWriter};
use weir_core::{
    CellError, CellProperties, Context, CumulativeRelease, EraseOutcome, ErasedKey, Fields,
    Message, NativeBatch, ResultStream, Workers, stream_messages,
};

use super::insertion_order::InsertionOrder;
use super::key_encoder::match_keys;
use super::table::{ResultTable, TypedBatch};
use super::{Aggregate, AggregateConfig};
use crate::aggregate_state::AggregateState;
use crate::key_filter::{KeyFilter, KeyLayout};
use crate::release::{Release, ResultView};

const RESULTS_SEGMENT: SegmentId = 1;

/// Converts the results to the messages of a release.
pub(super) type ResultEncoder<C> =
    Box<dyn Fn(&ResultTable<C>, &Release) -> Result<Vec<Message>, CellError> + Send>;

/// The input of a typed aggregate: Rust values in a topology, or its stage's output in a spec.
pub(super) trait TypedInput<C: AggregateConfig>: Send + 'static {
    /// Returns the batch, and the cumulative release that it belongs to, if any.
    fn into_batch(
        self,
        context: &mut Context<'_>,
    ) -> Result<(TypedBatch<C>, Option<CumulativeRelease>), CellError>;
}

impl<C: AggregateConfig> TypedInput<C> for NativeBatch {
    fn into_batch(
        self,
        context: &mut Context<'_>,
    ) -> Result<(TypedBatch<C>, Option<CumulativeRelease>), CellError> {
        context.output.counts.absorbed += self.row_count as u64;
        match self.payload.downcast() {
            Ok(records) => Ok((TypedBatch::Records(records), None)),
            Err(_) => Err(CellError::Internal(
                "the cell received values of another type".into(),
            )),
        }
    }
}

impl<C: AggregateConfig> Aggregate<C> {
    pub(super) fn create_properties(&self, output_fields: &Fields) -> CellProperties {
        CellProperties {
            needs_release: !self.config.release_on_end_data(),
            is_releasable: true,
            accepts_cumulative: true,
            layout: StateLayout::default().with_setting("fields", output_fields),
            ..CellProperties::default()
        }
    }
}

pub(super) struct TypedState<C: AggregateConfig, I> {
    aggregate: Aggregate<C>,
    table: ResultTable<C>,
    insertion_order: InsertionOrder,
    changelog: Changelog,
    /// Empty unless the aggregate has `with_group_by`.
    key_fields: Fields,
    encode_results: ResultEncoder<C>,
    input_type: PhantomData<I>,
}

impl<C: AggregateConfig, I> TypedState<C, I> {
    pub fn new(
        aggregate: Aggregate<C>,
        key_fields: Fields,
        encode_results: ResultEncoder<C>,
    ) -> Self {
        Self {
            aggregate,
            table: ResultTable::<C>::default(),
            insertion_order: InsertionOrder::default(),
            changelog: Changelog::default(),
            key_fields,
            encode_results,
            input_type: PhantomData,
        }
    }

    /// Returns the ascending indexes in the table of the groups that `filter` selects.
    fn find_indexes(&self, filter: &KeyFilter) -> Result<Vec<usize>, CellError> {
        if let Some(keys) = filter.as_native_keys::<C::Key>() {
            let indexes = keys.iter().filter_map(|key| self.table.get_index_of(key));
            return Ok(BTreeSet::from_iter(indexes).into_iter().collect());
        }
        let keys: Vec<_> = self.table.keys().collect();
        let mask = match_keys(&keys, &self.key_fields, filter)?;
        Ok(mask.set_indices().collect())
    }

    /// Returns a copy of the groups that `filter` selects, in insertion order.
    fn copy_groups(&self, filter: &KeyFilter) -> Result<ResultTable<C>, CellError> {
        let mut indexes = self.find_indexes(filter)?;
        self.insertion_order.sort_indexes(&mut indexes);
        let groups = indexes
            .iter()
            .filter_map(|&index| self.table.get_index(index));
        Ok(groups
            .map(|(key, result)| (key.clone(), result.clone()))
            .collect())
    }

    /// Deletes the groups that `filter` selects, and returns their number.
    fn delete_groups(&mut self, filter: &KeyFilter) -> Result<usize, CellError> {
        let indexes = self.find_indexes(filter)?;
        if !indexes.is_empty() {
            self.insertion_order
                .remove_entries(&mut self.table, &indexes);
            self.changelog.invalidate_ids();
        }
        Ok(indexes.len())
    }
}

impl<C: AggregateConfig, I: TypedInput<C>> AggregateState for TypedState<C, I> {
    type Input = I;
    type Batch = TypedBatch<C>;

    fn unpack_input(
        &self,
        input: I,
        context: &mut Context<'_>,
    ) -> Result<(TypedBatch<C>, Option<CumulativeRelease>), CellError> {
        input.into_batch(context)
    }

    fn accumulate_batch(
        &mut self,
        batch: TypedBatch<C>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.aggregate.accumulate_batch(
            &mut self.table,
            batch,
            &mut self.changelog,
            context.workers,
        )
    }

    fn stream_results(
        &mut self,
        provisional: &[&TypedBatch<C>],
        _: ResultView<'_>,
        release: Release,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        let mut table = match &release.key_filter {
            Some(filter) => Cow::Owned(self.copy_groups(filter)?),
            None => {
                self.insertion_order.sort_table(&mut self.table);
                Cow::Borrowed(&self.table)
            }
        };
        for &batch in provisional {
            let batch = match &release.key_filter {
                Some(filter) => batch.filter(&self.match_batch(batch, filter)?),
                None => batch.clone(),
            };
            let changelog = &mut Changelog::default();
            self.aggregate
                .accumulate_batch(table.to_mut(), batch, changelog, workers)?;
        }
        Ok(stream_messages((self.encode_results)(&table, &release)?))
    }

    fn reset(&mut self) {
        self.table = ResultTable::<C>::default();
        self.insertion_order = InsertionOrder::default();
        self.changelog.invalidate_ids();
    }

    fn key_layout(&self) -> KeyLayout {
        KeyLayout {
            fields: self.key_fields.clone(),
            first_column: 0,
        }
    }

    fn remove_groups(&mut self, filter: &KeyFilter, _: &Workers) -> Result<(), CellError> {
        self.delete_groups(filter).map(drop)
    }

    fn match_batch(
        &self,
        batch: &TypedBatch<C>,
        filter: &KeyFilter,
    ) -> Result<BooleanBuffer, CellError> {
        let config = &self.aggregate.config;
        let keys: Vec<_> = match batch {
            TypedBatch::Records(records) => {
                records.iter().map(|data| config.group_by(data)).collect()
            }
            TypedBatch::Aggregated(results) => results.iter().map(|(key, _)| key.clone()).collect(),
        };
        match_keys(&keys, &self.key_fields, filter)
    }

    fn filter_batch(
        &self,
        batch: &TypedBatch<C>,
        mask: &BooleanBuffer,
    ) -> Result<TypedBatch<C>, CellError> {
        Ok(batch.filter(mask))
    }

    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        if self.key_fields.is_empty() {
            return Ok(EraseOutcome::Unsearchable);
        }
        Ok(match KeyFilter::for_erased_key(key, &self.key_fields) {
            Some(filter) => EraseOutcome::Removed(self.delete_groups(&filter)? as u64),
            None => EraseOutcome::FieldNotInKey,
        })
    }

    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        // A deletion has invalidated the changelog's ids, so they may change again.
        self.insertion_order.sort_table(&mut self.table);
        let table = &self.table;
        writer.key_count = Some(table.len() as u64);
        self.changelog
            .save(RESULTS_SEGMENT, table.len(), writer, |ids, _| {
                let rows: Vec<_> = ids
                    .iter()
                    .filter_map(|&id| table.get_index(id as usize))
                    .collect();
                // Serde's `untagged`, `flatten` and `skip` write bytes that bincode cannot read.
                // The round trip reports that at the checkpoint, and not after a restart.
                if let Some(row) = rows.first() {
                    state::decode::<(C::Key, C::Result)>(&state::encode(row)?)?;
                }
                Ok(rows)
            })
    }

    fn restore_state(&mut self, _: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        let rows: Vec<(C::Key, C::Result)> = state::decode(entry)?;
        self.table.extend(rows);
        self.changelog.mark_restored(entry);
        Ok(())
    }

    fn save_batch(&self, batch: &TypedBatch<C>) -> Result<Vec<u8>, CellError> {
        state::encode(batch)
    }

    fn load_batch(&self, bytes: &[u8]) -> Result<TypedBatch<C>, CellError> {
        state::decode(bytes)
    }
}
