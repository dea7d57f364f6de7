//! A `weir` command with one more type of source, which generates the integers from 1 to `last`.
//!
//!     cargo run --example custom_source -- run examples/sequence.toml
//!
//! It works under `weir serve` too. Its offset is stored with the totals, so each integer is
//! counted once, also after a crash.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use weir::cell::{
    BuildContext, BuiltCell, CellError, CellKind, ColumnBuilder, Contract, Fields, Kind, Message,
    OffsetUpdate, Origin, PartitionId, Records, SequenceNumbers, Source, SourceBatch, SourceOffset,
    SourceOffsets, SourceReader, Type,
};

const PARTITION: u32 = 0;
const BATCH_ROWS: i64 = 1000;

/// Generates the integers from 1 to `last`, in the field `n`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SequenceSettings {
    /// The last integer.
    last: u32,
}

impl CellKind for SequenceSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let source = SequenceSource {
            last: self.last.into(),
            origin: Origin {
                name: context.name.into(),
                unit: Some("number"),
                partition: PartitionId {
                    cell: context.id(),
                    index: PARTITION,
                },
            },
        };
        Some(BuiltCell::source(Fields::from([("n", Type::Int)]), source))
    }
}

struct SequenceSource {
    last: i64,
    origin: Origin,
}

impl Source for SequenceSource {
    fn is_bounded(&self) -> bool {
        true
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        let next = match offsets.get(&PARTITION) {
            Some(offset) => offset.decode()?,
            None => 1,
        };
        Ok(Box::new(SequenceReader { source: self, next }))
    }
}

struct SequenceReader {
    source: Arc<SequenceSource>,
    next: i64,
}

impl SourceReader for SequenceReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        let first = self.next;
        let last = self.source.last.min(first + BATCH_ROWS - 1);
        let numbers: Vec<i64> = (first..=last).collect();
        self.next += numbers.len() as i64;
        let records = Records {
            row_count: numbers.len(),
            columns: vec![ColumnBuilder::from_ints(Type::Int, numbers)],
            origin: self.source.origin.clone(),
            sequence_numbers: SequenceNumbers::from_first_line(first as u64),
            cumulative: None,
        };
        let offset = SourceOffset::encode(&self.next)?;
        Ok(SourceBatch {
            messages: vec![Message::Records(records)],
            offsets: vec![OffsetUpdate::new(PARTITION, offset)],
            is_last: self.next > self.source.last,
            ..SourceBatch::default()
        })
    }
}

fn main() -> std::process::ExitCode {
    let kind = Kind::of::<SequenceSettings>(Contract::SOURCE);
    weir::cli::main(weir::registry().add("sequence_source", kind))
}
