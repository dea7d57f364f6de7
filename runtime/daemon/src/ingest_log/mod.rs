//! The write-ahead log of a system: group commit, sequence numbers and idempotency.

mod messages;
mod request;
#[cfg(test)]
mod tests;
mod write_queue;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, Context, Handler, MessageResult};
use tokio::sync::watch;
use weir_core::state::StoredBatch;
use weir_core::{CellError, Fields, Message, Records, rejected_fields};
use weir_store::{IdempotencyRecord, StoreError};

pub(crate) use messages::{
    AppendRequests, AppendSourceInput, CheckStore, CompleteCheckpoint, EntryTimes,
    FindIdempotencyRecord, LogSnapshot, MarkEntryReplayed, PrepareCheckpoint, ReadNextEntry,
    SourceInput, UnreplayedEntry,
};
pub use request::IngestResponse;
use request::decode_single_records;
pub(crate) use request::{PendingWrite, RequestBody};
pub(crate) use write_queue::WriteQueue;

use crate::context::SystemContext;
use crate::error::RequestError;
use crate::idempotency::IdempotencyKey;
use crate::schema::{Capability, SystemSchema};
use crate::stored::{InputBatch, LogEntry, StoredInput};

/// How often a failed store or a remote store is checked.
const STORE_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const MIN_PROBE_BYTES: usize = 4 << 10;
const MAX_PROBE_BYTES: usize = 16 << 20;

/// The state that the log publishes before it responds to each message.
#[derive(Clone, Default)]
pub(crate) struct LogStatus {
    /// The sequence number of the last entry that the cells have received.
    pub last_sequence: u64,
    /// The size of the entries that no checkpoint includes.
    pub byte_count: u64,
    /// Whether entries were appended that the cells have not received.
    pub has_deferred_entries: bool,
    /// Why the store cannot be written to, until a check finds that it has recovered.
    pub store_error: Option<String>,
    pub store_failure_count: u64,
}

/// The address of an [`IngestLog`], and its published status.
#[derive(Clone)]
pub(crate) struct IngestLogHandle {
    pub address: Addr<IngestLog>,
    status: watch::Receiver<LogStatus>,
}

impl IngestLogHandle {
    pub fn get_status(&self) -> LogStatus {
        self.status.borrow().clone()
    }
}

/// The end of an entry.
#[derive(Clone, Copy)]
struct LogPosition {
    sequence: u64,
    /// The total size of the entries since the actor's start.
    byte_offset: u64,
}

impl LogPosition {
    fn advance(&mut self, byte_count: u64) {
        self.sequence += 1;
        self.byte_offset += byte_count;
    }
}

/// An idempotency record, and the sequence number of its entry.
struct LoggedRecord {
    sequence: u64,
    record: IdempotencyRecord,
}

struct StoreFailure {
    message: String,
    /// The size of the write that failed.
    byte_count: usize,
}

/// The requests to one source that share a batch of a log entry. A counted request is alone.
#[derive(Default)]
struct WriteGroup {
    cell: String,
    new_writes: Vec<PendingWrite>,
    /// The records of the single-record requests among `new_writes`.
    single_records: Vec<Records>,
    /// A duplicate may repeat a request of the same entry, so duplicates also wait for the sync.
    duplicates: Vec<PendingWrite>,
}

impl WriteGroup {
    /// Concatenates the new rows, with the single records first.
    fn build_input(&self, fields: &Fields) -> Result<InputBatch, CellError> {
        let mut records: Vec<&Records> = self.single_records.iter().collect();
        let mut rejected: Vec<&Records> = Vec::new();
        for write in &self.new_writes {
            let RequestBody::Decoded { messages, .. } = &write.body else {
                continue;
            };
            for message in messages {
                match message {
                    Message::Records(rows) => records.push(rows),
                    Message::Rejected(rows) => rejected.push(rows),
                    _ => {}
                }
            }
        }
        let rejected = if rejected.is_empty() {
            None
        } else {
            Some(StoredBatch::concat(
                &rejected_fields(),
                rejected.into_iter(),
            )?)
        };
        let counted_write = self.new_writes.iter().find(|write| write.is_counted);
        Ok(InputBatch {
            cell: self.cell.clone(),
            counted_key: counted_write.and_then(|write| Some(write.key.as_ref()?.name.clone())),
            records: StoredBatch::concat(fields, records.into_iter())?,
            origin: None,
            rejected,
        })
    }

    fn list_new_keys(&self) -> impl Iterator<Item = &IdempotencyKey> {
        self.new_writes
            .iter()
            .filter_map(|write| write.key.as_ref())
    }
}

