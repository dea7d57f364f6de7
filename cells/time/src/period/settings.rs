//! The settings of `period`, and the construction of the cell from them.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_aggregate::{AggregationSettings, Query, QueryShape};
use weir_core::expr::Sql;
use weir_core::time::{Duration, TimeGrid, Zone};
use weir_core::{
    BuildContext, BuiltCell, CellKind, CellProperties, ConfigError, Field, Fields, Type,
};

use super::cell::PeriodCell;
use super::stage::PeriodStage;
use crate::event_time::TimestampAssigner;

/// The name of the internal column that has the start of the period. The spaces make a collision
/// with an input field unlikely.
const START_COLUMN_NAME: &str = "start of the period";

/// Aggregates records in periods that are aligned with the first record, as NuPIC does. One period
/// is open at a time.
///
/// An output row has every input field. The `time` field has the start of the period, and a field
/// that `select` does not list has its first non-null value. A record outside the open period
/// closes that period, even if the record is earlier.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PeriodSettings {
    /// The timestamp field that has the event time.
    pub time: Option<String>,
    /// The length of a period. A day is 24 hours, and months are counted from the first record: 31
    /// January, 28 February, 31 March. If `every` is absent or zero, each record passes through
    /// unaggregated.
    pub every: Option<String>,
    /// A field that identifies a sequence of records. Each change of its value closes the open
    /// period, and aligns the following periods with the record that has the new value.
    pub sequence: Option<String>,
    /// An `int` or `bool` field. A record in which it is 1 or true starts a new sequence, as a
    /// change of `sequence` does.
    pub reset: Option<String>,
    /// A condition. Records that do not satisfy it have no effect.
    #[serde(rename = "where")]
    pub filter: Option<Sql>,
    /// The fields to aggregate or to add, each as an expression over aggregate calls.
    #[serde(default)]
    pub select: IndexMap<String, Sql>,
    /// The name of an additional column that has the position of the period's last record in the
    /// cell's input, counted from 1.
    pub bookmark: Option<String>,
}

fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Returns whether `sql` is `first(field_name)` or `min(field_name)`.
fn is_earliest_value(sql: &Sql, field_name: &str) -> bool {
    let normalize = |text: &str| text.replace(['"', ' '], "").to_lowercase();
    let text = normalize(&sql.0);
    text == normalize(&format!("first({field_name})"))
        || text == normalize(&format!("min({field_name})"))
}

impl PeriodSettings {
    /// Returns an expression for every field of `input`, followed by the fields that `select` adds.
    fn expand_select(&self, input: &Fields) -> IndexMap<String, Sql> {
        let mut select = IndexMap::new();
        for name in input.names() {
            let first_value = Sql(format!("first({})", quote_identifier(name)));
            select.insert(name.to_owned(), first_value);
        }
        select.extend(self.select.clone());
        // The first record of a period is treated as if its time were the start of the period.
        if let Some(time_field) = &self.time
            && let Some(sql) = select.get_mut(time_field)
            && is_earliest_value(sql, time_field)
        {
            *sql = Sql(quote_identifier(START_COLUMN_NAME));
        }
        select
    }

    /// Returns `None` if `every` is absent, zero or invalid.
    fn build_grid(&self, context: &mut BuildContext<'_>) -> Option<TimeGrid> {
        let length: Duration = context.ok_or_report(&["every"], self.every.as_ref()?.parse())?;
        if length.is_zero() {
            return None;
        }
        if self.time.is_none() {
            let error = ConfigError::new("the period has `every` but no `time`")
                .with_hint("set `time` to the field that has the event time");
            context.report_error(&["every"], error);
        }
        let grid = TimeGrid::new(length, Duration::default(), Zone::default());
        context.ok_or_report(&["every"], grid)
    }

    fn resolve_reset_column(&self, context: &mut BuildContext<'_>) -> Option<usize> {
        let column = context.ok_or_report(&["reset"], context.input.find(self.reset.as_ref()?))?;
        let field = &context.input[column];
        if !matches!(field.ty, Type::Int | Type::Bool) {
            let message = format!("`{}` is {}, not int or bool", field.name, field.ty);
            let error = ConfigError::new(message).with_hint("declare the field as `int`");
            context.report_error(&["reset"], error);
        }
        Some(column)
    }

    /// Returns the cell and its output fields. The cell is valid only if `context` has no errors.
    pub(super) fn build_cell(
        &self,
        context: &mut BuildContext<'_>,
    ) -> Option<(PeriodCell, Fields)> {
        let timestamp_assigner = TimestampAssigner::build(self.time.as_deref(), context);
        let grid = self.build_grid(context);
        let sequence_column = self
            .sequence
            .as_ref()
            .and_then(|name| context.ok_or_report(&["sequence"], context.input.find(name)));
        let reset_column = self.resolve_reset_column(context);
        let aggregation = AggregationSettings {
            filter: self.filter.clone(),
            select: self.expand_select(&context.input),
            ..AggregationSettings::default()
        };
        let shape = QueryShape {
            leading_fields: vec![Field::new(START_COLUMN_NAME, Type::Timestamp)],
            ..QueryShape::default()
        };
        let query = Query::build(&aggregation, shape, context)?;

        let mut output_fields = if grid.is_some() {
            query.output_fields()[1..].to_vec()
        } else {
            context.input.to_vec()
        };
        if let Some(name) = &self.bookmark {
            if output_fields.iter().any(|field| field.name == *name) {
                let error = ConfigError::new(format!("the output already has a field `{name}`"))
                    .with_hint("choose another name");
                context.report_error(&["bookmark"], error);
            }
            output_fields.push(Field::new(name, Type::Int));
        }
        let stage = PeriodStage {
            query,
            timestamp_assigner,
            grid,
            sequence_column,
            sequence_field: sequence_column.map(|column| context.input[column].clone()),
            reset_column,
            input_field_count: context.input.len(),
            has_bookmark_column: self.bookmark.is_some(),
        };
        let cell = PeriodCell::new(context.name, Arc::new(stage));
        Some((cell, output_fields.into_iter().collect()))
    }
}

impl CellKind for PeriodSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let (cell, output_fields) = self.build_cell(context)?;
        let stage = cell.stage.clone();
        let length = stage.grid.as_ref().map(TimeGrid::step).unwrap_or_default();
        let layout = stage
            .query
            .describe_layout()
            .with_setting("every", length)
            .with_setting("sequence", self.sequence.as_deref().unwrap_or_default());
        let properties = CellProperties {
            layout,
            ..CellProperties::default()
        };
        Some(BuiltCell::staged(output_fields, cell, stage).with_properties(properties))
    }
}
