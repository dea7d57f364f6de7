//! The ingest log: the acknowledged input that no checkpoint includes yet.
//!
//! In PostgreSQL the log is a table. A SQLite store appends to [`LogFiles`](crate::log_files), and
//! its table has only the entries of a restored backup or of format 1.

use std::ops::RangeInclusive;

use weir_sql::{Row, params};

use super::{Commit, SystemStore};
use crate::checksum::{append_checksum, read_checksum, verify_checksum};
use crate::error::StoreError;
use crate::log_files::{LogLookup, UPSERT_ENTRY, get_row_id};
use crate::redo::WriteId;

impl SystemStore {
    /// Returns the row ids of this system's entries from `first_sequence` on.
    pub(super) fn log_ids(&self, first_sequence: u64) -> RangeInclusive<i64> {
        self.log_id(first_sequence)..=get_row_id(self.id + 1, 0) - 1
    }

    fn log_id(&self, sequence: u64) -> i64 {
        get_row_id(self.id, sequence)
    }

    /// Appends and syncs the entry with the number `sequence`. It replaces an entry with the same
    /// number, whose commit was reported as failed.
    pub fn append_log_entry(&self, sequence: u64, entry: Vec<u8>) -> Result<(), StoreError> {
        let stored = append_checksum(entry);
        if let Some(log_files) = &self.log_files {
            return Ok(log_files.append_entry(sequence, &stored)?);
        }
        let row_id = self.log_id(sequence);
        let write_id = WriteId::LogAppend {
            system_id: self.id,
            row_id,
            checksum: read_checksum(&stored),
        };
        self.store
            .write_log_row(self.id, write_id, UPSERT_ENTRY, &params![row_id, &*stored])
    }

    /// Tests whether an entry of `byte_count` bytes can be appended, and leaves the log unchanged.
    pub fn probe_log(&self, byte_count: usize) -> Result<(), StoreError> {
        let entry = vec![0; byte_count];
        if let Some(log_files) = &self.log_files {
            return Ok(log_files.probe_disk(&entry)?);
        }
        // No records use entry 0.
        self.commit(|commit| {
            commit.append_log_entry(0, entry)?;
            commit.trim_log(0)
        })
    }

    /// Returns the entry with the number `sequence`, or `None` at the end of the log.
    pub fn read_log_entry(&self, sequence: u64) -> Result<Option<Vec<u8>>, StoreError> {
        let lookup = match &self.log_files {
            Some(log_files) => match log_files.find_entry(sequence)? {
                found @ LogLookup::Found(_) => found,
                in_files => match self.find_log_row(sequence)? {
                    LogLookup::End => in_files,
                    in_table => in_table,
                },
            },
            None => self.find_log_row(sequence)?,
        };
        let description = format!("entry {sequence} in the log of `{}`", self.name);
        match lookup {
            LogLookup::Found(mut stored) => {
                stored.truncate(verify_checksum(&stored, &description)?.len());
                Ok(Some(stored))
            }
            LogLookup::Missing => Err(StoreError::Corrupt(format!("{description} is missing"))),
            LogLookup::End => Ok(None),
        }
    }

    fn find_log_row(&self, sequence: u64) -> Result<LogLookup, StoreError> {
        let ids = self.log_ids(sequence);
        let select = "SELECT id, bytes FROM log WHERE id BETWEEN $1 AND $2 ORDER BY id LIMIT 1";
        let read_row = |row: &dyn Row| {
            Ok(if row.get_int(0)? == *ids.start() {
                LogLookup::Found(row.get_bytes(1)?.to_vec())
            } else {
                LogLookup::Missing
            })
        };
        let values = params![*ids.start(), *ids.end()];
        let lookup = self.store.read_latest(self.id, |connection| {
            connection.query_optional(select, &values, read_row)
        })?;
        Ok(lookup.unwrap_or(LogLookup::End))
    }

    /// Lets [`Self::trim_log`] delete all current entries, even after later ones are appended.
    pub fn seal_log(&self) {
        if let Some(log_files) = &self.log_files {
            log_files.seal_segment();
        }
    }

    /// Deletes entries up to and including `last_sequence`, in short transactions. Those that share
    /// a file with a later entry remain.
    pub fn trim_log(&self, last_sequence: u64) -> Result<(), StoreError> {
        if let Some(log_files) = &self.log_files {
            log_files.remove_segments(last_sequence)?;
        }
        let select = "SELECT id, cast(length(bytes) AS bigint) FROM log
                      WHERE id BETWEEN $1 AND $2 ORDER BY id";
        let values = params![self.log_id(0), self.log_id(last_sequence)];
        for ids in self.list_deletion_steps(select, &values)? {
            let step_end = (*ids.end() - self.log_id(0)) as u64;
            self.commit(|commit| commit.trim_log(step_end))?;
        }
        Ok(())
    }

    /// Deletes the log files of a system that has no checkpoint. A crash in
    /// [`Self::discard_system`] may have left them.
    pub fn remove_log_files(&self) -> Result<(), StoreError> {
        match &self.log_files {
            Some(log_files) => Ok(log_files.remove_segments(u64::MAX)?),
            None => Ok(()),
        }
    }
}

impl Commit<'_> {
    /// Appends an entry to the table of the log, within this transaction.
    pub fn append_log_entry(&self, sequence: u64, entry: Vec<u8>) -> Result<(), StoreError> {
        self.execute(
            UPSERT_ENTRY,
            &params![self.system.log_id(sequence), &*append_checksum(entry)],
        )
    }

    /// Removes the entries up to and including `last_sequence` from the table of the log.
    pub fn trim_log(&self, last_sequence: u64) -> Result<(), StoreError> {
        let values = params![self.system.log_id(0), self.system.log_id(last_sequence)];
        self.execute("DELETE FROM log WHERE id BETWEEN $1 AND $2", &values)
    }
}
