//! A store in a SQLite file.

use std::path::Path;

use rusqlite::OpenFlags;
use weir_sql::{Connection, SqlError};

use crate::checksum::CURRENT_FORMAT;
use crate::error::StoreError;
use crate::log_files::LogFiles;
use crate::migrations;
use crate::migrations::PayloadMigration;

/// The ASCII text "Weir".
pub const APPLICATION_ID: i64 = 0x5765_6972;

/// Opens the database for writing and migrates it. With `may_be_new`, a missing database is created.
pub fn open_writer(
    path: &Path,
    may_be_new: bool,
    payload_migrations: &[PayloadMigration],
) -> Result<Connection, StoreError> {
    if !may_be_new && path.metadata().map_or(true, |database| database.len() == 0) {
        return Err(StoreError::Corrupt(format!(
            "{} is missing or empty",
            path.display()
        )));
    }
    let writer = rusqlite::Connection::open(path).map_err(SqlError::from)?;
    writer.set_prepared_statement_cache_capacity(128);
    let writer = Connection::Sqlite(writer);
    let select_header = "SELECT * FROM pragma_application_id, pragma_user_version";
    let stored_format = match writer
        .query_optional(select_header, &[], |row| {
            Ok((row.get_int(0)?, row.get_int(1)?))
        })?
        .unwrap_or_default()
    {
        (0, 0) if may_be_new => 0,
        (APPLICATION_ID, format) => migrations::check_format(format)?,
        _ => {
            return Err(StoreError::Corrupt(format!(
                "{} is not a Weir database",
                path.display()
            )));
        }
    };
    writer
        .execute_script("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 67108864")?;
    LogFiles::prepare_directory(path, !may_be_new && stored_format == CURRENT_FORMAT)?;
    if stored_format < CURRENT_FORMAT {
        writer.transaction(|| {
            writer.execute_script(&format!("PRAGMA application_id = {APPLICATION_ID}"))?;
            migrations::migrate(&writer, stored_format, payload_migrations)
        })?;
    }
    if (1..CURRENT_FORMAT).contains(&stored_format) {
        // Free pages may hold secrets that the migration has removed. The store is usable even if this fails.
        if let Err(error) = writer.execute_script("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)") {
            tracing::warn!(
                "cannot compact {} after its upgrade: {error}",
                path.display()
            );
        }
    }
    Ok(writer)
}

/// Rebuilds the database in its write-ahead log, and leaves the copying to [`copy_log_to_database`].
pub fn vacuum_into_log(writer: &Connection) -> Result<(), SqlError> {
    const DEFAULT_CHECKPOINT_PAGES: u32 = 1000;
    let result = writer.execute_script("PRAGMA wal_autocheckpoint = 0; VACUUM");
    writer.execute_script(&format!(
        "PRAGMA wal_autocheckpoint = {DEFAULT_CHECKPOINT_PAGES}"
    ))?;
    result
}

/// Copies the write-ahead log to the database at `path`, without blocking the writer.
pub fn copy_log_to_database(path: &Path) -> Result<(), SqlError> {
    Connection::Sqlite(rusqlite::Connection::open(path)?)
        .execute_script("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(PASSIVE)")
}

pub fn open_reader(path: &Path) -> Result<Connection, SqlError> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    Ok(Connection::Sqlite(rusqlite::Connection::open_with_flags(
        path, flags,
    )?))
}
