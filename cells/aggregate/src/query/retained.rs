//! The parts of a query that only a cell with `id` uses.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, Decimal128Array, Int64Array};
use arrow_buffer::NullBuffer;
use weir_core::state::StateLayout;
use weir_core::{
    CellError, CellProperties, ColumnBuilder, Field, Fields, MergeSupport, Output, Records,
    RowErrors, Type, to_row_mask,
};
use weir_state::{Arguments, KeyedRows, Keys};

use super::Query;
use super::internal_calls::evaluate_integers;
use crate::accumulators::{Accumulators, Groups};
use crate::retention::{EncodedBatch, RecordEncoder, RecordTime};
use crate::state_tag::{StateTag, hash_identity};

impl Query {
    /// Returns the encoder of retained records, if the cell has an `id`.
    pub fn record_encoder(&self) -> Option<&Arc<RecordEncoder>> {
        self.record_encoder.as_ref()
    }

    /// With an `id`, calls [`RecordEncoder::encode_batch`]. Otherwise returns `records` unchanged.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn encode_retained_records(
        &self,
        records: Records,
        output: &mut Output,
    ) -> Result<(Records, Option<EncodedBatch>), CellError> {
        let Some(encoder) = self.record_encoder() else {
            return Ok((records, None));
        };
        let (inserts, encoded) = encoder.encode_batch(records, output)?;
        Ok((inserts, Some(encoded)))
    }

    /// Returns the fields with which retained records are listed: the `group_by` fields, the other
    /// input fields, and any [`QueryShape::listed_time_field`](super::QueryShape).
    pub fn list_retained_fields(&self) -> Option<Fields> {
        let input_fields = self.record_encoder()?.input_fields();
        let mut columns = self.key_columns.clone();
        columns.extend((0..input_fields.len()).filter(|column| !self.key_columns.contains(column)));
        let mut fields = input_fields.project(&columns).to_vec();
        let time_field = self
            .listed_time_field
            .filter(|name| input_fields.index_of(name).is_none());
        fields.extend(time_field.map(|name| Field::new(name, Type::Timestamp)));
        Some(fields.into_iter().collect())
    }

    /// Returns `properties` with the changes that an `id` makes, if the cell has one.
    pub fn add_retention_properties(&self, properties: CellProperties) -> CellProperties {
        let Some(encoder) = self.record_encoder() else {
            return properties;
        };
        let to_stored_field = |field: &Field| Field::new(&field.name, field.ty.storage_type());
        let id_fields: Fields = encoder.id_fields().iter().map(to_stored_field).collect();
        // Each call is computed from all retained records, so a reload may add or remove any.
        // The exception is a carried reading, whose record is no longer retained.
        let list_readings =
            |calls: &Vec<String>| self.time_weighted_calls.list_reading_identities(calls);
        let mut layout = StateLayout {
            calls: list_readings(&properties.layout.calls),
            together: properties
                .layout
                .together
                .iter()
                .map(list_readings)
                .collect(),
            shape: properties.layout.shape.clone(),
            results: properties.layout.results.clone(),
            ..StateLayout::default()
        };
        for field in encoder.input_fields().iter() {
            layout = layout.with_field_type(&field.name, field.ty.storage_type());
        }
        CellProperties {
            retained_fields: self.list_retained_fields(),
            accepts_cumulative: false,
            merge_support: MergeSupport::Unsupported(
                "with `id`, a record may replace one that another process has read",
            ),
            layout: layout.with_setting("id", id_fields),
            ..properties
        }
    }

    pub(crate) fn has_timestamp_key(&self) -> bool {
        self.key_types.len() > self.key_columns.len()
    }

    /// Whether the query has a `ttl`.
    pub(crate) fn tracks_arrival_times(&self) -> bool {
        self.last_arrival_call.is_some()
    }

    pub(crate) fn group_by_types(&self) -> Arc<[Type]> {
        self.key_types[self.key_types.len() - self.key_columns.len()..].into()
    }

    /// Whether a key or an argument reads the input `column`.
    pub(crate) fn reads_column(&self, column: usize) -> bool {
        let mut arguments = self.argument_columns.iter();
        self.key_columns.contains(&column)
            || arguments.any(|argument| argument.expr.reads_column(&|input| input == column))
    }

    /// Returns the `group_by` columns among the input `columns`.
    pub(crate) fn project_group_by(&self, columns: &[ArrayRef]) -> Vec<ArrayRef> {
        let get_column = |&column: &usize| columns[column].clone();
        self.key_columns.iter().map(get_column).collect()
    }

    /// Encodes the `group_by` values of the input `columns`.
    pub(crate) fn encode_group_by(&self, columns: &[ArrayRef], row_count: usize) -> Keys {
        let key_columns = self.project_group_by(columns);
        Keys::encode(&self.group_by_types(), &key_columns, row_count)
    }

    /// Returns the `group_by` values of the whole `keys` at `rows`.
    pub(crate) fn strip_timestamps(&self, keys: &Keys, rows: &[u32]) -> Keys {
        let first_column = self.key_types.len() - self.key_columns.len();
        let columns = keys.decode_columns(first_column.., rows);
        Keys::encode(&self.group_by_types(), &columns, rows.len())
    }

    /// Computes the keys and arguments of retained records from their input `columns`. If the keys
    /// start with a timestamp, `list_times` returns it.
    ///
    /// The records have been accepted, so only an argument that a reload has added can fail. It is
    /// then null, and sets its failure flag, so that the result of the group fails.
    pub(crate) fn evaluate_retained_rows(
        &self,
        columns: &[ArrayRef],
        row_count: usize,
        list_times: impl FnOnce() -> Vec<RecordTime>,
    ) -> Result<KeyedRows, CellError> {
        let mut arguments: Vec<ArrayRef> = Vec::with_capacity(self.argument_columns.len());
        let mut failed_rows = Vec::new();
        for argument in &self.argument_columns {
            let filter_column = argument.filter_column;
            let mask = filter_column.map(|column| to_row_mask(&arguments[column]));
            let mut errors = RowErrors::default();
            let mut values =
                argument
                    .expr
                    .evaluate(columns, row_count, mask.as_ref(), &mut errors)?;
            if !errors.is_empty() {
                let has_failed = BooleanArray::new(!&errors.valid_row_mask(row_count), None);
                values = arrow_select::nullif::nullif(&values, &has_failed)?;
                failed_rows.push((arguments.len(), has_failed));
            }
            arguments.push(values);
        }
        for (column, has_failed) in failed_rows {
            let mut flags = self.failure_flags.iter();
            if let Some(flag) = flags.find(|flag| flag.argument_column == column) {
                let nulls = NullBuffer::new(has_failed.values().clone());
                let flags = Int64Array::new(vec![1; row_count].into(), Some(nulls));
                arguments[flag.flag_column] = Arc::new(flags);
            }
        }
        let mut key_columns = self.project_group_by(columns);
        if self.has_timestamp_key() {
            key_columns.insert(0, self.encode_key_prefixes(&list_times()));
        }
        Ok(KeyedRows {
            keys: Keys::encode(&self.key_types, &key_columns, row_count),
            arguments: Arguments {
                columns: arguments,
                positions: None,
            },
        })
    }

    fn encode_key_prefixes(&self, times: &[RecordTime]) -> ArrayRef {
        if self.key_types[0] == Type::Wide {
            let encode =
                |time: &RecordTime| Keys::encode_interval(time.window_start..time.timestamp);
            return Arc::new(Decimal128Array::from_iter_values(times.iter().map(encode)));
        }
        let timestamps = times.iter().map(|time| time.timestamp).collect();
        ColumnBuilder::from_ints(Type::Timestamp, timestamps)
    }

    /// With a `ttl`, sets the arrival time of each row of `arguments` to that in `list_times`.
    pub(crate) fn set_row_arrival_times(
        &self,
        arguments: &mut Arguments,
        list_times: impl FnOnce() -> Vec<i64>,
    ) {
        if let Some(column) = self.find_arrival_time_column() {
            arguments.columns[column] = ColumnBuilder::from_ints(Type::Int, list_times());
        }
    }

    /// Whether a record can be taken out of its groups without reading their other records.
    pub(crate) fn can_subtract(&self) -> bool {
        let is_internal = |index| {
            self.last_arrival_call == Some(index) || self.selection.is_last_update_call(index)
        };
        let accumulators = &self.empty_accumulators;
        // A rebuild marks all groups of a key as changed. If only an empty group caused one, the
        // changed groups would depend on the queries.
        let is_rebuild_visible = self.has_timestamp_key() && self.tracks_last_updates();
        !is_rebuild_visible
            && (0..accumulators.calls().len())
                .all(|index| is_internal(index) || accumulators.can_subtract(index))
    }

    /// Returns the state that takes `rows` out of the groups into which it is merged.
    pub(crate) fn subtract_rows(&self, rows: &KeyedRows) -> Groups {
        let mut groups = self.create_groups();
        let ids = groups.intern(&rows.keys, 0..rows.row_count());
        groups.states.subtract(&ids, &rows.arguments);
        groups
    }

    /// With `emit = "changes"`, sets the last update of all groups of `states` to `arrival_number`.
    pub(crate) fn mark_changed(&self, states: &mut Accumulators, arrival_number: u64) {
        if let Some(call_index) = self.find_last_update_call() {
            states.set_arrival_number(call_index, arrival_number);
        }
    }

    /// Returns those of the groups `ids` that have no record left.
    pub(crate) fn find_empty_groups(&self, states: &Accumulators, ids: &[u32]) -> Vec<u32> {
        let record_counts = evaluate_integers(states, self.record_count_call, ids);
        let groups = ids.iter().zip(record_counts);
        let empty_groups = groups.filter(|&(_, record_count)| record_count <= 0);
        empty_groups.map(|(&id, _)| id).collect()
    }

    /// Returns the tag of each call that must have counted all retained records.
    pub(crate) fn list_call_tags(&self) -> Vec<StateTag> {
        let calls = self.empty_accumulators.calls().iter().enumerate();
        calls
            .filter(|&(index, _)| self.last_arrival_call != Some(index))
            .map(|(_, call)| hash_identity(&call.identity))
            .collect()
    }
}
