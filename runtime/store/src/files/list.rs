//! The table `state_files`, which lists the files of each cell's last checkpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_core::state::StateFile;
use weir_sql::{Connection, Dialect, Row, SqlError, params};

use super::chunks::has_all_chunks;
use super::entry::FileEntry;
use crate::error::StoreError;
use crate::transaction::Transaction;

const SELECT_FILES: &str = "SELECT system, name, size, cell FROM state_files";

/// A row of `state_files`.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct ListedFile {
    pub entry: FileEntry,
    cell: String,
}

/// The files of one system, by name.
pub(crate) type FileList = BTreeMap<String, ListedFile>;

fn read_entry(row: &dyn Row) -> Result<FileEntry, SqlError> {
    Ok(FileEntry {
        system_id: row.get_int(0)?,
        name: row.get_text(1)?.to_owned(),
        byte_count: row.get_int(2)? as u64,
    })
}

/// Returns the listed files of all systems.
pub(super) fn read_all_files(connection: &Connection) -> Result<Vec<FileEntry>, SqlError> {
    connection.query_all(SELECT_FILES, &[], read_entry)
}

/// Returns the listed files of one system.
pub(crate) fn read_file_list(
    connection: &Connection,
    system_id: i64,
) -> Result<FileList, SqlError> {
    let select = format!("{SELECT_FILES} WHERE system = $1");
    let rows = connection.query_all(&select, &params![system_id], |row| {
        let entry = read_entry(row)?;
        let cell = row.get_text(3)?.to_owned();
        Ok((entry.name.clone(), ListedFile { entry, cell }))
    })?;
    Ok(rows.into_iter().collect())
}

/// The list of a system's files before and after one transaction.
pub(crate) struct FileListChange {
    system_id: i64,
    previous: FileList,
    current: FileList,
    /// An open file is never deleted as an orphan, so these stay open until the transaction ends.
    open_files: Vec<Arc<StateFile>>,
}

impl FileListChange {
    pub fn begin(connection: &Connection, system_id: i64) -> Result<Self, SqlError> {
        let previous = read_file_list(connection, system_id)?;
        Ok(Self {
            system_id,
            current: previous.clone(),
            previous,
            open_files: Vec::new(),
        })
    }

    /// Replaces the files of `cell`, which must be complete.
    pub fn set_cell_files(
        &mut self,
        cell: &str,
        files: Vec<Arc<StateFile>>,
    ) -> Result<(), StoreError> {
        self.current.retain(|_, listed| listed.cell != cell);
        for file in files {
            let entry = FileEntry {
                system_id: self.system_id,
                name: file.name().to_owned(),
                byte_count: file.wait_until_written()?,
            };
            let cell = cell.to_owned();
            self.current
                .insert(entry.name.clone(), ListedFile { entry, cell });
            self.open_files.push(file);
        }
        Ok(())
    }

    /// Returns the total size of the files after the change.
    pub fn sum_sizes(&self) -> u64 {
        let files = self.current.values();
        files.map(|listed| listed.entry.byte_count).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.previous == self.current
    }

    /// Returns the files that are no longer listed.
    pub fn list_removed(&self) -> impl Iterator<Item = &FileEntry> {
        let entries = self.previous.values().map(|listed| &listed.entry);
        entries.filter(|entry| !self.current.contains_key(&entry.name))
    }

    /// Updates the table.
    pub fn write(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        if self.is_empty() {
            return Ok(());
        }
        let has_chunks = transaction.reader().dialect() == Dialect::Postgres;
        for ListedFile { entry, cell } in self.current.values() {
            if self.previous.contains_key(&entry.name) {
                continue;
            }
            // The upload used another session, possibly on a server that has failed since.
            if has_chunks && !has_all_chunks(transaction.reader(), entry)? {
                return Err(StoreError::Failed(format!(
                    "the server lacks chunks of the uploaded state file {}",
                    entry.name
                )));
            }
            transaction.execute(
                "INSERT INTO state_files VALUES ($1, $2, $3, $4)",
                &params![
                    self.system_id,
                    &*entry.name,
                    &**cell,
                    entry.byte_count as i64
                ],
            )?;
        }
        if has_chunks {
            // These are left by failed checkpoints. Only this fenced transaction can tell them from
            // another leader's upload. The chunks of removed files are deleted after the commit,
            // so that log appends do not wait for that.
            transaction.execute(
                "DELETE FROM file_chunks WHERE system = $1
                 AND name NOT IN (SELECT name FROM state_files WHERE system = $1)",
                &params![self.system_id],
            )?;
        }
        for entry in self.list_removed() {
            transaction.execute(
                "DELETE FROM state_files WHERE system = $1 AND name = $2",
                &params![self.system_id, &*entry.name],
            )?;
        }
        Ok(())
    }
}
