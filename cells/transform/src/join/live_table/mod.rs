//! A join with a table that changes while records arrive.
//!
//! A stage runs ahead of the input order, so it only computes the keys. [`LiveJoin`] probes and
//! updates the table.

mod cell;
mod rows;
mod stage;

use std::sync::Arc;

use weir_core::{BuiltCell, Fields};

use self::cell::LiveJoin;
use self::stage::KeyStage;
use super::sides::{RecordSide, TableSide};

pub fn build_cell(
    output_fields: Fields,
    record_side: RecordSide,
    table_side: TableSide,
    key_names: Vec<String>,
) -> BuiltCell {
    let stage = Arc::new(KeyStage {
        record_side,
        table_side,
    });
    BuiltCell::staged(
        output_fields,
        LiveJoin::new(stage.clone(), key_names),
        stage,
    )
}
