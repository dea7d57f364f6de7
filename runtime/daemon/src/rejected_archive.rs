//! Moves a system's oldest rejected rows from the store to files, so that rejected rows never block
//! valid records.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde::Deserialize;
use weir_core::state::StoredBatch;
use weir_core::text::JsonRowWriter;
use weir_core::{Column, ColumnBuilder, Type, Value};
use weir_spec::Secrets;
use weir_store::{RowQueue, StoreError};

use crate::context::SystemContext;
use crate::retry::target::remove_retryable_column;

/// The maximum number of stored bytes that one step moves, since requests wait meanwhile.
const MAX_STEP_BYTES: u64 = 16 << 20;
const TEMPORARY_FILE: &str = ".incomplete";

/// The fields of an archived row that identify its key.
#[derive(Deserialize)]
struct ArchivedRow {
    cell: String,
    record: String,
}

fn get_directory(context: &SystemContext) -> PathBuf {
    context
        .settings()
        .state
        .join("rejected")
        .join(&context.name)
}

/// Returns the directory with the system's archived rows, if it has any files.
pub(crate) fn find_directory(context: &SystemContext) -> Option<String> {
    let directory = std::path::absolute(get_directory(context)).ok()?;
    directory
        .read_dir()
        .ok()?
        .next()
        .map(|_| directory.display().to_string())
}

/// Returns the public columns of stored rejected `rows`. `secrets` are redacted from the `message`
/// column, which may quote an expression.
pub(crate) fn to_public_rows(rows: StoredBatch, secrets: &Secrets) -> StoredBatch {
    let mut rows = remove_retryable_column(rows);
    if let Some(index) = rows.fields.index_of("message") {
        let column = Column::new(&rows.columns[index]);
        let messages: Vec<String> = (0..rows.row_count)
            .map(|row| secrets.redact_for_display(column.get(row).as_text()))
            .collect();
        rows.columns[index] =
            ColumnBuilder::collect(Type::String, messages.iter().map(|text| Value::Text(text)));
    }
    rows
}

/// Archives some rows if the stored rows exceed `rejected_budget`. After a failure they stay
/// stored.
pub(crate) fn enforce_budget(context: &SystemContext) {
    let budget = context.settings().budgets.rejected;
    let stored_bytes = context.metrics.lock().status.rejected_bytes;
    if stored_bytes <= budget {
        return;
    }
    // Going well below the budget keeps the number of files low.
    let byte_count = (stored_bytes - budget / 4 * 3).min(MAX_STEP_BYTES);
    if let Err(error) = archive_oldest_rows(context, byte_count) {
        let message = format!("cannot move rejected rows to a file: {error}");
        let previous = context
            .metrics
            .lock()
            .status
            .problem
            .replace(message.clone());
        if previous.as_ref() != Some(&message) {
            tracing::error!(system = context.name, "{message}");
        }
    }
}

pub(crate) fn is_over_budget(context: &SystemContext) -> bool {
    context.metrics.lock().status.rejected_bytes > context.settings().budgets.rejected
}

fn archive_oldest_rows(context: &SystemContext, byte_count: u64) -> Result<(), StoreError> {
    let Some(batch_ids) = context
        .store
        .find_oldest_batches(&RowQueue::Rejected, byte_count)?
    else {
        return Ok(());
    };
    let directory = get_directory(context);
    fs::create_dir_all(&directory)?;

    let temporary_path = directory.join(TEMPORARY_FILE);
    let mut file = BufWriter::new(File::create(&temporary_path)?);
    let schema = context.get_schema();
    let mut first_batch_hash = None;
    for rows in context
        .store
        .read_batches(RowQueue::Rejected, *batch_ids.end())
    {
        let lines = encode_json_lines(&to_public_rows(rows?, &schema.secrets));
        first_batch_hash.get_or_insert_with(|| xxhash_rust::xxh3::xxh3_64(&lines) as u32);
        file.write_all(&lines)?;
    }
    file.flush()?;
    file.get_ref().sync_all()?;

    // A step that is repeated after a crash replaces its file. A restored backup reuses ids, but
    // not with the same hash.
    let path = directory.join(format!(
        "{:012}-{:08x}.jsonl",
        batch_ids.start(),
        first_batch_hash.unwrap_or_default()
    ));
    fs::rename(&temporary_path, &path)?;
    for parent in directory
        .ancestors()
        .take(3)
        .filter(|parent| parent.is_dir())
    {
        File::open(parent)?.sync_all()?;
    }

    let removed = context
        .store
        .commit(|commit| commit.remove_batches(&RowQueue::Rejected, *batch_ids.end()))?;
    tracing::warn!(
        system = context.name,
        "moved {} rejected rows to {}",
        removed.row_count,
        path.display()
    );
    let rejected_files = find_directory(context);
    let mut gauges = context.metrics.lock();
    gauges.subtract_rejected_size(removed);
    gauges.status.rejected_files = rejected_files;
    Ok(())
}

/// Removes the archived rows for whose cell and record `is_removed` is true. Each file is replaced
/// atomically.
pub(crate) fn remove_rows(
    context: &SystemContext,
    mut is_removed: impl FnMut(&str, &str) -> bool,
) -> io::Result<()> {
    let directory = get_directory(context);
    if !directory.try_exists()? {
        return Ok(());
    }
    let temporary_path = directory.join(TEMPORARY_FILE);
    for entry in fs::read_dir(&directory)?.collect::<io::Result<Vec<_>>>()? {
        let path = entry.path();
        if path
            .extension()
            .is_none_or(|extension| extension != "jsonl")
        {
            continue;
        }
        let lines = fs::read(&path)?;
        let mut remaining = Vec::new();
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            let row = serde_json::from_slice::<ArchivedRow>(line);
            if !row.is_ok_and(|row| is_removed(&row.cell, &row.record)) {
                remaining.extend_from_slice(line);
            }
        }
        if remaining.len() < lines.len() {
            fs::write(&temporary_path, remaining)?;
            File::open(&temporary_path)?.sync_all()?;
            fs::rename(&temporary_path, &path)?;
        }
    }
    // A crash may have left rows in it.
    if temporary_path.try_exists()? {
        fs::remove_file(&temporary_path)?;
    }
    File::open(directory)?.sync_all()
}

fn encode_json_lines(rows: &StoredBatch) -> Vec<u8> {
    let encoder = JsonRowWriter::new(&rows.fields, None);
    let columns: Vec<_> = rows.columns.iter().map(Column::new).collect();
    let mut lines = Vec::new();
    for row in 0..rows.row_count {
        encoder.write(&mut lines, &columns, row);
        lines.push(b'\n');
    }
    lines
}
