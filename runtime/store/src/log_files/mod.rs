//! The ingest logs of a SQLite store, as append-only files.
//!
//! SQLite has one writer, and writes each page twice. In files, an append costs one write and one
//! sync, and never waits for a transaction. Each system has a directory of segments, which are named
//! by their first sequence number. Each checkpoint starts a new segment, so trimming deletes files.

mod segment;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use weir_sql::{Connection, params};

use crate::error::StoreError;
use segment::Segment;

const DIRECTORY_NAME: &str = "ingest";
const SEGMENT_SUFFIX: &str = ".wal";
const PROBE_FILE: &str = "probe";

/// Inserts an entry into the table of the log. The parameters are its row id and its stored value.
pub(crate) const UPSERT_ENTRY: &str =
    "INSERT INTO log VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET bytes = excluded.bytes";

/// Returns the id of an entry in the table of the log, whose low bits are the sequence number.
pub(crate) fn get_row_id(system_id: i64, sequence: u64) -> i64 {
    const SEQUENCE_BITS: u32 = 44;
    (system_id << SEQUENCE_BITS) + sequence as i64
}

fn sync_directory(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Creates the directory `path` durably, unless it exists.
fn create_directory(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir(path)?;
    sync_directory(&path.join(".."))
}

/// Returns the paths in `directory` whose name is a number followed by `suffix`, by that number.
fn list_numbered_paths(directory: &Path, suffix: &str) -> io::Result<BTreeMap<u64, PathBuf>> {
    let mut paths = BTreeMap::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let name = entry.file_name();
        let digits = name.to_str().and_then(|name| name.strip_suffix(suffix));
        if let Some(number) = digits.and_then(|digits| digits.parse().ok()) {
            paths.insert(number, entry.path());
        }
    }
    Ok(paths)
}

/// The result of [`SystemLog::find_entry`].
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum LogLookup {
    /// The stored value of the entry.
    Found(Vec<u8>),
    /// The files have later entries, but not this one.
    Missing,
    /// The files have neither this entry nor a later one.
    End,
}

/// The logs of all systems.
pub(crate) struct LogFiles {
    directory: PathBuf,
    logs_by_system: Mutex<BTreeMap<i64, Arc<SystemLog>>>,
}

impl LogFiles {
    /// Creates the directory of the logs beside `database_path`. With `must_exist`, a missing
    /// directory means that acknowledged records may be lost, which is an error.
    pub fn prepare_directory(database_path: &Path, must_exist: bool) -> Result<(), StoreError> {
        let directory = database_path.with_file_name(DIRECTORY_NAME);
        if must_exist && !directory.is_dir() {
            return Err(StoreError::Corrupt(format!(
                "the ingest log in {} is missing",
                directory.display()
            )));
        }
        Ok(create_directory(&directory)?)
    }

    /// Indexes the logs beside `database_path`.
    pub fn open(database_path: &Path) -> Result<Self, StoreError> {
        let directory = database_path.with_file_name(DIRECTORY_NAME);
        let mut logs_by_system = BTreeMap::new();
        for (system_id, path) in list_numbered_paths(&directory, "")? {
            logs_by_system.insert(system_id as i64, Arc::new(SystemLog::load(path)?));
        }
        Ok(Self {
            directory,
            logs_by_system: Mutex::new(logs_by_system),
        })
    }

    pub fn get_log(&self, system_id: i64) -> Arc<SystemLog> {
        let create_log = || Arc::new(SystemLog::new(self.directory.join(system_id.to_string())));
        let mut logs_by_system = self.logs_by_system.lock();
        let log = logs_by_system.entry(system_id).or_insert_with(create_log);
        log.clone()
    }

    /// Captures the current entries of all systems. Later trimming does not affect the result.
    pub fn create_snapshot(&self) -> io::Result<LogFilesSnapshot> {
        let logs_by_system = self.logs_by_system.lock().clone();
        let mut segments = Vec::new();
        for (system_id, log) in logs_by_system {
            for segment in log.state.lock().segments.values() {
                segments.push(OpenSegment {
                    system_id,
                    file: File::open(&segment.path)?,
                    segment: segment.clone(),
                });
            }
        }
        Ok(LogFilesSnapshot { segments })
    }
}

struct OpenSegment {
    system_id: i64,
    file: File,
    segment: Segment,
}

/// The result of [`LogFiles::create_snapshot`].
pub(crate) struct LogFilesSnapshot {
    segments: Vec<OpenSegment>,
}

