//! Batches that are stored but invisible, so that no transaction writes or deletes much data.
//!
//! A *staged* batch is written before the checkpoint that publishes it. A *deleted* batch is hidden
//! by one transaction, and purged by later ones.

use std::ops::RangeInclusive;

use weir_sql::{Param, params};

use super::row_queues::{EncodedBatch, QueueSize, RowQueue};
use super::{Commit, SystemStore};
use crate::error::StoreError;

/// The number of bytes after which a transaction that is one of many steps commits.
pub const TRANSACTION_STEP_BYTES: u64 = 2 << 20;

impl SystemStore {
    /// Runs `select`, which returns ascending ids with their sizes, and splits the ids into ranges
    /// of about [`TRANSACTION_STEP_BYTES`].
    pub(super) fn list_deletion_steps(
        &self,
        select: &str,
        values: &[Param<'_>],
    ) -> Result<Vec<RangeInclusive<i64>>, StoreError> {
        let mut steps: Vec<RangeInclusive<i64>> = Vec::new();
        let mut step_bytes = 0;
        self.store
            .open_reader()?
            .for_each_row(select, [values], |row| {
                let id = row.get_int(0)?;
                match steps.last_mut() {
                    Some(step) if step_bytes < TRANSACTION_STEP_BYTES => *step = *step.start()..=id,
                    _ => {
                        steps.push(id..=id);
                        step_bytes = 0;
                    }
                }
                step_bytes += row.get_int(1)? as u64;
                Ok::<_, StoreError>(())
            })?;
        Ok(steps)
    }

    /// Frees the space of the deleted batches, in short transactions.
    pub fn purge_deleted_batches(&self) -> Result<(), StoreError> {
        const IS_IN_STEP: &str = "system = $1 AND is_deleted = 1 AND batch BETWEEN $2 AND $3";
        let select = "SELECT id, size FROM hidden_batches h CROSS JOIN batches
                      WHERE h.system = $1 AND is_deleted = 1 AND id = batch ORDER BY batch";
        for ids in self.list_deletion_steps(select, &params![self.id])? {
            let values = params![self.id, *ids.start(), *ids.end()];
            let delete_batches = format!(
                "DELETE FROM batches WHERE id IN (SELECT batch FROM hidden_batches WHERE {IS_IN_STEP})"
            );
            let delete_markers = format!("DELETE FROM hidden_batches WHERE {IS_IN_STEP}");
            self.commit(|commit| {
                commit.execute(&delete_batches, &values)?;
                commit.execute(&delete_markers, &values)
            })?;
        }
        Ok(())
    }
}

impl Commit<'_> {
    /// Appends `batch` to `queue`, invisibly until [`Self::publish_staged_batches`]. Returns its
    /// stored size. No visible batch may be appended to `queue` before then.
    pub fn stage_batch(
        &self,
        queue: &RowQueue,
        batch: EncodedBatch,
    ) -> Result<QueueSize, StoreError> {
        let inserted = self.insert_batch(queue, batch)?;
        self.execute(
            "INSERT INTO hidden_batches VALUES ($1, $2, 0)",
            &params![inserted.id, self.system.id],
        )?;
        Ok(inserted.size)
    }

    /// Makes all staged batches of the system visible.
    pub fn publish_staged_batches(&self) -> Result<(), StoreError> {
        self.execute(
            "DELETE FROM hidden_batches WHERE system = $1 AND is_deleted = 0",
            &params![self.system.id],
        )
    }

    /// Deletes the batches that were staged for a checkpoint that was never committed.
    pub fn delete_staged_batches(&self) -> Result<(), StoreError> {
        self.execute(
            "UPDATE hidden_batches SET is_deleted = 1 WHERE system = $1",
            &params![self.system.id],
        )
    }

    /// Deletes the batches whose ids `select_ids` returns. Its first parameter must be the system's
    /// id. [`SystemStore::purge_deleted_batches`] frees their space.
    pub(super) fn delete_batches(
        &self,
        select_ids: &str,
        values: &[Param<'_>],
    ) -> Result<(), StoreError> {
        // Without a `WHERE`, SQLite would parse `ON` as part of a join.
        let insert = format!(
            "INSERT INTO hidden_batches SELECT id, $1, 1 FROM ({select_ids}) selected WHERE true
             ON CONFLICT (batch) DO NOTHING"
        );
        self.execute(&insert, values)
    }
}
