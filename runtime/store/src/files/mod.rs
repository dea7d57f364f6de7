//! State files: the immutable files that hold state which exceeds memory.
//!
//! The table `state_files` lists those of each last checkpoint. A file is durable before the
//! transaction that lists it, and is deleted only after one that no longer lists it has committed.
//!
//! With SQLite, the state directory has the only copy. With PostgreSQL, the table `file_chunks` has
//! the contents, and the directory is a cache. A SQLite backup uses that table too.

mod chunks;
mod entry;
mod list;
mod local;

use std::path::Path;

pub(crate) use chunks::{delete_unlisted_chunks, download_file, upload_file};
pub(crate) use entry::FileEntry;
pub(crate) use list::{FileListChange, read_file_list};
pub(crate) use local::LocalFiles;
use weir_sql::{Connection, Dialect, SqlError};

use crate::error::StoreError;

/// Deletes the local files that no checkpoint lists, and extracts those of a restored backup. No
/// system may be running.
pub(crate) fn recover_files(writer: &Connection, files: &LocalFiles) -> Result<(), StoreError> {
    let listed = list::read_all_files(writer)?;
    files.retain_files(&listed)?;
    let select_chunk = "SELECT 1 FROM file_chunks LIMIT 1";
    if writer.dialect() == Dialect::Postgres
        || writer
            .query_optional(select_chunk, &[], |_| Ok(()))?
            .is_none()
    {
        return Ok(());
    }
    for entry in &listed {
        download_file(writer, entry, files)?;
    }
    writer.execute_script("DELETE FROM file_chunks")?;
    if let Err(error) = writer.execute_script("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)") {
        tracing::warn!("cannot compact the database after extracting its state files: {error}");
    }
    Ok(())
}

/// Adds the contents of the files that the SQLite database at `backup_path` lists to it.
pub(crate) fn embed_files(backup_path: &Path, files: &LocalFiles) -> Result<(), StoreError> {
    let backup = rusqlite::Connection::open(backup_path).map_err(SqlError::from)?;
    let backup = Connection::Sqlite(backup);
    // An incomplete backup is discarded, so it needs no journal.
    backup.execute_script("PRAGMA journal_mode = OFF")?;
    backup.transaction(|| upload_missing_files(&backup, files))
}

/// Uploads each listed file whose chunks the database lacks.
pub(crate) fn upload_missing_files(
    connection: &Connection,
    files: &LocalFiles,
) -> Result<(), StoreError> {
    for entry in list::read_all_files(connection)? {
        if !chunks::has_all_chunks(connection, &entry)? {
            upload_file(connection, &entry, files.open_file(&entry)?.as_file())?;
        }
    }
    Ok(())
}
