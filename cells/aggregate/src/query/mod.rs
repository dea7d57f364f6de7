//! The compiled form of a cell's aggregation settings, and the preparation of its input records.

mod internal_calls;
mod key_selection;
mod layout;
mod retained;
mod time_weighting;

use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_core::expr::Expr;
use weir_core::state::ResultDefinition;
use weir_core::{
    BuildContext, CellError, ConfigError, Field, Fields, Output, Records, Rejecter, RowErrors, Type,
};
use weir_state::{Arguments, KeyedRows, Keys};

use self::time_weighting::TimeWeightedCalls;
use crate::accumulators::{Accumulators, Groups};
use crate::binder::{ArgumentColumn, Binder, FailureFlag, evaluate_arguments};
use crate::functions::{bind_failure_count, bind_last_arrival, bind_record_count};
use crate::retention::RecordEncoder;
use crate::scope::GroupScope;
use crate::selection::Selection;
use crate::settings::AggregationSettings;

/// How the query of a time-based cell differs from that of `aggregate`, which uses the default.
#[derive(Default)]
pub struct QueryShape {
    /// The result columns that precede the keys, such as the start of a window.
    pub leading_fields: Vec<Field>,
    /// Whether each encoded key starts with a timestamp, such as the start of its bucket.
    pub has_timestamp_key: bool,
    /// With `id`: the column in which each listed record has its [`RecordTime::window_start`](crate::RecordTime).
    pub listed_time_field: Option<&'static str>,
    /// The input column that orders `first` and `last`.
    pub event_time_column: Option<usize>,
    /// Whether an input field outside any aggregate call means its latest value.
    pub has_implicit_latest: bool,
    /// If the cell supports `integral` and `time_weighted_avg`: the input columns whose latest
    /// values it needs in order to find a key's later windows.
    pub carried_columns: Option<Vec<usize>>,
}

/// What an aggregating cell computes.
pub struct Query {
    /// Converts groups to result rows.
    pub selection: Selection,
    /// Rejects input records.
    pub rejecter: Rejecter,
    filter: Option<Expr>,
    /// Present if the cell has an `id`. It then applies `where`.
    record_encoder: Option<Arc<RecordEncoder>>,
    /// With an `id`, the index of the call that counts the records of a group.
    record_count_call: Option<usize>,
    /// With an `id`, one for each computed argument.
    failure_flags: Vec<FailureFlag>,
    listed_time_field: Option<&'static str>,
    key_columns: Vec<usize>,
    key_types: Arc<[Type]>,
    argument_columns: Vec<ArgumentColumn>,
    /// The accumulators with no groups, from which every state is copied.
    empty_accumulators: Accumulators,
    /// With a `ttl`, the index of the call that has the arrival time of a group's last record.
    last_arrival_call: Option<usize>,
    time_weighted_calls: TimeWeightedCalls,
    result_definitions: Vec<ResultDefinition>,
}

impl Query {
    /// Compiles `settings`, and reports every error to `context`. Returns `None` if a `group_by`
    /// field does not exist.
    pub fn build(
        settings: &AggregationSettings,
        shape: QueryShape,
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        let mut filter = settings
            .filter
            .as_ref()
            .map(|sql| context.compile_condition("where", sql));
        let record_encoder = RecordEncoder::build(settings, &mut filter, context).map(Arc::new);
        let key_columns = context.resolve_columns("group_by", &settings.group_by);

        let leading_field_count = shape.leading_fields.len();
        let mut group_fields = shape.leading_fields;
        let mut key_types = Vec::new();
        if shape.has_timestamp_key {
            key_types.push(Type::Timestamp);
        }
        for name in &settings.group_by {
            let column = context.input.index_of(name);
            let ty = column.map_or(Type::Null, |column| context.input[column].ty);
            group_fields.push(Field::new(name, ty));
            key_types.push(ty);
        }
        let mut top_columns = Vec::new();
        if let Some(top) = &settings.top {
            top_columns = top.resolve_columns(&group_fields, context);
            group_fields.extend(top.list_output_fields(&context.input, &top_columns));
        }
        if settings.select.is_empty() && group_fields.is_empty() {
            let error = ConfigError::new("the cell has no `group_by` and no `select`")
                .with_hint("add a result, such as `select.n = \"count(*)\"`");
            context.report_error(&[], error);
        }

        let first_call_column = group_fields.len() + settings.select.len();
        let mut scope = GroupScope {
            binder: Binder::new(
                context.input.clone(),
                shape.event_time_column,
                first_call_column,
            ),
            group_fields,
            results: Default::default(),
            results_shadow_inputs: false,
            has_implicit_latest: shape.has_implicit_latest,
            isolates_composite_calls: context.is_serving,
        };
        scope.binder.may_subtract = record_encoder.is_some();
        scope.binder.supports_time_weighting = shape.carried_columns.is_some();
        let top = settings.top.as_ref();
        let top = top.map(|top| top.bind(&top_columns, &mut scope.binder, context));
        let selection = Selection::build(settings, leading_field_count, top, &mut scope, context);
        let carried_columns = shape.carried_columns.unwrap_or_default();
        let time_weighted_calls =
            TimeWeightedCalls::bind(&mut scope.binder, &carried_columns, first_call_column);
        let last_arrival_call = settings
            .tracks_arrival_times
            .then(|| bind_last_arrival(&mut scope.binder));
        let record_count_call = record_encoder
            .as_ref()
            .and_then(|_| bind_record_count(&mut scope.binder));
        let mut failure_flags = Vec::new();
        if record_encoder.is_some() {
            failure_flags = scope.binder.add_failure_counts(bind_failure_count);
        }
        let (argument_columns, empty_accumulators) = scope.binder.into_parts();
        Some(Self {
            result_definitions: selection.define_results(settings),
            selection,
            rejecter: context.create_rejecter(),
            filter,
            record_encoder,
            record_count_call,
            failure_flags,
            listed_time_field: shape.listed_time_field,
            key_columns: key_columns?,
            key_types: key_types.into(),
            argument_columns,
            empty_accumulators,
            last_arrival_call,
            time_weighted_calls,
        })
    }