/// The actor that owns a system's log. Each restart of the cells creates a new one.
pub(crate) struct IngestLog {
    context: Arc<SystemContext>,
    schema: Arc<SystemSchema>,
    /// The last entry that the last committed checkpoint includes.
    checkpointed: LogPosition,
    /// The last entry before the last barrier.
    barrier: LogPosition,
    /// The last entry that the cells have received.
    delivered: LogPosition,
    /// The last entry that was appended or replayed.
    end: LogPosition,
    /// The records that are in the log, and in no committed checkpoint yet.
    idempotency_records: HashMap<String, LoggedRecord>,
    store_failure: Option<StoreFailure>,
    store_failure_count: u64,
    last_store_check: Instant,
    status: watch::Sender<LogStatus>,
}

impl Actor for IngestLog {
    type Context = Context<Self>;
}

impl IngestLog {
    /// Starts the actor on the current arbiter, positioned after the entry `checkpointed_sequence`.
    pub fn spawn(
        context: Arc<SystemContext>,
        schema: Arc<SystemSchema>,
        checkpointed_sequence: u64,
    ) -> IngestLogHandle {
        let (sender, status) = watch::channel(LogStatus::default());
        let start = LogPosition {
            sequence: checkpointed_sequence,
            byte_offset: 0,
        };
        let log = Self {
            context,
            schema,
            checkpointed: start,
            barrier: start,
            delivered: start,
            end: start,
            idempotency_records: HashMap::new(),
            store_failure: None,
            store_failure_count: 0,
            last_store_check: Instant::now(),
            status: sender,
        };
        log.publish_status();
        IngestLogHandle {
            address: log.start(),
            status,
        }
    }

    fn publish_status(&self) {
        self.status.send_replace(LogStatus {
            last_sequence: self.delivered.sequence,
            byte_count: self.end.byte_offset - self.checkpointed.byte_offset,
            has_deferred_entries: self.delivered.sequence < self.end.sequence,
            store_error: self
                .store_failure
                .as_ref()
                .map(|failure| failure.message.clone()),
            store_failure_count: self.store_failure_count,
        });
    }

    fn build_entry(&self, inputs: &[InputBatch], times: EntryTimes) -> Result<LogEntry, CellError> {
        let indexed_inputs = inputs.iter().enumerate();
        let counted_keys = indexed_inputs
            .filter_map(|(index, input)| Some((index, input.counted_key.clone()?)))
            .collect();
        let inputs = inputs
            .iter()
            .map(|input| StoredInput::encode(input, &self.schema.secrets));
        Ok(LogEntry {
            last_tick_time: times.last_tick_time,
            arrival_time: times.arrival_time,
            inputs: inputs.collect::<Result<_, _>>()?,
            counted_keys,
            ..LogEntry::default()
        })
    }

    /// Writes `entry` with the next sequence number, and syncs it.
    fn append_entry(&mut self, entry: &LogEntry, is_deferred: bool) -> Result<(), StoreError> {
        let sequence = self.end.sequence + 1;
        let _span = tracing::debug_span!("append", sequence).entered();
        let bytes = entry.encode()?;
        let byte_count = bytes.len();
        if let Err(error) = self.context.store.append_log_entry(sequence, bytes) {
            self.record_store_failure(&error, byte_count);
            return Err(error);
        }
        self.end.advance(byte_count as u64);
        if !is_deferred {
            debug_assert_eq!(self.delivered.sequence + 1, sequence);
            self.delivered = self.end;
        }
        self.publish_status();
        Ok(())
    }

    fn find_record(
        &self,
        key: &IdempotencyKey,
        active_time: i64,
    ) -> Result<Option<IdempotencyRecord>, RequestError> {
        match self.idempotency_records.get(&key.name) {
            Some(logged) => key.verify_record(Some(logged.record.clone())),
            None => key.verify_record(
                self.context
                    .store
                    .find_idempotency_record(&key.name, active_time)?,
            ),
        }
    }

    /// Returns true if `write` is to be appended, and false if it is a duplicate.
    fn check_write(
        &self,
        write: &PendingWrite,
        active_time: i64,
        rejection: Option<&RequestError>,
    ) -> Result<bool, RequestError> {
        if let Some(key) = &write.key
            && self.find_record(key, active_time)?.is_some()
        {
            return Ok(false);
        }
        let cell = self.schema.find_cell(&write.cell, Capability::Ingest)?;
        if matches!(&write.body, RequestBody::Decoded { fields, .. } if *fields != cell.fields) {
            let message = "the system was reloaded while the request was read; send it again";
            return Err(RequestError::Unavailable(message.into()));
        }
        match rejection {
            Some(error) => Err(error.clone()),
            None => Ok(true),
        }
    }

