//! The traits and types for adding a cell, a source or a sink.
//!
//! Every extension is a [`CellKind`]: the struct that its spec keys deserialize to. Its `build`
//! method returns a [`BuiltCell`], and [`Registry::add`] gives it a type name.
//!
//! | To add | Implement | Example |
//! |---|---|---|
//! | An aggregate | [`AggregateConfig`](crate::AggregateConfig) | `examples/custom_cell.rs` |
//! | A stateless transform | [`Stage`] | |
//! | A stateful transform | [`Cell`] and [`CellState`] | `examples/custom_transform.rs` |
//! | A source | [`Source`] and [`SourceReader`] | `examples/custom_source.rs` |
//! | A sink | [`Sink`] | `examples/custom_sink.rs` |
//!
//! This stateless transform logs the size of each batch:
//!
//! ```
//! use std::convert::Infallible;
//!
//! use weir::cell::*;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct LogBatches {}
//!
//! impl CellKind for LogBatches {
//!     fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
//!         Some(BuiltCell::stateless(context.input.clone(), Self {}))
//!     }
//! }
//!
//! impl Stage for LogBatches {
//!     type Output = Infallible;
//!
//!     fn prepare(
//!         &self,
//!         _: Port,
//!         records: Records,
//!         output: &mut Output,
//!     ) -> Result<Option<Prepared<Infallible>>, CellError> {
//!         eprintln!("{} records", records.row_count);
//!         output.pass_records(records);
//!         Ok(None)
//!     }
//! }
//!
//! let mut registry = weir::registry();
//! registry.add("log_batches", Kind::of::<LogBatches>(Contract::TRANSFORM));
//! ```

// Declaring and building a cell type.
pub use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, Contract, KeyPath, Kind,
    MergeSupport, Registry, StdoutFormat,
};

// Processing messages.
pub use weir_core::{
    Cell, Context, EraseOutcome, ErasedKey, Input, Output, Port, Prepared, RecordCounts, Stage,
    Workers,
};

// Saving, querying and merging state.
pub use weir_core::{
    CellState, IterationPlan, IterativeCell, MergeableState, QueryableState, ResultStream,
    StateQuery, stream_messages,
};

// Sources.
pub use weir_core::{
    Chunk, ChunkedSource, DecodedRequest, FileOffset, IngestRequest, OffsetUpdate, Partition,
    PartitionPrefix, PartitionReader, RequestDecodeError, RequestDecoder, SkippedCounts, Source,
    SourceBatch, SourceOffset, SourceOffsets, SourceReader,
};

// Sinks.
pub use weir_core::{Delivery, Fence, PositionedSink, RefusedRow, Sink};

// Messages.
pub use weir_core::{
    AppliedCommand, CellId, Control, CumulativeRelease, KeyCondition, KeyValues, Message,
    MessageType, NativeBatch, Origin, PartitionId, PartitionStatus, Records, ReleaseId,
    SequenceNumber, SequenceNumbers, Signal, Watermark,
};

// Schemas and values.
pub use weir_core::{Column, ColumnBuilder, Field, Fields, Scalar, Type, Value};

// Errors and rejected rows.
pub use weir_core::{
    CellError, CellErrorKind, ConfigError, ConfigErrorKind, ParseError, RejectReason,
    RejectedBuilder, Rejecter, RowError, RowErrors, Unmatched,
};

// The type-erased cells in a `Plan`, for programs that wrap or replace them.
pub use weir_core::{DynCell, DynSink, DynStage, ErasedBatch, Role, erase_cell, erase_stage};

/// The encoding of checkpointed state.
pub mod state {
    pub use weir_core::state::{
        CacheReservation, SegmentId, StateChange, StateFile, StateFiles, StateLayout, StateStorage,
        StateWriter, StoredBatch, TableReservation, decode, encode,
    };
}

/// Per-key state with incremental checkpoints. Start at [`KeyedState`](keyed::KeyedState).
pub mod keyed {
    pub use weir_state::{
        KeyTable, KeyedState, Keys, StateColumns, map_retained_ids, retain_values,
    };
}

/// SQL expressions. [`BuildContext::compile_expression`] compiles a spec key to an `Expr`.
pub mod expr {
    pub use weir_core::expr::{Expr, Sql, WhenClause};
}

/// Timestamps, in microseconds since 1970, and the calendar.
pub mod time {
    pub use weir_core::time::{DAY, Duration, HOUR, MINUTE, SECOND, TimeFormat, TimeGrid, Zone};
}
