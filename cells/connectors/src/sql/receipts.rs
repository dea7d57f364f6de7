//! Records in the target database which rows were written, so that an unkeyed table gets each row
//! once.
//!
//! Each transaction appends a numbered receipt with the hashes of its rows. A receipt that the
//! sink's position does not account for is *orphaned*: the process was killed before it stored the
//! position, or the state was restored from a backup. Each row of an orphaned receipt cancels one
//! later row with the same hash, whatever batch that arrives in.

use std::collections::HashMap;

use weir_core::state::StoredBatch;
use weir_core::text::JsonRowWriter;
use weir_sql::{Connection, SqlError, params};
use xxhash_rust::xxh3::xxh3_64;

use super::target::read_columns;
use crate::service::position::ReceiptCursor;

/// The age, by the database's clock, after which a receipt is deleted.
const RETENTION_SECONDS: i64 = 90 * 24 * 3600;

/// Creates the table with the id of each sink's latest batch, if it is missing.
pub fn create_batch_table(connection: &Connection) -> Result<(), SqlError> {
    if read_columns(connection, "weir_sinks")?.is_empty() {
        connection.execute_ddl(
            "CREATE TABLE IF NOT EXISTS weir_sinks (sink text PRIMARY KEY, batch text NOT NULL)",
        )?;
    }
    Ok(())
}

/// Stores `batch_id` as the latest of `sink_id`, and locks that row until the transaction ends.
/// Returns `false` if it was the latest already.
pub fn lock_batch(
    connection: &Connection,
    sink_id: &str,
    batch_id: &str,
) -> Result<bool, SqlError> {
    let upsert = "INSERT INTO weir_sinks VALUES ($1, $2) ON CONFLICT (sink)
                  DO UPDATE SET batch = excluded.batch WHERE weir_sinks.batch <> excluded.batch RETURNING 1";
    Ok(connection
        .query_optional(upsert, &params![sink_id, batch_id], |_| Ok(()))?
        .is_some())
}

/// Creates the table of receipts, if it is missing.
pub fn create_receipt_table(connection: &Connection) -> Result<(), SqlError> {
    if read_columns(connection, "weir_sink_receipts")?.is_empty() {
        let blob = connection.dialect().choose("blob", "bytea");
        connection.execute_ddl(&format!(
            "CREATE TABLE IF NOT EXISTS weir_sink_receipts (
                sink text NOT NULL, number bigint NOT NULL, target text NOT NULL, written_at bigint NOT NULL,
                inserted {blob} NOT NULL, skipped {blob} NOT NULL, PRIMARY KEY (sink, number))"
        ))?;
    }
    Ok(())
}

/// Deletes the receipts of the table `target`, which no longer has their rows.
pub fn delete_receipts(connection: &Connection, target: &str) -> Result<(), SqlError> {
    connection.execute(
        "DELETE FROM weir_sink_receipts WHERE target = $1",
        &params![target],
    )
}

/// Returns the hash of each row. Hashes are stored, so their input must not change.
pub fn hash_rows(rows: &StoredBatch) -> Vec<u64> {
    let encoder = JsonRowWriter::new(&rows.fields, None);
    let columns = rows.column_views();
    let mut json = Vec::new();
    let hash_row = |index| {
        json.clear();
        encoder.write(&mut json, &columns, index);
        xxh3_64(&json)
    };
    (0..rows.row_count).map(hash_row).collect()
}

fn encode_hashes(hashes: &[u64]) -> Vec<u8> {
    hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect()
}

