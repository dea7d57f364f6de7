//! Writes a daemon's batch to a table, except for the rows that the database refuses.

use std::collections::BTreeMap;

use weir_core::state::StoredBatch;
use weir_core::{Fence, RefusedRow};
use weir_sql::{Connection, SqlError};

use super::receipts::{ReceiptLog, hash_rows, lock_batch};
use super::staging::StagingTable;
use crate::service::position::ReceiptCursor;

/// The cause of each refused row, by the row's index.
type Refusals = BTreeMap<usize, String>;

/// A connection that is ready to write rows with the fields of `staging`.
pub struct Session {
    pub connection: Connection,
    pub staging: StagingTable,
    /// For an unkeyed table, once a batch has been written.
    pub receipts: Option<ReceiptLog>,
}

/// The rows of one delivery.
pub struct OutboxBatch<'a> {
    pub rows: &'a StoredBatch,
    pub sink_id: &'a str,
    pub batch_id: &'a str,
    pub stored_position: &'a [u8],
    /// Set in a group of daemons.
    pub fence: Option<&'a Fence>,
}

/// Calls `write_rows` with `indices`, and then with each half of any slice that has an invalid row,
/// in order.
fn bisect_rows(
    indices: &[usize],
    refusals: &mut Refusals,
    write_rows: &mut impl FnMut(&[usize]) -> Result<(), SqlError>,
) -> Result<(), SqlError> {
    match (write_rows(indices), indices) {
        (Err(SqlError::InvalidRow { message, .. }), &[index]) => {
            refusals.insert(index, message);
            Ok(())
        }
        (Err(SqlError::InvalidRow { .. }), [_, _, ..]) => {
            let (first_half, second_half) = indices.split_at(indices.len() / 2);
            bisect_rows(first_half, refusals, write_rows)?;
            bisect_rows(second_half, refusals, write_rows)
        }
        (result, _) => result,
    }
}

fn list_unrefused(rows: &StoredBatch, refusals: &Refusals) -> Vec<usize> {
    (0..rows.row_count)
        .filter(|index| !refusals.contains_key(index))
        .collect()
}

impl Session {
    /// Writes `batch`, advances `cursor`, and returns the refused rows. It takes one transaction if
    /// the database refuses none, and otherwise several.
    pub fn write_batch(
        &mut self,
        batch: &OutboxBatch<'_>,
        cursor: &mut ReceiptCursor,
    ) -> Result<Vec<RefusedRow>, SqlError> {
        let table = &self.staging.table;
        let is_keyed = !table.key.is_empty();
        if !is_keyed
            && self
                .receipts
                .as_ref()
                .is_none_or(|receipts| receipts.cursor != *cursor)
        {
            self.receipts = Some(ReceiptLog::new(batch.sink_id, &table.name, cursor.clone()));
        }
        let hashes = if is_keyed {
            Vec::new()
        } else {
            hash_rows(batch.rows)
        };
        let coerced_rows = table.find_coerced_rows(batch.rows, self.connection.dialect());
        let mut refusals: Refusals = coerced_rows
            .into_iter()
            .map(|row| (row.index, row.cause))
            .collect();
        match self.write_rows(batch, &hashes, &list_unrefused(batch.rows, &refusals)) {
            Err(SqlError::InvalidRow { .. }) => {
                if is_keyed {
                    self.refuse_key_collisions(batch.rows, &mut refusals)?;
                }
                let indices = list_unrefused(batch.rows, &refusals);
                bisect_rows(&indices, &mut refusals, &mut |indices| {
                    self.write_rows(batch, &hashes, indices)
                })?;
            }
            result => result?,
        }
        if let Some(receipts) = &self.receipts {
            *cursor = receipts.cursor.clone();
        }
        Ok(refusals
            .into_iter()
            .map(|(index, cause)| RefusedRow { index, cause })
            .collect())
    }

    /// Finds colliding keys in the whole batch, since bisection would separate them and let one
    /// overwrite the other.
    fn refuse_key_collisions(
        &mut self,
        rows: &StoredBatch,
        refusals: &mut Refusals,
    ) -> Result<(), SqlError> {
        let Self {
            connection,
            staging,
            ..
        } = self;
        let mut stage_rows = |indices: &[usize]| {
            connection.transaction(|| staging.insert_rows(connection, rows, indices))
        };
        bisect_rows(&list_unrefused(rows, refusals), refusals, &mut stage_rows)?;
        let staged_indices = list_unrefused(rows, refusals);
        for collision in staging.find_key_collisions(connection)? {
            refusals.insert(staged_indices[collision.index], collision.cause);
        }
        staging.clear(connection)
    }

    /// Writes the rows at `indices` in one transaction.
    fn write_rows(
        &mut self,
        batch: &OutboxBatch<'_>,
        hashes: &[u64],
        indices: &[usize],
    ) -> Result<(), SqlError> {
        let Self {
            connection,
            staging,
            receipts,
        } = self;
        let result = connection.transaction(|| {
            let needs_lock = receipts.is_some() || batch.fence.is_some();
            let is_repeated_batch =
                needs_lock && !lock_batch(connection, batch.sink_id, batch.batch_id)?;
            if batch
                .fence
                .is_some_and(|is_current| !is_current(batch.stored_position))
            {
                return Err(SqlError::Unavailable(
                    "another daemon may have written these rows".into(),
                ));
            }
            let Some(receipts) = receipts else {
                staging.insert_rows(connection, batch.rows, indices)?;
                staging.merge_rows(connection)?;
                return Ok(None);
            };
            receipts.find_orphans(connection)?;
            let receipt = receipts.match_rows(hashes, indices);
            // Format 1 recorded only the id of the latest batch.
            if !(is_repeated_batch && receipts.is_empty()) {
                staging.insert_rows(connection, batch.rows, &receipt.new_indices)?;
                staging.merge_rows(connection)?;
            }
            receipts.insert_receipt(connection, &receipt)?;
            Ok(Some(receipt))
        });
        if let Err(SqlError::InvalidRow { .. }) = result {
            staging.clear(connection)?;
        }
        if let (Some(receipt), Some(receipts)) = (result?, receipts) {
            receipts.advance_cursor(&receipt);
        }
        Ok(())
    }
}
