//! The interfaces of Weir's cells: the cell, source and sink traits, messages and saved state.
//!
//! This crate does not depend on the actor runtime, HTTP or a database.

mod backoff;
mod build_context;
mod cell;
mod erasure;
mod error;
mod extensions;
mod ids;
mod key_condition;
mod kind;
mod message;
mod records;
mod reject;
mod schedule;
mod sequence_number;
mod sides;
mod sink;
mod source;
pub mod state;
mod workers;

pub use backoff::Backoff;
pub use build_context::{BuildContext, KeyPath, MAX_DELAY};
pub use cell::{
    Cell, CellState, Context, DynCell, DynStage, ErasedBatch, Input, IterationPlan, IterativeCell,
    MergeableState, Output, Port, Prepared, QueryableState, RecordCounts, ResultStream, Stage,
    StateQuery, erase_cell, erase_stage, stream_messages,
};
pub use erasure::{EraseOutcome, ErasedKey};
pub use error::{CellError, CellErrorKind};
pub use extensions::Extensions;
pub use ids::{CellId, PartitionId, ReleaseId};
pub use key_condition::{KeyCondition, KeyValues, compile_key_condition, find_key_field};
pub use kind::{
    BuiltCell, CellDependencies, CellKind, CellProperties, Kind, MergeSupport, Registry, Role,
    StdoutFormat,
};
pub use message::{
    AppliedCommand, Contract, Control, Message, MessageType, NativeBatch, PartitionStatus, Signal,
    Watermark,
};
pub use records::{CumulativeRelease, Origin, Records};
pub use reject::{
    RejectedBuilder, Rejecter, Unmatched, describe_first_rejection, get_first_rejection_message,
    rejected_fields,
};
pub use schedule::Schedule;
pub use sequence_number::{SequenceNumber, SequenceNumbers};
pub use sides::{IS_LEFT_FIELD, Side, Sides};
pub use sink::{Delivery, DynSink, Fence, PositionedSink, RefusedRow, Sink};
pub use source::{
    Chunk, ChunkedSource, DecodedRequest, FileOffset, IngestRequest, OffsetUpdate, Partition,
    PartitionPrefix, PartitionReader, RequestDecodeError, RequestDecoder, SkippedCounts, Source,
    SourceBatch, SourceOffset, SourceOffsets, SourceReader,
};
pub use weir_expr::{
    Column, ColumnBuilder, ConfigError, ConfigErrorKind, EvaluationError, Field, Fields,
    ParseError, ParseErrorKind, RejectReason, RowError, RowErrors, Scalar, Type, Value, decimal,
    expr, find_closest_name, format_names, json_path, number, text, time, to_row_mask,
};
pub use workers::Workers;
