//! A bounded source from an outside crate, in a daemon.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use weir::Registry;
use weir::cell::{
    BuildContext, BuiltCell, CellError, CellKind, Contract, Fields, Kind, OffsetUpdate, Source,
    SourceBatch, SourceOffset, SourceOffsets, SourceReader, Type,
};

use super::{SUMS, TestDaemon, assert_response};
use crate::support::TestCase;

/// Ends after one batch, which has an offset and no records.
#[derive(Deserialize, JsonSchema)]
struct OffsetSource {}

impl CellKind for OffsetSource {
    fn build(&self, _: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let fields = Fields::from([("k", Type::String), ("v", Type::Int)]);
        Some(BuiltCell::source(fields, Self {}))
    }
}

impl Source for OffsetSource {
    fn is_bounded(&self) -> bool {
        true
    }

    fn open_reader(self: Arc<Self>, _: &SourceOffsets) -> Result<Box<dyn SourceReader>, CellError> {
        Ok(Box::new(Self {}))
    }
}

impl SourceReader for OffsetSource {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        Ok(SourceBatch {
            offsets: vec![OffsetUpdate::new(0, SourceOffset::encode(&1_u64)?)],
            is_last: true,
            ..SourceBatch::default()
        })
    }
}

fn create_registry() -> Registry {
    let mut registry = weir::registry();
    registry.add("offset_source", Kind::of::<OffsetSource>(Contract::SOURCE));
    registry
}

#[test]
fn renaming_a_bounded_source_with_offsets_is_refused() {
    let spec = format!("[cells.in]\ntype = 'offset_source'\nroute.Record = 'sums'\n{SUMS}");
    let mut daemon = TestDaemon::start(TestCase {
        registry: create_registry,
        ..TestCase::new(spec)
    });
    // The query returns after the source has been read, and the restart checkpoints its offset.
    assert_eq!(daemon.get_sums(), "");
    daemon.restart();
    assert_response(
        daemon.reload("[cells.in]", "[cells.renamed]", ""),
        409,
        &["`renamed` would count its records again"],
    );
}
