//! The `time_levels` cell.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_aggregate::Release;
use weir_core::{
    BuildContext, BuiltCell, CellKind, Column, ColumnBuilder, ConfigError, Field, Message, Records,
    ResultStream, Type, Value,
};

use crate::buffered::{Analysis, BufferedCellConfig};

/// The fields that are appended to each record.
const SLOT_FIELDS: [(&str, Type); 4] = [
    ("slots", Type::Int),
    ("slot", Type::Int),
    ("slot_start", Type::Timestamp),
    ("slot_end", Type::Timestamp),
];
/// In microseconds.
const MILLISECOND: i64 = 1000;

/// Divides the time range from the earliest to the latest record into levels of 1, 2, 4 or more
/// slots. Emits each record once per level, with the added fields `slots` (the level's slot count),
/// `slot` (the index, from 0), `slot_start` and `slot_end`.
///
/// A slot is a whole number of milliseconds long and includes its start. The last slot of a level
/// also covers the remainder of the range, and includes its end. All records are buffered until a
/// reset.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TimeLevelsSettings {
    /// The timestamp field.
    #[serde(default = "default_time")]
    time: String,
    /// The maximum number of slots in a level.
    #[serde(default = "default_max_detail")]
    max_detail: u32,
    /// Emits a final release when all input has ended.
    #[serde(default)]
    release_on_end_data: bool,
}

fn default_time() -> String {
    "timestamp".into()
}

fn default_max_detail() -> u32 {
    8
}

impl CellKind for TimeLevelsSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if self.max_detail == 0 {
            let error = ConfigError::new("`max_detail` must be at least 1");
            context.report_error(&["max_detail"], error);
        }
        for (name, _) in SLOT_FIELDS {
            if context.input.find(name).is_ok() {
                let error = ConfigError::new(format!("the input already has a field `{name}`"))
                    .with_hint("rename the field in a `map` first");
                context.report_error(&[], error);
                break;
            }
        }
        let time_column = context.resolve_time_column("time", &self.time)?;
        let slot_fields = SLOT_FIELDS.map(|(name, ty)| Field::new(name, ty));
        let config = BufferedCellConfig {
            buffered_columns: (0..context.input.len()).collect(),
            required_columns: vec![time_column],
            analysis: Arc::new(TimeLevels {
                time_column,
                max_level: self.max_detail.checked_ilog2().unwrap_or(0),
            }),
            output_fields: context.input.iter().cloned().chain(slot_fields).collect(),
            release_on_end_data: self.release_on_end_data,
        };
        Some(config.build_cell(context))
    }
}

/// The earliest and the latest time of the buffered records.
#[derive(Clone, Copy)]
struct TimeRange {
    first: i64,
    last: i64,
}

struct TimeLevels {
    time_column: usize,
    /// Level `n` has `2^n` slots.
    max_level: u32,
}

impl TimeLevels {
    fn get_times<'a>(&self, batch: &'a Records) -> &'a [i64] {
        Column::new(&batch.columns[self.time_column]).as_integers()
    }

    fn find_time_range(&self, batches: &[Records]) -> TimeRange {
        let mut range = TimeRange {
            first: i64::MAX,
            last: i64::MIN,
        };
        for batch in batches {
            for &time in self.get_times(batch) {
                range.first = range.first.min(time);
                range.last = range.last.max(time);
            }
        }
        range
    }

    /// Returns `batch` with the [`SLOT_FIELDS`] of the level that has `slot_count` slots.
    fn assign_slots(
        &self,
        batch: &Records,
        slot_count: i64,
        range: TimeRange,
        release: &Release,
    ) -> Records {
        let slot_length = (range.last - range.first) / MILLISECOND / slot_count * MILLISECOND;
        let last_slot = slot_count - 1;
        // If `slot_length` is 0, the last slot covers the whole range.
        let find_slot = |time: &i64| match (time - range.first).checked_div(slot_length) {
            Some(slot) => slot.min(last_slot),
            None => last_slot,
        };
        let get_start = |slot: i64| range.first + slot * slot_length;
        let get_end = |slot: i64| {
            if slot == last_slot {
                range.last
            } else {
                get_start(slot + 1)
            }
        };
        let slots: Vec<_> = self.get_times(batch).iter().map(find_slot).collect();
        let starts = slots.iter().copied().map(get_start).collect();
        let ends = slots.iter().copied().map(get_end).collect();
        let mut columns = batch.columns.clone();
        columns.extend([
            ColumnBuilder::repeat(Type::Int, Value::Int(slot_count), batch.row_count),
            ColumnBuilder::from_ints(Type::Int, slots),
            ColumnBuilder::from_ints(Type::Timestamp, starts),
            ColumnBuilder::from_ints(Type::Timestamp, ends),
        ]);
        release.build_records(columns, batch.row_count)
    }
}

impl Analysis for TimeLevels {
    /// Emits all batches for each level in turn. Each page has one batch per worker.
    fn stream_results(self: Arc<Self>, batches: Vec<Records>, release: Release) -> ResultStream {
        let range = self.find_time_range(&batches);
        let level_count = self.max_level as usize + 1;
        let mut remaining_tasks = 0..level_count * batches.len();
        Box::new(move |workers| {
            let tasks = remaining_tasks.by_ref().take(workers.count()).collect();
            Ok(workers.map(tasks, |task: usize| {
                let level = task / batches.len();
                let batch = &batches[task % batches.len()];
                Message::Records(self.assign_slots(batch, 1 << level, range, &release))
            }))
        })
    }
}
