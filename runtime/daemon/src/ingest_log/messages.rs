//! The messages of the [`IngestLog`](super::IngestLog) actor.

use actix::Message;
use weir_store::{IdempotencyRecord, StoreError};

use super::request::PendingWrite;
use crate::error::RequestError;
use crate::idempotency::IdempotencyKey;
use crate::stored::{InputBatch, LogEntry, SourceUpdate};

/// The system's times when an entry is appended, in microseconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct EntryTimes {
    pub last_tick_time: i64,
    pub arrival_time: i64,
    pub active_time: i64,
}

/// Appends the records of `writes` as one entry, and responds to each write after the sync.
///
/// The result is the input for the cells, which is empty if nothing was appended.
pub(crate) struct AppendRequests {
    pub writes: Vec<PendingWrite>,
    pub times: EntryTimes,
    /// If set, new requests are refused with this error. Duplicates are still acknowledged.
    pub rejection: Option<RequestError>,
    /// Whether the cells will receive the entry through [`ReadNextEntry`], instead of the result.
    pub is_deferred: bool,
}

impl Message for AppendRequests {
    type Result = Vec<InputBatch>;
}

/// The records of one fetch from an unbounded source, and the offsets that follow them.
pub(crate) struct SourceInput {
    pub inputs: Vec<InputBatch>,
    pub update: Option<SourceUpdate>,
}

/// Appends `input` as one entry, and returns it after the sync. Since records and offsets are
/// atomic, each record is counted exactly once wherever the process crashes.
pub(crate) struct AppendSourceInput {
    pub input: SourceInput,
    pub times: EntryTimes,
}

impl Message for AppendSourceInput {
    type Result = Result<SourceInput, StoreError>;
}

/// Looks up the record of an earlier request with `key`.
pub(crate) struct FindIdempotencyRecord {
    pub key: IdempotencyKey,
    pub active_time: i64,
}

impl Message for FindIdempotencyRecord {
    type Result = Result<Option<IdempotencyRecord>, RequestError>;
}

/// Reads the first entry that the cells have not received, without advancing the log's position.
pub(crate) struct ReadNextEntry;

/// The result of [`ReadNextEntry`].
pub(crate) struct UnreplayedEntry {
    pub sequence: u64,
    pub byte_count: u64,
    pub entry: LogEntry,
}

impl Message for ReadNextEntry {
    type Result = Result<Option<UnreplayedEntry>, StoreError>;
}

/// Advances the log's position past the entry that [`ReadNextEntry`] returned.
pub(crate) struct MarkEntryReplayed {
    pub byte_count: u64,
    pub idempotency_records: Vec<(String, IdempotencyRecord)>,
}

impl Message for MarkEntryReplayed {
    type Result = ();
}

/// Marks the barrier of a checkpoint, after the last entry that the cells have received.
pub(crate) struct PrepareCheckpoint;

/// The result of [`PrepareCheckpoint`].
pub(crate) struct LogSnapshot {
    pub last_sequence: u64,
    /// The size of the entries since the last checkpoint.
    pub byte_count: u64,
    /// The idempotency records of those entries.
    pub idempotency_records: Vec<(String, IdempotencyRecord)>,
}

impl Message for PrepareCheckpoint {
    type Result = LogSnapshot;
}

/// Reports the commit of the checkpoint. In a group, `last_sequence` may be after the barrier,
/// because a new spec skips the remaining entries.
pub(crate) struct CompleteCheckpoint {
    pub last_sequence: u64,
}

impl Message for CompleteCheckpoint {
    type Result = ();
}

/// Tests whether the store has failed or recovered.
pub(crate) enum CheckStore {
    /// After a failure, tests with a small write whether new records are worth an attempt.
    BeforeAppend,
    /// Detects a failure or a recovery while no records arrive. This check is rate-limited.
    Periodic,
}

impl Message for CheckStore {
    type Result = ();
}
