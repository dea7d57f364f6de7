//! The parallel part of retention: classifies and encodes the records of a batch.

use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_buffer::BooleanBuffer;
use weir_core::expr::Expr;
use weir_core::{
    BuildContext, CellError, Column, ColumnBuilder, ConfigError, Fields, Output, Records,
    RejectReason, Rejecter, RowErrors, Type, to_row_mask,
};
use weir_state::{KeyBatch, Keys, MergeableColumns};

use super::record_columns::RecordColumns;
use super::row_codec::encode_rows;
use super::source_position::SourcePosition;
use crate::settings::AggregationSettings;

/// The ids of a smaller batch are not sorted by shard in advance.
const MIN_PARTITIONED_ROWS: usize = 1024;

/// The compiled `id`, `delete_when` and `where` of a cell that retains its records.
pub struct RecordEncoder {
    pub(super) input_fields: Fields,
    pub(super) id_columns: Vec<usize>,
    pub(super) id_types: Arc<[Type]>,
    delete_when: Option<Expr>,
    filter: Option<Expr>,
    rejecter: Rejecter,
    /// Whether the cell is in a daemon, and so may receive retried records.
    tracks_source_positions: bool,
}

impl RecordEncoder {
    /// Returns `None` if `settings` has no `id`. Otherwise takes `filter`, the `where` condition,
    /// because a record that fails it still replaces the earlier one.
    pub(crate) fn build(
        settings: &AggregationSettings,
        filter: &mut Option<Expr>,
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        let delete_when = settings.delete_when.as_ref();
        let delete_when = delete_when.map(|sql| context.compile_condition("delete_when", sql));
        if settings.id.is_empty() {
            if delete_when.is_some() {
                let error = ConfigError::new("`delete_when` has no effect without `id`")
                    .with_hint("set `id` to the fields that identify a record");
                context.report_error(&["delete_when"], error);
            }
            return None;
        }
        let id_columns = context.resolve_columns("id", &settings.id)?;
        Some(Self {
            input_fields: context.input.clone(),
            id_types: context.input.types(&id_columns).into(),
            id_columns,
            delete_when,
            filter: filter.take(),
            rejecter: context.create_rejecter(),
            tracks_source_positions: context.is_serving,
        })
    }

    pub(crate) fn input_fields(&self) -> &Fields {
        &self.input_fields
    }

    pub(crate) fn id_fields(&self) -> Fields {
        self.input_fields.project(&self.id_columns)
    }

    /// Divides `records` into *inserts* and *removals*, which match `delete_when` or fail `where`.
    /// Returns the inserts with one more column, and the encoded batch. The removals and the
    /// rejected records are counted in `output`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn encode_batch(
        &self,
        records: Records,
        output: &mut Output,
    ) -> Result<(Records, EncodedBatch), CellError> {
        let row_count = records.row_count;
        let mut errors = RowErrors::default();
        for &column in &self.id_columns {
            errors.push_null_rows(&records.columns[column], RejectReason::Malformed, || {
                format!("the id field `{}` is null", self.input_fields[column].name)
            });
        }
        let mut is_deletion = BooleanBuffer::new_unset(row_count);
        if let Some(condition) = &self.delete_when {
            is_deletion = to_row_mask(&condition.evaluate_records(&records, &mut errors)?);
        }
        let mut is_insert = !&is_deletion;
        if let Some(filter) = &self.filter {
            let passes =
                filter.evaluate(&records.columns, row_count, Some(&is_insert), &mut errors)?;
            is_insert = &is_insert & &to_row_mask(&passes);
        }
        let is_valid = errors.valid_row_mask(row_count);
        self.rejecter.reject_rows(&records, errors, output);
        let removal_positions: Vec<u32> = (&is_valid & &!&is_insert).set_indices_u32().collect();
        let deletion_count = (&is_valid & &is_deletion).count_set_bits();
        output.counts.absorbed += deletion_count as u64;
        output.counts.filtered += (removal_positions.len() - deletion_count) as u64;

        let is_insert = &is_insert & &is_valid;
        let id_columns = records.project_columns(&self.id_columns);
        let mut source_positions = Vec::new();
        if self.tracks_source_positions {
            source_positions = SourcePosition::list_positions(&records);
        }
        let is_marker = |row| !is_insert.value(row);
        let is_retry = records.origin.partition.is_retry();
        let batch = EncodedBatch {
            ids: Keys::encode(&self.id_types, &id_columns, row_count),
            records: encode_rows(&records.columns, row_count, &source_positions, is_marker),
            source_positions,
            retried_records: is_retry.then(|| records.clone()),
            position_column: records.columns.len(),
            removal_positions,
            next_removal: 0,
        };
        let mut columns = records.columns.clone();
        let positions = (0..row_count as i64).collect();
        columns.push(ColumnBuilder::from_ints(Type::Int, positions));
        Ok((records.with_columns(columns).filter(&is_insert)?, batch))
    }
}