impl LogFilesSnapshot {
    /// Inserts the entries into the table of the SQLite database at `backup_path`.
    pub fn embed_entries(&self, backup_path: &Path) -> Result<(), StoreError> {
        let backup = Connection::open_file(backup_path)?;
        backup.transaction(|| {
            for open in &self.segments {
                for sequence in open.segment.first_sequence..open.segment.get_next_sequence() {
                    let value = open.segment.read_value(&open.file, sequence)?;
                    let row_id = get_row_id(open.system_id, sequence);
                    backup.execute(UPSERT_ENTRY, &params![row_id, &*value])?;
                }
            }
            Ok(())
        })
    }
}

/// The log of one system.
pub(crate) struct SystemLog {
    directory: PathBuf,
    state: Mutex<LogState>,
}

#[derive(Default)]
struct LogState {
    /// The segments by their first sequence number.
    segments: BTreeMap<u64, Segment>,
    /// The file of the last segment, while entries may be appended to it.
    active_file: Option<File>,
}

impl SystemLog {
    fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            state: Mutex::default(),
        }
    }

    fn load(directory: PathBuf) -> Result<Self, StoreError> {
        let mut log = Self::new(directory);
        for (first_sequence, path) in list_numbered_paths(&log.directory, SEGMENT_SUFFIX)? {
            let segment = Segment::load(path, first_sequence)?;
            log.state.get_mut().segments.insert(first_sequence, segment);
        }
        Ok(log)
    }

    /// Appends and syncs the stored `value` of the entry `sequence`, which follows the last entry.
    pub fn append_entry(&self, sequence: u64, value: &[u8]) -> io::Result<()> {
        let state = &mut *self.state.lock();
        // A failed append leaves no active file, so that nothing follows a torn entry.
        let (file, segment) = match (state.active_file.take(), state.segments.last_entry()) {
            (Some(file), Some(last)) if last.get().get_next_sequence() == sequence => {
                (file, last.into_mut())
            }
            _ => {
                create_directory(&self.directory)?;
                let name = format!("{sequence:020}{SEGMENT_SUFFIX}");
                let path = self.directory.join(name);
                let file = File::create(&path)?;
                let entry = state.segments.entry(sequence);
                let segment = entry.insert_entry(Segment::new(path, sequence)).into_mut();
                sync_directory(&self.directory)?;
                (file, segment)
            }
        };
        segment.append_value(&file, value)?;
        state.active_file = Some(file);
        Ok(())
    }

    pub fn find_entry(&self, sequence: u64) -> io::Result<LogLookup> {
        let segments = &self.state.lock().segments;
        if let Some((_, segment)) = segments.range(..=sequence).next_back()
            && sequence < segment.get_next_sequence()
        {
            let value = segment.read_value(&File::open(&segment.path)?, sequence)?;
            return Ok(LogLookup::Found(value));
        }
        Ok(match segments.last_key_value() {
            Some((&first_sequence, _)) if first_sequence > sequence => LogLookup::Missing,
            _ => LogLookup::End,
        })
    }

    /// Makes the next entry start a new segment.
    pub fn seal_segment(&self) {
        self.state.lock().active_file = None;
    }

    /// Deletes the segments that have no entry after `last_sequence`.
    pub fn remove_segments(&self, last_sequence: u64) -> io::Result<()> {
        let mut state = self.state.lock();
        // A segment whose only entry is torn has the name of the next entry, so it is deleted while
        // no append can replace it.
        if let Some(last) = state.segments.last_entry()
            && last.get().get_next_sequence() == *last.key()
        {
            fs::remove_file(&last.get().path)?;
            last.remove();
            sync_directory(&self.directory)?;
        }
        let is_obsolete = |_: &u64, segment: &mut Segment| {
            segment.get_next_sequence().saturating_sub(1) <= last_sequence
        };
        let mut removed: Vec<_> = state
            .segments
            .extract_if(..=last_sequence, is_obsolete)
            .collect();
        if state.segments.is_empty() {
            state.active_file = None;
        }
        // Deleting a large file takes long, and appends must not wait for it.
        drop(state);
        if removed.is_empty() {
            return Ok(());
        }
        removed.reverse();
        while let Some((_, segment)) = removed.last() {
            if let Err(error) = fs::remove_file(&segment.path)
                && error.kind() != io::ErrorKind::NotFound
            {
                // The next call tries again.
                self.state.lock().segments.extend(removed);
                return Err(error);
            }
            removed.pop();
        }
        sync_directory(&self.directory)
    }

    /// Tests whether `bytes` can be written and synced.
    pub fn probe_disk(&self, bytes: &[u8]) -> io::Result<()> {
        create_directory(&self.directory)?;
        let path = self.directory.join(PROBE_FILE);
        let mut file = File::create(&path)?;
        fs::remove_file(path)?;
        file.write_all(bytes)?;
        file.sync_data()
    }
}
