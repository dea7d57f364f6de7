//! The contents of state files in the table `file_chunks`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use weir_sql::{Connection, params};

use super::entry::FileEntry;
use super::local::LocalFiles;
use crate::checksum::{append_checksum, verify_checksum};
use crate::error::StoreError;

/// The size of each chunk but the last. It is part of the store format.
const CHUNK_BYTES: u64 = 1 << 20;

fn count_chunks(entry: &FileEntry) -> i64 {
    entry.byte_count.div_ceil(CHUNK_BYTES) as i64
}

fn get_chunk_size(entry: &FileEntry, number: i64) -> usize {
    CHUNK_BYTES.min(entry.byte_count - number as u64 * CHUNK_BYTES) as usize
}

/// Stores the contents of `file`. Outside a transaction, each chunk is committed separately.
pub(crate) fn upload_file(
    connection: &Connection,
    entry: &FileEntry,
    file: &File,
) -> Result<(), StoreError> {
    let insert = "INSERT INTO file_chunks VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING";
    for number in 0..count_chunks(entry) {
        let mut chunk = vec![0; get_chunk_size(entry, number)];
        file.read_exact_at(&mut chunk, number as u64 * CHUNK_BYTES)?;
        let stored = append_checksum(chunk);
        connection.execute(
            insert,
            &params![entry.system_id, &*entry.name, number, &*stored],
        )?;
    }
    Ok(())
}

/// Returns whether the database has the whole contents of `entry`.
pub(super) fn has_all_chunks(
    connection: &Connection,
    entry: &FileEntry,
) -> Result<bool, StoreError> {
    let select = "SELECT count(*) FROM file_chunks WHERE system = $1 AND name = $2";
    let values = params![entry.system_id, &*entry.name];
    let chunk_count = connection.query_optional(select, &values, |row| row.get_int(0))?;
    Ok(chunk_count == Some(count_chunks(entry)))
}

/// Creates or replaces the local file of `entry` from its chunks.
pub(crate) fn download_file(
    connection: &Connection,
    entry: &FileEntry,
    files: &LocalFiles,
) -> Result<(), StoreError> {
    let select = "SELECT bytes FROM file_chunks WHERE system = $1 AND name = $2 AND number = $3";
    files.write_file(entry, |mut file| {
        for number in 0..count_chunks(entry) {
            let description = format!("chunk {number} of the state file {}", entry.name);
            let values = params![entry.system_id, &*entry.name, number];
            let stored = connection
                .query_optional(select, &values, |row| Ok(row.get_bytes(0)?.to_vec()))?
                .ok_or_else(|| StoreError::Corrupt(format!("{description} is missing")))?;
            let chunk = verify_checksum(&stored, &description)?;
            if chunk.len() != get_chunk_size(entry, number) {
                return Err(StoreError::Corrupt(format!(
                    "{description} has the wrong size"
                )));
            }
            file.write_all(chunk)?;
        }
        Ok(())
    })
}

/// Deletes the chunks of `entry`, unless it is listed, as it may be again after a failover.
pub(crate) fn delete_unlisted_chunks(
    connection: &Connection,
    entry: &FileEntry,
) -> Result<(), StoreError> {
    let delete = "DELETE FROM file_chunks WHERE system = $1 AND name = $2
                  AND NOT EXISTS (SELECT 1 FROM state_files WHERE system = $1 AND name = $2)";
    Ok(connection.execute(delete, &params![entry.system_id, &*entry.name])?)
}