    /// Replaces the type of the timestamp with which each key starts. See
    /// [`QueryShape::has_timestamp_key`].
    pub fn set_key_prefix_type(&mut self, ty: Type) {
        let other_types = self.key_types.iter().skip(1).copied();
        self.key_types = std::iter::once(ty).chain(other_types).collect();
    }

    /// The fields of the result rows, including the `meta` columns.
    pub fn output_fields(&self) -> Fields {
        self.selection.output_fields().clone()
    }

    /// Returns a unique name and the storage type of each argument column. Both are stored with
    /// provisional rows.
    pub(crate) fn list_argument_fields(&self) -> Fields {
        let mut fields: Vec<Field> = Vec::new();
        for argument in &self.argument_columns {
            let name = match argument.filter_column {
                Some(column) => format!("{} filter (where {})", argument.text, fields[column].name),
                None => argument.text.clone(),
            };
            fields.push(Field::new(name, argument.expr.ty().storage_type()));
        }
        fields.into_iter().collect()
    }

    /// Returns an empty sequence of this query's keys.
    pub fn create_keys(&self) -> Keys {
        Keys::new(self.key_types.clone())
    }

    /// Returns this query's accumulators, with no groups.
    pub fn create_states(&self) -> Accumulators {
        self.empty_accumulators.take(&[])
    }

    /// Returns an empty state for this query.
    pub fn create_groups(&self) -> Groups {
        Groups::new(self.key_types.clone(), self.create_states())
    }

    /// Returns the records that pass `where`. The others are counted or rejected in `output`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn filter_records(
        &self,
        records: Records,
        output: &mut Output,
    ) -> Result<Records, CellError> {
        match &self.filter {
            Some(filter) => self.rejecter.filter(&records, filter, output),
            None => Ok(records),
        }
    }

    /// Applies `where`, and appends the argument columns to the remaining records. `validate` may
    /// add errors for records that pass `where`. Every removed record is counted in `output`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails. A record whose argument cannot be
    /// computed is rejected, and is not an error.
    pub fn prepare_records(
        &self,
        records: Records,
        validate: impl FnOnce(&Records, &mut RowErrors),
        output: &mut Output,
    ) -> Result<Records, CellError> {
        let records = self.filter_records(records, output)?;
        let mut errors = RowErrors::default();
        validate(&records, &mut errors);
        let arguments = evaluate_arguments(&self.argument_columns, &records, &mut errors)?;
        let extended = records.with_columns([&records.columns[..], &arguments].concat());
        self.rejecter
            .remove_failed_rows(&records, extended, errors, output)
    }

    /// Returns the argument columns of `prepared`, a result of [`Self::prepare_records`].
    pub fn get_arguments(&self, prepared: &Records) -> Arguments {
        let first_argument = prepared.columns.len() - self.argument_columns.len();
        Arguments {
            columns: prepared.columns[first_argument..].to_vec(),
            positions: None,
        }
    }

    /// Encodes the keys of `prepared`, a result of [`Self::prepare_records`]. If the keys start
    /// with a timestamp, `timestamps` has that column.
    pub fn to_keyed_rows(&self, prepared: &Records, timestamps: Option<ArrayRef>) -> KeyedRows {
        let mut columns = Vec::from_iter(timestamps);
        columns.extend(prepared.project_columns(&self.key_columns));
        KeyedRows {
            keys: Keys::encode(&self.key_types, &columns, prepared.row_count),
            arguments: self.get_arguments(prepared),
        }
    }

    /// Accumulates `rows` into a new state.
    pub fn aggregate_batch(&self, rows: &KeyedRows) -> Groups {
        let mut groups = self.create_groups();
        groups.accumulate_rows(rows, 0..rows.row_count(), 0);
        groups
    }
}