/// The ids and rows of one input batch. The cell may still reject some of its inserts.
pub struct EncodedBatch {
    ids: Keys,
    records: RecordColumns,
    /// One position for each row. It is empty outside a daemon.
    source_positions: Vec<SourcePosition>,
    /// The input batch, if it is part of a retry.
    retried_records: Option<Records>,
    /// The column that has the position of each insert in this batch.
    position_column: usize,
    /// In ascending order. Those before `next_removal` have been taken.
    removal_positions: Vec<u32>,
    next_removal: usize,
}

/// Inserts and removals in their order of arrival.
pub struct Changes {
    pub(super) ids: KeyBatch,
    /// The record or the deletion marker for each of `ids`.
    pub(super) records: RecordColumns,
    /// The index in `records` of each of `inserts`.
    pub(super) insert_rows: Vec<u32>,
    pub(super) inserts: Records,
    pub(super) tracked: Option<TrackedChanges>,
}

/// The changes whose source positions a daemon needs: all of a retry, and otherwise the removals.
pub(super) struct TrackedChanges {
    /// The ascending indexes in [`Changes::records`]. The other fields have one entry for each.
    pub rows: Vec<u32>,
    pub ids: Keys,
    pub source_positions: Vec<SourcePosition>,
    /// Present in a retry.
    pub retried_records: Option<RetriedRecords>,
}

/// Some records of a retried batch.
pub(super) struct RetriedRecords {
    pub batch: Records,
    pub rows: UInt32Array,
}

impl EncodedBatch {
    /// The size of the batch, in bytes.
    pub fn memory_size(&self) -> usize {
        self.ids.memory_size() + self.records.memory_size()
    }

    /// Returns `inserts`, the next accepted records of the batch, with the removals before them.
    pub fn take_changes(&mut self, inserts: Records) -> Changes {
        self.take_rows(inserts, false)
    }

    /// Returns `inserts`, the last accepted records of the batch, with all remaining removals.
    pub fn into_changes(mut self, inserts: Records) -> Changes {
        self.take_rows(inserts, true)
    }

    /// `positions` has the row in this batch of each change.
    fn select_tracked_changes(&self, positions: &[u32]) -> Option<TrackedChanges> {
        if self.source_positions.is_empty() {
            return None;
        }
        let is_tracked = |&(_, position): &(u32, u32)| {
            self.retried_records.is_some() || self.records.is_deleted(position)
        };
        let changes = (0..).zip(positions.iter().copied());
        let (rows, positions): (Vec<u32>, Vec<u32>) = changes.filter(is_tracked).unzip();
        let get_source_position = |&position: &u32| self.source_positions[position as usize];
        Some(TrackedChanges {
            rows,
            ids: self.ids.take(&positions),
            source_positions: positions.iter().map(get_source_position).collect(),
            retried_records: self.retried_records.clone().map(|batch| RetriedRecords {
                batch,
                rows: positions.into(),
            }),
        })
    }

    fn take_rows(&mut self, inserts: Records, is_last: bool) -> Changes {
        let removals = &self.removal_positions[self.next_removal..];
        let mut removals = removals.iter().copied().peekable();
        let mut positions = Vec::with_capacity(inserts.row_count + removals.len());
        let mut insert_rows = Vec::with_capacity(inserts.row_count);
        for &position in Column::new(&inserts.columns[self.position_column]).as_integers() {
            while let Some(removal) = removals.next_if(|&removal| i64::from(removal) < position) {
                positions.push(removal);
            }
            insert_rows.push(positions.len() as u32);
            positions.push(position as u32);
        }
        if is_last {
            positions.extend(removals);
        }
        self.next_removal += positions.len() - insert_rows.len();
        let tracked = self.select_tracked_changes(&positions);

        let (ids, records) = if positions.len() == self.records.len() {
            let no_ids = self.ids.take(&[]);
            let ids = std::mem::replace(&mut self.ids, no_ids);
            (ids, std::mem::take(&mut self.records))
        } else {
            (self.ids.take(&positions), self.records.take(&positions))
        };
        let mut ids = KeyBatch::new(ids);
        if positions.len() >= MIN_PARTITIONED_ROWS {
            ids.partition();
        }
        Changes {
            ids,
            records,
            insert_rows,
            inserts,
            tracked,
        }
    }
}

impl Changes {
    /// The size of the changes, in bytes.
    pub fn memory_size(&self) -> usize {
        self.ids.memory_size() + self.records.memory_size() + self.inserts.memory_size()
    }
}
