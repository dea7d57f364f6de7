//! A `weir` command with one more cell type, which implements the `Cell` traits directly. It
//! numbers the records of each key, like SQL's `row_number() over (partition by …)`.
//!
//! ```sh
//! cargo run --example custom_transform -- run examples/race_numbers.toml
//! cargo run --example custom_transform -- test examples/race_numbers.toml
//! ```

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;
use weir::cell::state::{self, SegmentId, StateLayout, StateWriter};
use weir::cell::{
    BuildContext, BuiltCell, Cell, CellError, CellKind, CellProperties, CellState, ColumnBuilder,
    ConfigError, Context, Contract, Field, Input, Kind, Records, Type, Value, Workers,
};

/// The segment of the cell's state that holds the counts.
const COUNTS_SEGMENT: SegmentId = 0;

/// Adds the position of each record among the records with the same key, starting at 1.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RowNumberConfig {
    /// The key field.
    by: String,
    /// The name of the added field.
    output: String,
}

impl CellKind for RowNumberConfig {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let key_index = context.resolve_columns("by", std::slice::from_ref(&self.by))?[0];
        if context.input.index_of(&self.output).is_some() {
            let error =
                ConfigError::new(format!("the input already has a field `{}`", self.output));
            context.report_error(&["output"], error);
            return None;
        }
        let added_field = Field::new(&self.output, Type::Int);
        let fields = context.input.iter().cloned().chain([added_field]).collect();
        // A reload keeps the saved state only if these settings are unchanged.
        let layout = StateLayout::default().with_setting("by", &self.by);
        let cell = RowNumberCell {
            key_index,
            counts: HashMap::new(),
        };
        Some(
            BuiltCell::stateful(fields, cell).with_properties(CellProperties {
                layout,
                ..CellProperties::default()
            }),
        )
    }
}

struct RowNumberCell {
    key_index: usize,
    /// The number of records so far, by key. `None` is the null key.
    counts: HashMap<Option<String>, i64>,
}

impl Cell for RowNumberCell {
    type Batch = Records;

    fn handle_input(
        &mut self,
        input: Input<Records>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let Input::Data(records) = input else {
            return Ok(());
        };
        let views = records.column_views();
        let mut row_numbers = Vec::with_capacity(records.row_count);
        for row in 0..records.row_count {
            let key = match views[self.key_index].get(row) {
                Value::Null => None,
                value => Some(value.to_string()),
            };
            let count = self.counts.entry(key).or_default();
            *count += 1;
            row_numbers.push(*count);
        }
        let mut columns = records.columns.clone();
        columns.push(ColumnBuilder::from_ints(Type::Int, row_numbers));
        // Every input record must be counted with one outcome. These are counted as passed.
        context.output.pass_records(records.with_columns(columns));
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

/// Each checkpoint rewrites the whole map. `weir::cell::keyed::KeyedState` saves only changed keys.
impl CellState for RowNumberCell {
    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        writer.replace(COUNTS_SEGMENT, &self.counts)
    }

    fn restore_state(&mut self, _: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        self.counts = state::decode(bytes)?;
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    let kind = Kind::of::<RowNumberConfig>(Contract::TRANSFORM);
    weir::cli::main(weir::registry().add("row_number", kind))
}
