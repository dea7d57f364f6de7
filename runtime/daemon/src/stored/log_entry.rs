//! The entries of the ingest log.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::{self, Bytes, StoredBatch};
use weir_core::{
    CellError, CellId, Message, OffsetUpdate, Origin, PartitionId, RecordCounts, Records,
    SequenceNumber, SequenceNumbers, SkippedCounts, rejected_fields,
};
use weir_engine::PartialState;
use weir_spec::Secrets;
use weir_store::{IdempotencyRecord, StoreError, SystemStore};

use crate::schema::SystemSchema;

/// One entry of the ingest log, in store format 2. Times are in microseconds.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LogEntry {
    /// The time of the last clock tick before the records arrived.
    pub last_tick_time: i64,
    pub arrival_time: i64,
    pub inputs: Vec<StoredInput>,
    /// The idempotency records of the entry's requests, by key.
    pub idempotency_records: Vec<(String, IdempotencyRecord)>,
    pub source_update: Option<SourceUpdate>,
    /// In a group, this replaces the times, the inputs and the idempotency records.
    pub partial_state: Option<StoredPartialState>,
    /// The [`InputBatch::counted_key`] of each of `inputs` that has one, by its index.
    pub counted_keys: BTreeMap<usize, String>,
}

impl LogEntry {
    /// Encodes the entry, with spare capacity for the store's checksum.
    pub fn encode(&self) -> Result<Vec<u8>, CellError> {
        const SPARE_BYTES: usize = 1 << 10;
        let record_bytes: usize = self.inputs.iter().map(|input| input.records.len()).sum();
        state::encode_with_capacity(self, record_bytes + SPARE_BYTES)
    }

    /// Returns the entry `sequence` with its size in bytes, or `None` at the end of the log.
    pub fn read(store: &SystemStore, sequence: u64) -> Result<Option<(Self, u64)>, StoreError> {
        match store.read_log_entry(sequence)? {
            Some(bytes) => Ok(Some((state::decode(&bytes)?, bytes.len() as u64))),
            None => Ok(None),
        }
    }
}

/// The rows that one source sends in one epoch.
pub(crate) struct InputBatch {
    pub cell: String,
    pub records: StoredBatch,
    /// If `None`, the records are numbered consecutively after the source's earlier records.
    pub origin: Option<RecordOrigin>,
    pub rejected: Option<StoredBatch>,
    /// If the rows are those of one counted request, its idempotency key.
    pub counted_key: Option<String>,
}

/// An encoded [`InputBatch`].
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredInput {
    cell: String,
    records: Bytes,
    origin: Option<RecordOrigin>,
    rejected: Option<Bytes>,
}

impl StoredInput {
    /// Encodes `input`, with `secrets` redacted from its rejected rows.
    pub fn encode(input: &InputBatch, secrets: &Secrets) -> Result<Self, CellError> {
        let rejected = match input.rejected.clone() {
            Some(mut batch) => {
                secrets.redact_rejected_rows(&mut batch.columns);
                Some(batch.encode()?.into())
            }
            None => None,
        };
        Ok(Self {
            cell: input.cell.clone(),
            records: input.records.encode()?.into(),
            origin: input.origin.clone(),
            rejected,
        })
    }

    pub fn decode(self) -> Result<InputBatch, CellError> {
        Ok(InputBatch {
            cell: self.cell,
            records: StoredBatch::decode(&self.records)?,
            origin: self.origin,
            counted_key: None,
            rejected: self
                .rejected
                .map(|bytes| StoredBatch::decode(&bytes))
                .transpose()?,
        })
    }
}

/// Returns the [`Origin::unit`] that was stored as `text`.
pub(crate) fn parse_origin_unit(text: &str) -> &'static str {
    let mut units = ["line", "row", "offset", "message"].into_iter();
    units.find(|unit| *unit == text).unwrap_or("record")
}