    /// Refuses the invalid `writes` to `cell`, and reserves the idempotency keys of the new ones.
    fn admit_writes(
        &mut self,
        cell: &str,
        writes: Vec<PendingWrite>,
        active_time: i64,
        rejection: Option<&RequestError>,
    ) -> WriteGroup {
        let single_records = decode_single_records(&self.schema, cell, &writes);
        let write_count = writes.len();
        let mut group = WriteGroup {
            cell: cell.to_owned(),
            ..WriteGroup::default()
        };
        for mut write in writes {
            // Some single record is invalid, so each is decoded separately.
            if single_records.is_none()
                && let RequestBody::SingleRecord { line, content_type } = &mut write.body
            {
                match RequestBody::decode_text(
                    &self.schema,
                    cell,
                    std::mem::take(line),
                    content_type,
                ) {
                    Ok(body) => write.body = body,
                    Err(error) => {
                        write.send_response(Err(error));
                        continue;
                    }
                }
            }
            match self.check_write(&write, active_time, rejection) {
                Ok(true) => {
                    if let Some(key) = &write.key {
                        let (name, record) = key.create_record(active_time, Vec::new());
                        let sequence = self.end.sequence + 1;
                        self.idempotency_records
                            .insert(name, LoggedRecord { sequence, record });
                    }
                    group.new_writes.push(write);
                }
                Ok(false) => group.duplicates.push(write),
                Err(error) => write.send_response(Err(error)),
            }
        }
        group.single_records = match single_records {
            Some(records) if group.new_writes.len() == write_count => records,
            _ => decode_single_records(&self.schema, cell, &group.new_writes)
                .unwrap_or_else(|| unreachable!("a subset of valid lines is valid")),
        };
        group
    }

    fn append_groups(
        &mut self,
        groups: &[WriteGroup],
        times: EntryTimes,
        is_deferred: bool,
    ) -> Result<Vec<InputBatch>, StoreError> {
        let mut inputs = Vec::new();
        let mut idempotency_records = Vec::new();
        for group in groups {
            if group.new_writes.is_empty() {
                continue;
            }
            inputs.push(group.build_input(&self.schema.fields(&group.cell))?);
            for key in group.list_new_keys() {
                idempotency_records.push(key.create_record(times.active_time, Vec::new()));
            }
        }
        if !inputs.is_empty() {
            let entry = LogEntry {
                idempotency_records,
                ..self.build_entry(&inputs, times)?
            };
            self.append_entry(&entry, is_deferred)?;
        }
        Ok(inputs)
    }

    /// Records that a write of `byte_count` bytes has failed.
    fn record_store_failure(&mut self, error: &StoreError, byte_count: usize) {
        let message = error.to_string();
        // The system's status must change before the failed request is answered.
        self.context.metrics.lock().set_failed(message.clone());
        self.store_failure = Some(StoreFailure {
            message,
            byte_count,
        });
        self.store_failure_count += 1;
        self.last_store_check = Instant::now();
        self.publish_status();
    }

    /// Clears the failure if an entry of about `byte_count` bytes can be appended.
    fn probe_store(&mut self, byte_count: usize) {
        let byte_count = byte_count.clamp(MIN_PROBE_BYTES, MAX_PROBE_BYTES);
        let result = self.context.store.probe_log(byte_count);
        match (result, &mut self.store_failure) {
            (Err(error), Some(failure)) => failure.message = error.to_string(),
            (_, failure) => *failure = None,
        }
        self.publish_status();
    }

    fn check_store_if_due(&mut self) {
        if self.last_store_check.elapsed() < STORE_CHECK_INTERVAL {
            return;
        }
        self.last_store_check = Instant::now();
        let store = &self.context.store;
        if let Some(failure) = &self.store_failure {
            // A nearly full disk may have space for a small write, and not for the records.
            self.probe_store(failure.byte_count);
        } else if self.context.settings().store.is_some()
            && !store.is_shared()
            && let Err(error) = store.read_log_entry(self.end.sequence + 1)
        {
            tracing::error!(system = self.context.name, "records are refused: {error}");
            self.record_store_failure(&error, 0);
        }
    }
}

impl Handler<AppendRequests> for IngestLog {
    type Result = MessageResult<AppendRequests>;

