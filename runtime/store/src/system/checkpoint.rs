//! Checkpoints: a system's metadata, and the state segments of its cells.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::sync::Arc;

use weir_core::state::{
    self, BucketStore, HISTORY_SEGMENT, RestoreEntry, SegmentId, StateBackend, StateChange,
    StateWriter,
};
use weir_sql::{Connection, params};

use super::{Commit, SystemStore};
use crate::checksum::{append_checksum, read_checksum, verify_checksum};
use crate::error::StoreError;
use crate::metadata::{StateChecksum, StoredMetadata};

/// A longer entry is split over several rows.
const MAX_ROW_BYTES: usize = 16 << 20;

impl SystemStore {
    fn read_stored_metadata(
        &self,
        connection: &Connection,
    ) -> Result<Option<StoredMetadata>, StoreError> {
        let select = "SELECT head FROM systems WHERE id = $1 AND head IS NOT NULL";
        let description = format!("the checkpoint of `{}`", self.name);
        let stored = connection.query_optional(select, &params![self.id], |row| {
            Ok(row.get_bytes(0)?.to_vec())
        })?;
        if let Some(stored) = stored {
            return Ok(Some(state::decode(verify_checksum(
                &stored,
                &description,
            )?)?));
        }
        // Segments that belong to no system show that a system's row is lost, possibly this one's.
        let select_orphan = "SELECT 1 FROM parts
                             WHERE system NOT IN (SELECT id FROM systems WHERE head IS NOT NULL) LIMIT 1";
        match connection.query_optional(select_orphan, &[], |_| Ok(()))? {
            Some(()) => Err(StoreError::Corrupt(format!(
                "{description} has no metadata"
            ))),
            None => Ok(None),
        }
    }

    /// Returns the value of the last [`Commit::set_metadata`], if the system has a checkpoint.
    pub fn read_metadata(&self) -> Result<Option<Vec<u8>>, StoreError> {
        let metadata = self.read_stored_metadata(&*self.store.lock_writer()?)?;
        Ok(metadata
            .map(|metadata| metadata.payload.into_vec())
            .filter(|payload| !payload.is_empty()))
    }

