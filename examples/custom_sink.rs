//! A `weir` command with one more type of sink, which prints each row as `name=value` pairs.
//!
//!     cargo run --example custom_sink -- run examples/pairs.toml
//!
//! It works under `weir serve` too, at least once. For exactly once, a sink also implements
//! `PositionedSink`.

use std::io::{self, Write};

use schemars::JsonSchema;
use serde::Deserialize;
use weir::cell::state::StoredBatch;
use weir::cell::{BuildContext, BuiltCell, CellError, CellKind, Contract, Kind, Sink};

/// Prints each row on one line of standard output, as `name=value` pairs.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PairsSink {
    /// The text between two pairs.
    separator: String,
}

impl CellKind for PairsSink {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        Some(BuiltCell::sink(context.input.clone(), self.clone()))
    }
}

impl Sink for PairsSink {
    type Batch = StoredBatch;

    fn write(&mut self, batch: StoredBatch) -> Result<(), CellError> {
        let columns = batch.column_views();
        let mut stdout = io::stdout().lock();
        for row in 0..batch.row_count {
            let mut pairs = Vec::new();
            for (name, column) in batch.fields.names().zip(&columns) {
                pairs.push(format!("{name}={}", column.get(row)));
            }
            writeln!(stdout, "{}", pairs.join(&self.separator))
                .map_err(CellError::io("write", "standard output"))?;
        }
        Ok(())
    }
}

fn main() -> std::process::ExitCode {
    let kind = Kind::of::<PairsSink>(Contract::SINK);
    weir::cli::main(weir::registry().add("pairs_sink", kind))
}