    fn handle(&mut self, message: AppendRequests, _: &mut Context<Self>) -> Self::Result {
        let AppendRequests {
            mut writes,
            times,
            rejection,
            is_deferred,
        } = message;
        let _span = tracing::debug_span!(
            "group_commit",
            system = self.context.name,
            request_count = writes.len()
        )
        .entered();
        let mut groups = Vec::new();
        while let Some(cell) = writes.first().map(|write| write.cell.clone()) {
            // No write overtakes a counted one.
            let counted_index = writes.iter().position(|write| write.is_counted);
            let end = counted_index.unwrap_or(writes.len()).max(1);
            let cell_writes = writes
                .extract_if(..end, |write| write.cell == cell)
                .collect();
            let group =
                self.admit_writes(&cell, cell_writes, times.active_time, rejection.as_ref());
            groups.push(group);
        }
        let (inputs, result) = match self.append_groups(&groups, times, is_deferred) {
            Ok(inputs) => (inputs, Ok(())),
            Err(error) => {
                tracing::error!(system = self.context.name, "records are refused: {error}");
                for key in groups.iter().flat_map(WriteGroup::list_new_keys) {
                    self.idempotency_records.remove(&key.name);
                }
                (Vec::new(), Err(RequestError::from(error)))
            }
        };
        for group in groups {
            for write in group.new_writes.into_iter().chain(group.duplicates) {
                write.send_response(result.clone());
            }
        }
        MessageResult(inputs)
    }
}

impl Handler<AppendSourceInput> for IngestLog {
    type Result = Result<SourceInput, StoreError>;

    fn handle(&mut self, message: AppendSourceInput, _: &mut Context<Self>) -> Self::Result {
        let SourceInput { inputs, update } = message.input;
        let entry = LogEntry {
            source_update: update,
            ..self.build_entry(&inputs, message.times)?
        };
        self.append_entry(&entry, false)?;
        Ok(SourceInput {
            inputs,
            update: entry.source_update,
        })
    }
}

impl Handler<FindIdempotencyRecord> for IngestLog {
    type Result = Result<Option<IdempotencyRecord>, RequestError>;

    fn handle(&mut self, message: FindIdempotencyRecord, _: &mut Context<Self>) -> Self::Result {
        self.find_record(&message.key, message.active_time)
    }
}

impl Handler<ReadNextEntry> for IngestLog {
    type Result = Result<Option<UnreplayedEntry>, StoreError>;

    fn handle(&mut self, _: ReadNextEntry, _: &mut Context<Self>) -> Self::Result {
        let sequence = self.delivered.sequence + 1;
        let next = LogEntry::read(&self.context.store, sequence)?;
        Ok(next.map(|(entry, byte_count)| UnreplayedEntry {
            sequence,
            byte_count,
            entry,
        }))
    }
}

impl Handler<MarkEntryReplayed> for IngestLog {
    type Result = ();

    fn handle(&mut self, message: MarkEntryReplayed, _: &mut Context<Self>) {
        self.delivered.advance(message.byte_count);
        let sequence = self.delivered.sequence;
        if sequence > self.end.sequence {
            self.end = self.delivered;
            for (name, record) in message.idempotency_records {
                self.idempotency_records
                    .insert(name, LoggedRecord { sequence, record });
            }
        }
        self.publish_status();
    }
}

impl Handler<PrepareCheckpoint> for IngestLog {
    type Result = MessageResult<PrepareCheckpoint>;

    fn handle(&mut self, _: PrepareCheckpoint, _: &mut Context<Self>) -> Self::Result {
        self.context.store.seal_log();
        self.barrier = self.delivered;
        let records = self.idempotency_records.iter();
        let idempotency_records = records
            .filter(|(_, logged)| logged.sequence <= self.barrier.sequence)
            .map(|(name, logged)| (name.clone(), logged.record.clone()));
        MessageResult(LogSnapshot {
            last_sequence: self.barrier.sequence,
            byte_count: self.barrier.byte_offset - self.checkpointed.byte_offset,
            idempotency_records: idempotency_records.collect(),
        })
    }
}

impl Handler<CompleteCheckpoint> for IngestLog {
    type Result = ();

    fn handle(&mut self, message: CompleteCheckpoint, _: &mut Context<Self>) {
        self.checkpointed = self.barrier;
        if message.last_sequence > self.end.sequence {
            self.end.sequence = message.last_sequence;
            self.delivered = self.end;
        }
        self.idempotency_records
            .retain(|_, logged| logged.sequence > message.last_sequence);
        self.publish_status();
    }
}

impl Handler<CheckStore> for IngestLog {
    type Result = ();

    fn handle(&mut self, message: CheckStore, _: &mut Context<Self>) {
        match message {
            CheckStore::BeforeAppend if self.store_failure.is_some() => self.probe_store(0),
            CheckStore::BeforeAppend => {}
            CheckStore::Periodic => self.check_store_if_due(),
        }
    }
}
