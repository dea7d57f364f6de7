//! A join with a bounded table.
//!
//! [`TableBuilder`] is the build side and [`ProbeStage`] is the probe side. The engine starts the
//! stream only after the whole table has been inserted.

mod as_of_index;
mod build;
mod probe;
mod table;

use std::sync::Arc;

use parking_lot::RwLock;
use weir_core::{BuildContext, BuiltCell, Fields};
use weir_state::KeyedState;

use self::build::TableBuilder;
use self::probe::ProbeStage;
use self::table::TableValues;
use super::sides::{RecordSide, TableSide};

pub fn build_cell(
    output_fields: Fields,
    record_side: RecordSide,
    mut table_side: TableSide,
    context: &BuildContext<'_>,
) -> BuiltCell {
    // With `as_of`, a row is identified by its key and its `valid_from`.
    if let Some(valid_from) = &table_side.valid_from {
        table_side.key = table_side.key.with_time_column(valid_from.column);
    }
    let values = TableValues::new(context.table.types(&table_side.value_columns).into());
    let table = KeyedState::new(table_side.key.types.clone(), values);
    let table = Arc::new(RwLock::new(table));
    let builder = TableBuilder {
        table: table.clone(),
        table_fields: context.table.clone(),
        side: table_side,
        fails_on_duplicate_key: context.is_serving,
    };
    let stage = ProbeStage {
        table,
        side: record_side,
    };
    BuiltCell::staged(output_fields, builder, Arc::new(stage))
}
