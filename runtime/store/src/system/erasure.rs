//! The operations that remove a value from the stored rows, and from the disk.

use weir_core::state::StoredBatch;
use weir_core::{Column, ColumnBuilder};
use weir_sql::{Dialect, params};

use super::release_eviction::IS_RELEASE_BATCH;
use super::row_queues::RowQueue;
use super::{Commit, SystemStore};
use crate::checksum::append_checksum;
use crate::error::StoreError;
use crate::files;

/// Copies the rows of `batch` for which `is_removed` is false.
fn copy_other_rows(batch: &StoredBatch, is_removed: &[bool]) -> StoredBatch {
    let rows: Vec<_> = (0..batch.row_count)
        .filter(|&row| !is_removed[row])
        .collect();
    let columns = batch
        .fields
        .iter()
        .zip(&batch.columns)
        .map(|(field, array)| {
            let column = Column::new(array);
            ColumnBuilder::collect(field.ty, rows.iter().map(|&row| column.get(row)))
        });
    StoredBatch {
        fields: batch.fields.clone(),
        columns: columns.collect(),
        row_count: rows.len(),
    }
}

/// The removal of some rows from one stored batch.
pub struct BatchEdit {
    id: i64,
    previous_row_count: usize,
    remaining: StoredBatch,
}

impl BatchEdit {
    /// Describes the removal of the rows for which `is_removed` is true from `batch`, which has the
    /// id `id`. Returns `None` if there is no such row.
    pub fn new(id: i64, batch: &StoredBatch, is_removed: &[bool]) -> Option<Self> {
        is_removed.contains(&true).then(|| Self {
            id,
            previous_row_count: batch.row_count,
            remaining: copy_other_rows(batch, is_removed),
        })
    }

    fn count_removed_rows(&self) -> usize {
        self.previous_row_count - self.remaining.row_count
    }
}

impl SystemStore {
    /// Returns the queues of past releases that have rows, including those of removed cells.
    pub fn list_release_queues(&self) -> Result<Vec<RowQueue>, StoreError> {
        let select = format!(
            "SELECT DISTINCT pile, cell, number FROM batches WHERE system = $1 AND {IS_RELEASE_BATCH}"
        );
        let reader = self.store.open_reader()?;
        Ok(reader.query_all(&select, &params![self.id], |row| {
            let cell = row.get_text(1)?.to_owned();
            let number = row.get_int(2)? as u64;
            Ok(match row.get_text(0)? {
                "released" => RowQueue::Released(cell, number),
                "discarded" => RowQueue::Discarded(cell, number),
                _ => RowQueue::RejectedResults(cell, number),
            })
        })?)
    }

    /// Removes rows from `queue`, which must not be an outbox, and returns their number. Each batch
    /// is one transaction.
    ///
    /// `match_rows` returns whether to remove each row of a batch, or an empty list to keep them all.
    pub fn remove_rows(
        &self,
        queue: &RowQueue,
        mut match_rows: impl FnMut(&StoredBatch) -> Vec<bool>,
    ) -> Result<u64, StoreError> {
        let mut previous_id = 0;
        let mut removed_count = 0;
        while let Some((id, batch)) = self.read_next_batch(queue, previous_id)? {
            if let Some(edit) = BatchEdit::new(id, &batch, &match_rows(&batch)) {
                if !self.commit(|commit| commit.shrink_batch(queue, &edit))? {
                    continue;
                }
                removed_count += edit.count_removed_rows() as u64;
            }
            previous_id = id;
        }
        Ok(removed_count)
    }

    /// Replaces each condition of a past release for which `has_value` is true with `(erased)`.
    pub fn erase_conditions(&self, has_value: impl Fn(&str) -> bool) -> Result<(), StoreError> {
        let select = "SELECT cell, number, key_condition FROM releases
                      WHERE system = $1 AND key_condition IS NOT NULL";
        let update = "UPDATE releases SET key_condition = '(erased)'
                      WHERE system = $1 AND cell = $2 AND number = $3";
        self.commit(|commit| {
            let reader = commit.transaction.reader();
            let matches = reader.query_all(select, &params![self.id], |row| {
                let release = (row.get_text(0)?.to_owned(), row.get_int(1)?);
                Ok(has_value(row.get_text(2)?).then_some(release))
            })?;
            for (cell, number) in matches.into_iter().flatten() {
                commit.execute(update, &params![self.id, &*cell, number])?;
            }
            Ok(())
        })
    }

    /// Removes what deleted data leaves on this machine's disk: the system's deleted batches and
    /// unlisted state files, and the free pages and write-ahead log of a SQLite store. No
    /// checkpoint may be in progress.
    ///
    /// # Errors
    ///
    /// Fails while a backup or a long read of the store is in progress.
    pub fn purge_deleted_data(&self) -> Result<(), StoreError> {
        self.purge_deleted_batches()?;
        let listed = files::read_file_list(&*self.store.lock_writer()?, self.id)?;
        let local_files = self.store.files();
        local_files.purge_files(self.id, |name| listed.contains_key(name))?;
        match self.dialect {
            Dialect::Sqlite => self.store.vacuum(),
            Dialect::Postgres => Ok(()),
        }
    }
}

impl Commit<'_> {
    /// Applies `edit` to its batch in `queue`. Returns false if another daemon has changed the batch
    /// since it was read.
    ///
    /// # Errors
    ///
    /// Fails if the store cannot be written.
    pub fn shrink_batch(&self, queue: &RowQueue, edit: &BatchEdit) -> Result<bool, StoreError> {
        let BatchEdit { id, remaining, .. } = edit;
        let update = "UPDATE batches SET rows = $1, size = $2, bytes = $3
                      WHERE id = $4 AND rows = $5 RETURNING id";
        let stored = append_checksum(remaining.encode()?);
        let values = params![
            remaining.row_count as i64,
            stored.len() as i64,
            &*stored,
            *id,
            edit.previous_row_count as i64
        ];
        if self
            .transaction
            .query_all(update, &values, |_| Ok(()))?
            .is_empty()
        {
            return Ok(false);
        }
        self.execute(
            "DELETE FROM batches WHERE id = $1 AND rows = 0",
            &params![*id],
        )?;

        // If a reset has discards, those alone are its groups.
        let (cell, number, condition) = match queue {
            RowQueue::Released(cell, number) => (cell, number, "AND has_discards = 0"),
            RowQueue::Discarded(cell, number) => (cell, number, ""),
            _ => return Ok(true),
        };
        let removed_count = edit.count_removed_rows() as i64;
        self.execute(
            &format!(
                "UPDATE releases SET rows = rows - $1
                 WHERE system = $2 AND cell = $3 AND number = $4 {condition}"
            ),
            &params![removed_count, self.system.id, &**cell, *number as i64],
        )?;
        Ok(true)
    }
}