/// The file or partition that the records of an unbounded source came from.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecordOrigin {
    name: Arc<str>,
    unit: String,
    partition: u32,
    /// The line of each record, or only the first line if the lines are consecutive.
    lines: Vec<u64>,
}

impl RecordOrigin {
    pub fn from_records(records: &Records) -> Self {
        let lines = (0..records.row_count).map(|row| records.sequence_numbers.get(row).line());
        let first_line = records.sequence_numbers.get(0).line();
        let is_consecutive = lines
            .clone()
            .zip(first_line..)
            .all(|(line, expected)| line == expected);
        let line_count = if is_consecutive { 1 } else { records.row_count };
        Self {
            name: records.origin.name.clone(),
            unit: records.origin.unit.unwrap_or_default().into(),
            partition: records.origin.partition.index,
            lines: lines.take(line_count).collect(),
        }
    }

    /// Sets the origin and the sequence numbers of `records`, which belong to the source `cell`.
    pub fn apply_to(&self, cell: &str, records: &mut Records) {
        records.sequence_numbers = match self.lines[..] {
            [first_line] => SequenceNumbers::from_first_line(first_line),
            _ => self
                .lines
                .iter()
                .copied()
                .map(SequenceNumber::from_line)
                .collect(),
        };
        records.origin = Origin {
            name: self.name.clone(),
            unit: Some(parse_origin_unit(&self.unit)),
            partition: PartitionId {
                cell: CellId::from_name(cell),
                index: self.partition,
            },
        };
    }
}

/// The change that a log entry makes to the progress of an unbounded source.
#[derive(Serialize, Deserialize)]
pub(crate) struct SourceUpdate {
    pub cell: String,
    pub offsets: Vec<OffsetUpdate>,
    pub partitions: Vec<PartitionUpdate>,
    pub skipped: SkippedCounts,
}

/// The new status of one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct PartitionUpdate {
    pub index: u32,
    /// `Some(false)` if the partition is backlogged, and `None` if it has ended.
    pub is_live: Option<bool>,
}

/// An encoded [`PartialState`]. Cells are identified by their index in the plan.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPartialState {
    /// The plan's fingerprint.
    pub fingerprint: u64,
    partials: Vec<(usize, Bytes)>,
    /// The rows of sinks, and the rejected rows of other cells.
    pending_output: Vec<(usize, Bytes)>,
    counts: Vec<(usize, RecordCounts)>,
}

impl StoredPartialState {
    pub fn encode(state: PartialState, schema: &SystemSchema) -> Result<Self, CellError> {
        let mut pending_output = Vec::new();
        for (index, message) in &state.pending_output {
            let batch = match (message, &schema.cells[*index].sink_fields) {
                (Message::Records(rows), Some(fields)) => StoredBatch::from_records(fields, rows),
                (Message::Rejected(rows), _) => StoredBatch::from_records(&rejected_fields(), rows),
                _ => continue,
            };
            pending_output.push((*index, batch.encode()?.into()));
        }
        Ok(Self {
            fingerprint: schema.fingerprint,
            partials: state
                .partials
                .into_iter()
                .map(|(index, bytes)| (index, bytes.into()))
                .collect(),
            pending_output,
            counts: state.counts,
        })
    }

    /// Decodes the state. `schema` must have the fingerprint that the state was encoded with.
    pub fn decode(self, schema: &SystemSchema) -> Result<PartialState, CellError> {
        let mut pending_output = Vec::new();
        for (index, bytes) in self.pending_output {
            let cell = &schema.cells[index];
            let batch = StoredBatch::decode(&bytes)?;
            let rows = batch.to_records(&batch.fields, &cell.name.as_str().into(), 1);
            let message = if cell.is_sink() {
                Message::Records(rows)
            } else {
                Message::Rejected(rows)
            };
            pending_output.push((index, message));
        }
        Ok(PartialState {
            partials: self
                .partials
                .into_iter()
                .map(|(index, bytes)| (index, bytes.into_vec()))
                .collect(),
            pending_output,
            counts: self.counts,
        })
    }
}