    /// Runs `write` in one transaction, and commits it if `write` succeeds.
    pub fn commit<T>(
        &self,
        write: impl FnOnce(&mut Commit<'_>) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut file_change = None;
        let outcome = self.store.run_transaction(|transaction| {
            let mut commit = Commit {
                transaction,
                system: self,
                metadata: None,
                file_change: None,
                last_reset: Cell::default(),
            };
            let result = write(&mut commit)?;
            if let Some(metadata) = &commit.metadata {
                let stored = append_checksum(state::encode(metadata)?);
                commit.execute(
                    "UPDATE systems SET head = $1 WHERE id = $2",
                    &params![&*stored, self.id],
                )?;
            }
            if let Some(change) = commit.file_change.take() {
                change.write(transaction)?;
                file_change = Some(change);
            }
            Ok((result, commit.last_reset.into_inner()))
        });
        if let Some(change) = file_change {
            self.finish_file_change(&change, outcome.as_ref().err());
        }
        let (result, last_reset) = outcome?;
        if let Some(reset) = last_reset {
            self.store.track_reset(reset);
        }
        Ok(result)
    }

    /// Removes all data of the system except its past releases and idempotency records. `write`
    /// runs first, in the same transaction.
    pub fn discard_system(
        &self,
        write: impl FnOnce(&mut Commit<'_>) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        self.commit(|commit| write(commit).and_then(|()| commit.discard_system()))?;
        self.remove_log_files()?;
        self.purge_deleted_batches()
    }
}

impl StateBackend for SystemStore {
    type Error = StoreError;

    fn restore_cell(
        &self,
        cell: &str,
        restore_entry: &mut RestoreEntry<'_>,
    ) -> Result<(), StoreError> {
        let reader = self.store.open_reader()?;
        let description = format!("the state of `{}/{cell}`", self.name);
        let mut metadata = self.read_stored_metadata(&reader)?.unwrap_or_default();
        let expected_checksum = metadata.checksums.remove(cell).unwrap_or_default();

        let select = "SELECT part, continues, bytes FROM parts WHERE system = $1 AND cell = $2 ORDER BY part, id";
        let mut actual_checksum = StateChecksum::default();
        let mut entry = Vec::new();
        reader.for_each_row(select, [params![self.id, cell]], |row| {
            let segment = row.get_int(0)?;
            let is_continued = row.get_int(1)? != 0;
            let stored = row.get_bytes(2)?;
            actual_checksum.add_row(stored.len() as i64, read_checksum(stored) ^ segment);
            entry.extend_from_slice(verify_checksum(stored, &description)?);
            if !is_continued {
                restore_entry(segment as SegmentId, &entry).map_err(|error| {
                    if error.is_retryable() {
                        error.into()
                    } else {
                        StoreError::Corrupt(format!("{description}: {error}"))
                    }
                })?;
                entry.clear();
            }
            Ok::<_, StoreError>(())
        })?;
        if actual_checksum != expected_checksum || !entry.is_empty() {
            return Err(StoreError::Corrupt(format!(
                "some of {description} is missing"
            )));
        }
        Ok(())
    }

    fn open_state_files(&self, _cell: &str) -> Arc<dyn state::StateFiles> {
        self.remove_orphan_files();
        Arc::new(self.clone())
    }

    fn open_bucket_store(&self, cell: &str) -> Option<Arc<dyn BucketStore>> {
        Some(self.create_bucket_store(cell))
    }
}

impl Commit<'_> {
    fn load_metadata(&mut self) -> Result<&mut StoredMetadata, StoreError> {
        let metadata = match self.metadata.take() {
            Some(metadata) => metadata,
            None => self
                .system
                .read_stored_metadata(self.transaction.reader())?
                .unwrap_or_default(),
        };
        Ok(self.metadata.insert(metadata))
    }

    /// Replaces the system's metadata, and returns the total size of its cells' state.
    pub fn set_metadata(&mut self, payload: Vec<u8>) -> Result<u64, StoreError> {
        let file_bytes = self.load_file_change()?.sum_sizes();
        let metadata = self.load_metadata()?;
        metadata.payload = payload.into();
        let checksums = metadata.checksums.values();
        let segment_bytes: i64 = checksums.map(|checksum| checksum.byte_count).sum();
        Ok(segment_bytes as u64 + file_bytes)
    }

    /// Applies the changes that `cell` wrote for this checkpoint. Its files must have been passed
    /// to [`SystemStore::persist_files`], and replace those of its previous checkpoint.
    pub fn save_cell(&mut self, cell: &str, writer: StateWriter) -> Result<(), StoreError> {
        self.set_cell_files(cell, writer.files)?;
        let mut checksum = self
            .load_metadata()?
            .checksums
            .remove(cell)
            .unwrap_or_default();
        for change in writer.changes {
            match change {
                StateChange::Clear(segments) => {
                    self.delete_segments(cell, segments, &mut checksum)?
                }
                StateChange::Append(segment, entry) => {
                    self.insert_entry(cell, segment, &entry, &mut checksum)?
                }
            }
        }
        self.load_metadata()?
            .checksums
            .insert(cell.to_owned(), checksum);
        for change in writer.bucket_changes {
            self.write_bucket_table(cell, change)?;
        }
        Ok(())
    }

    fn delete_segments(
        &self,
        cell: &str,
        segments: RangeInclusive<SegmentId>,
        checksum: &mut StateChecksum,
    ) -> Result<(), StoreError> {
        let delete = "DELETE FROM parts WHERE system = $1 AND cell = $2 AND part BETWEEN $3 AND $4
                      RETURNING size, checksum";
        let values = params![
            self.system.id,
            cell,
            *segments.start() as i64,
            *segments.end() as i64
        ];
        self.transaction.query_all(delete, &values, |row| {
            checksum.remove_row(row.get_int(0)?, row.get_int(1)?);
            Ok(())
        })?;
        Ok(())
    }

    fn insert_entry(
        &self,
        cell: &str,
        segment: SegmentId,
        entry: &[u8],
        checksum: &mut StateChecksum,
    ) -> Result<(), StoreError> {
        let insert = "INSERT INTO parts (system, cell, part, size, checksum, continues, bytes)
                      VALUES ($1, $2, $3, $4, $5, $6, $7)";
        let segment = segment as i64;
        for start in (0..entry.len().max(1)).step_by(MAX_ROW_BYTES) {
            let end = entry.len().min(start + MAX_ROW_BYTES);
            let stored = append_checksum(entry[start..end].to_vec());
            let size = stored.len() as i64;
            let row_checksum = read_checksum(&stored) ^ segment;
            let is_continued = i64::from(end < entry.len());
            checksum.add_row(size, row_checksum);
            self.execute(
                insert,
                &params![
                    self.system.id,
                    cell,
                    segment,
                    size,
                    row_checksum,
                    is_continued,
                    &*stored
                ],
            )?;
        }
        Ok(())
    }

    /// Removes the state and the unsent rows of `cell`. Its past releases and their count remain.
    pub fn discard_cell(&mut self, cell: &str) -> Result<(), StoreError> {
        let mut writer = StateWriter::default();
        writer.clear(0..=HISTORY_SEGMENT - 1);
        self.save_cell(cell, writer)?;
        self.drop_bucket_tables(cell)?;
        self.delete_batches(
            "SELECT id FROM batches WHERE system = $1 AND pile = 'unsent' AND cell = $2",
            &params![self.system.id, cell],
        )
    }

    fn discard_system(&mut self) -> Result<(), StoreError> {
        if self.system.is_shared() {
            self.remove_group()?;
        }
        let cells: Vec<String> = self.load_metadata()?.checksums.keys().cloned().collect();
        for cell in cells {
            self.discard_cell(&cell)?;
        }
        self.drop_staging_tables()?;
        let log_ids = self.system.log_ids(0);
        self.execute(
            "DELETE FROM log WHERE id BETWEEN $1 AND $2",
            &params![*log_ids.start(), *log_ids.end()],
        )?;
        self.delete_staged_batches()?;
        self.delete_batches(
            "SELECT id FROM batches WHERE system = $1 AND pile IN ('unsent', 'rejected')",
            &params![self.system.id],
        )?;
        self.set_metadata(Vec::new())?;
        Ok(())
    }
}