fn decode_hashes(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

/// The rows of one transaction, split by whether the table has them already.
#[derive(Default)]
pub struct Receipt {
    /// The indices of the rows to insert.
    pub new_indices: Vec<usize>,
    inserted_hashes: Vec<u64>,
    skipped_hashes: Vec<u64>,
}

/// The receipts of one sink.
pub struct ReceiptLog {
    sink_id: String,
    /// The name of the sink's table.
    target: String,
    pub cursor: ReceiptCursor,
    /// For each hash, the number of unmatched rows in orphaned receipts. It is `None` until it is
    /// loaded.
    unmatched: Option<HashMap<u64, u64>>,
}

fn remove_hash(unmatched: &mut HashMap<u64, u64>, hash: u64) {
    if let Some(count @ 2..) = unmatched.remove(&hash) {
        unmatched.insert(hash, count - 1);
    }
}

impl ReceiptLog {
    pub fn new(sink_id: &str, target: &str, cursor: ReceiptCursor) -> Self {
        Self {
            sink_id: sink_id.to_owned(),
            target: target.to_owned(),
            cursor,
            unmatched: None,
        }
    }

    /// Returns whether the sink has never written a receipt.
    pub fn is_empty(&self) -> bool {
        self.cursor.last_number == 0
    }

    /// Finds orphaned receipts. The caller must hold the lock of [`lock_batch`].
    pub fn find_orphans(&mut self, connection: &Connection) -> Result<(), SqlError> {
        let select =
            "SELECT number FROM weir_sink_receipts WHERE sink = $1 ORDER BY number DESC LIMIT 1";
        let last_number = connection
            .query_optional(select, &params![&*self.sink_id], |row| row.get_int(0))?
            .unwrap_or(0);
        if last_number > self.cursor.last_number {
            self.cursor
                .orphaned
                .push(self.cursor.last_number + 1..=last_number);
            self.cursor.last_number = last_number;
            self.unmatched = None;
        }
        if self.unmatched.is_none() {
            self.unmatched = Some(self.load_unmatched(connection)?);
        }
        Ok(())
    }

    fn load_unmatched(&self, connection: &Connection) -> Result<HashMap<u64, u64>, SqlError> {
        let mut unmatched = HashMap::new();
        let Some(first_range) = self.cursor.orphaned.first() else {
            return Ok(unmatched);
        };
        let select = "SELECT number, inserted, skipped FROM weir_sink_receipts
                      WHERE sink = $1 AND target = $2 AND number >= $3 ORDER BY number";
        connection.for_each_row(
            select,
            [params![&*self.sink_id, &*self.target, *first_range.start()]],
            |row| {
                let number = row.get_int(0)?;
                if self
                    .cursor
                    .orphaned
                    .iter()
                    .any(|range| range.contains(&number))
                {
                    for hash in decode_hashes(row.get_bytes(1)?) {
                        *unmatched.entry(hash).or_default() += 1;
                    }
                } else {
                    for hash in decode_hashes(row.get_bytes(2)?) {
                        remove_hash(&mut unmatched, hash);
                    }
                }
                Ok::<_, SqlError>(())
            },
        )?;
        if !unmatched.is_empty() {
            tracing::warn!(
                "the table {} has {} rows that were written after the sink's stored position; they are not written again",
                self.target,
                unmatched.values().sum::<u64>()
            );
        }
        Ok(unmatched)
    }

    /// Decides which of the rows at `indices` to insert. `hashes` has an entry for each row of the
    /// batch.
    pub fn match_rows(&self, hashes: &[u64], indices: &[usize]) -> Receipt {
        let mut receipt = Receipt::default();
        let mut match_counts = HashMap::<u64, u64>::new();
        for &index in indices {
            let hash = hashes[index];
            if let Some(unmatched_count) = self
                .unmatched
                .as_ref()
                .and_then(|unmatched| unmatched.get(&hash))
            {
                let match_count = match_counts.entry(hash).or_default();
                if *match_count < *unmatched_count {
                    *match_count += 1;
                    receipt.skipped_hashes.push(hash);
                    continue;
                }
            }
            receipt.new_indices.push(index);
            receipt.inserted_hashes.push(hash);
        }
        receipt
    }

    /// Writes `receipt` in the transaction that inserts its rows.
    pub fn insert_receipt(
        &self,
        connection: &Connection,
        receipt: &Receipt,
    ) -> Result<(), SqlError> {
        let now = connection
            .dialect()
            .choose("unixepoch()", "cast(extract(epoch FROM now()) AS bigint)");
        // At most two are deleted per transaction, so that a short jump of the clock cannot empty
        // the table.
        let delete = format!(
            "DELETE FROM weir_sink_receipts WHERE sink = $1 AND written_at < {now} - {RETENTION_SECONDS}
             AND number IN (SELECT number FROM weir_sink_receipts WHERE sink = $1 ORDER BY number LIMIT 2)"
        );
        connection.execute(&delete, &params![&*self.sink_id])?;
        let inserted = encode_hashes(&receipt.inserted_hashes);
        let skipped = encode_hashes(&receipt.skipped_hashes);
        connection.execute(
            &format!("INSERT INTO weir_sink_receipts VALUES ($1, $2, $3, {now}, $4, $5)"),
            &params![
                &*self.sink_id,
                self.cursor.last_number + 1,
                &*self.target,
                &*inserted,
                &*skipped
            ],
        )
    }

    /// Accounts for `receipt`, once its transaction has committed.
    pub fn advance_cursor(&mut self, receipt: &Receipt) {
        self.cursor.last_number += 1;
        let Some(unmatched) = &mut self.unmatched else {
            return;
        };
        for &hash in &receipt.skipped_hashes {
            remove_hash(unmatched, hash);
        }
        if unmatched.is_empty() {
            unmatched.shrink_to_fit();
            self.cursor.orphaned.clear();
        }
    }
}
