//! Converts the checkpoint metadata and the log entries of store format 1.
//!
//! Each record is declared here as it was released, and these declarations never change. Where one
//! refers to a current type, that type still has its released fields: copy the type here before
//! changing it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use weir_core::state::{self, StateLayout};
use weir_core::{OffsetUpdate, SkippedCounts};
use weir_engine::Progress;
use weir_spec::{Mode, Spec};
use weir_store::{IdempotencyRecord, PayloadMigration, RowQueue, Store, StoreError};

use super::checkpoint_metadata::{CheckpointMetadata, SavedCell, StreamProgress};
use super::log_entry::{LogEntry, PartitionUpdate, SourceUpdate, StoredInput, StoredPartialState};

/// Exists from the upgrade of a format 1 store until its cleartext values have been overwritten.
const VACUUM_MARKER_FILE: &str = "vacuum-pending";

/// The conversions that the store applies when it upgrades.
pub(crate) const PAYLOAD_MIGRATIONS: &[PayloadMigration] = &[PayloadMigration {
    format: 2,
    convert_metadata,
    convert_log_entry,
}];

#[derive(Deserialize)]
struct Format1Metadata {
    spec: Option<Format1Spec>,
    fingerprint: u64,
    table_files_fingerprint: Option<u64>,
    time: i64,
    log_sequence: u64,
    is_paused: bool,
    progress: Progress,
    streams: BTreeMap<String, StreamProgress>,
    cells: BTreeMap<String, Format1SavedCell>,
    sinks: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct Format1Spec {
    path: PathBuf,
    text: String,
    params: Vec<(String, String)>,
    inputs: Vec<(String, String)>,
    mode: Mode,
}

#[derive(Deserialize)]
struct Format1SavedCell {
    layout: Format1Layout,
    key_count: Option<u64>,
    is_table: bool,
}

#[derive(Deserialize)]
struct Format1Layout {
    shape: Vec<(String, String)>,
    calls: Vec<String>,
    deciding: Vec<String>,
}

#[derive(Deserialize)]
struct Format1LogEntry {
    last_tick_time: i64,
    arrival_time: i64,
    inputs: Vec<StoredInput>,
    idempotency_records: Vec<(String, IdempotencyRecord)>,
    source_update: Option<Format1SourceUpdate>,
    partial_state: Option<StoredPartialState>,
}

#[derive(Deserialize)]
struct Format1SourceUpdate {
    cell: String,
    offsets: Vec<OffsetUpdate>,
    partitions: Vec<PartitionUpdate>,
}

fn convert_metadata(bytes: &[u8]) -> Result<Vec<u8>, StoreError> {
    let old: Format1Metadata = state::decode(bytes)?;
    let metadata = CheckpointMetadata {
        spec: old.spec.as_ref().map(convert_spec).transpose()?,
        settings: None,
        fingerprint: old.fingerprint,
        table_files_fingerprint: old.table_files_fingerprint,
        time: old.time,
        log_sequence: old.log_sequence,
        is_paused: old.is_paused,
        progress: old.progress,
        streams: old.streams,
        cells: old
            .cells
            .into_iter()
            .map(|(name, cell)| (name, convert_cell(cell)))
            .collect(),
        sinks: old.sinks,
        inactive_time: 0,
        is_inactive: false,
    };
    Ok(state::encode(&metadata)?)
}

fn convert_spec(old: &Format1Spec) -> Result<Spec, StoreError> {
    Ok(state::decode(&state::encode(old)?)?)
}

fn convert_cell(old: Format1SavedCell) -> SavedCell {
    let Format1Layout {
        shape,
        calls,
        deciding,
    } = old.layout;
    SavedCell {
        layout: StateLayout {
            shape,
            calls,
            deciding,
            ..StateLayout::default()
        },
        call_offsets: Vec::new(),
        key_count: old.key_count,
        is_table: old.is_table,
        is_format_1: true,
    }
}

fn convert_log_entry(bytes: &[u8]) -> Result<Vec<u8>, StoreError> {
    let old: Format1LogEntry = state::decode(bytes)?;
    let entry = LogEntry {
        last_tick_time: old.last_tick_time,
        arrival_time: old.arrival_time,
        inputs: old.inputs,
        idempotency_records: old.idempotency_records,
        source_update: old.source_update.map(|update| SourceUpdate {
            cell: update.cell,
            offsets: update.offsets,
            partitions: update.partitions,
            skipped: SkippedCounts::default(),
        }),
        partial_state: old.partial_state,
        counted_keys: BTreeMap::new(),
    };
    Ok(state::encode(&entry)?)
}

/// Redacts parameter values from the rejected rows of each system whose last checkpoint has format
/// 1, and schedules a vacuum. The system's next checkpoint replaces its other copies of the values.
pub(crate) fn redact_format_1_rows(store: &Store) -> Result<(), StoreError> {
    for name in store.list_systems()? {
        let system_store = store.open_system(&name)?;
        let Some(CheckpointMetadata {
            spec: Some(spec),
            settings: None,
            ..
        }) = CheckpointMetadata::read(&system_store)?
        else {
            continue;
        };
        File::create(store.directory().join(VACUUM_MARKER_FILE))?;
        File::open(store.directory())?.sync_all()?;
        if spec.params().is_empty() {
            continue;
        }
        let secrets = spec.get_param_secrets();
        let mut last_id = 0;
        while let Some((id, mut batch)) =
            system_store.read_next_batch(&RowQueue::Rejected, last_id)?
        {
            secrets.redact_rejected_rows(&mut batch.columns);
            system_store.commit(|commit| commit.replace_batch(id, &batch))?;
            last_id = id;
        }
    }
    Ok(())
}

/// Runs the vacuum that [`redact_format_1_rows`] has scheduled. The systems must have started.
pub(crate) fn vacuum_if_pending(store: &Store) -> Result<(), StoreError> {
    let marker_path = store.directory().join(VACUUM_MARKER_FILE);
    if !marker_path.exists() {
        return Ok(());
    }
    for name in store.list_systems()? {
        let system_store = store.open_system(&name)?;
        if let Some(metadata) = CheckpointMetadata::read(&system_store)? {
            system_store.commit(|commit| commit.trim_log(metadata.log_sequence))?;
        }
    }
    store.vacuum()?;
    Ok(fs::remove_file(marker_path)?)
}
