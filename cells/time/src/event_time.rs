//! Assigns a timestamp to each record.

use arrow_array::ArrayRef;
use weir_aggregate::Query;
use weir_core::{
    BuildContext, CellError, ColumnBuilder, Output, Records, RejectReason, RowErrors, Type, Value,
};

/// The source of each record's timestamp, as the `time` setting selects it.
#[derive(Clone)]
pub enum TimestampAssigner {
    /// The value of an input field.
    EventTime { column: usize, field_name: String },
    /// The clock time at which the record arrives.
    ArrivalTime,
}

impl TimestampAssigner {
    /// Resolves the `time` setting. An invalid `field_name` is reported to `context`.
    pub fn build(field_name: Option<&str>, context: &mut BuildContext<'_>) -> Self {
        if let Some(field_name) = field_name
            && let Some(column) = context.resolve_time_column("time", field_name)
        {
            Self::EventTime {
                column,
                field_name: field_name.to_owned(),
            }
        } else {
            Self::ArrivalTime
        }
    }

    /// Returns the index of the input column that has the event time.
    pub fn event_time_column(&self) -> Option<usize> {
        match self {
            Self::EventTime { column, .. } => Some(*column),
            Self::ArrivalTime => None,
        }
    }

    /// Filters `records` and evaluates their arguments for `query`. A record whose event time is
    /// null is rejected to `output`.
    pub fn prepare_records(
        &self,
        query: &Query,
        records: Records,
        output: &mut Output,
    ) -> Result<Records, CellError> {
        let reject_null_times = |records: &Records, errors: &mut RowErrors| {
            if let Self::EventTime { column, field_name } = self {
                errors.push_null_rows(&records.columns[*column], RejectReason::Malformed, || {
                    format!("the time field `{field_name}` is null")
                });
            }
        };
        query.prepare_records(records, reject_null_times, output)
    }

    /// Returns the timestamp of each of `records`. Event time ignores `arrival_time`.
    pub fn assign_timestamps(&self, records: &Records, arrival_time: i64) -> ArrayRef {
        match self {
            Self::EventTime { column, .. } => records.columns[*column].clone(),
            Self::ArrivalTime => ColumnBuilder::repeat(
                Type::Timestamp,
                Value::Time(arrival_time),
                records.row_count,
            ),
        }
    }
}

/// Converts `instants` to a column of type `timestamp`.
pub fn to_timestamp_column(instants: Vec<i64>) -> ArrayRef {
    ColumnBuilder::from_ints(Type::Timestamp, instants)
}
