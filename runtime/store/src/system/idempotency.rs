//! The records of requests that had an idempotency key.

use serde::{Deserialize, Serialize};
use weir_sql::{Row, params};

use super::{Commit, SystemStore};
use crate::error::StoreError;

/// Records that a request with an idempotency key has been applied.
// Log entries store the fields in this order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IdempotencyRecord {
    /// A hash of the request.
    pub request_hash: [u8; 16],
    /// The system's active time when the request arrived, in microseconds.
    pub created_at: i64,
    /// The data that is needed to repeat the response.
    pub response: Vec<u8>,
}

impl IdempotencyRecord {
    /// The lifetime of a temporary record, in microseconds.
    pub const TTL: i64 = 24 * weir_core::time::HOUR;
}

/// How long an idempotency key stays in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// For [`IdempotencyRecord::TTL`].
    Temporary,
    /// Indefinitely, because a repeat of its request would reset state again.
    Permanent,
}

/// Starts a hashed key. No client can send a control character in a key.
const HASHED_KEY_PREFIX: char = '\u{1}';

fn hash_key(key: &str) -> String {
    let hash = xxhash_rust::xxh3::xxh3_128(key.as_bytes());
    format!("{HASHED_KEY_PREFIX}{hash:032x}")
}

impl SystemStore {
    /// Replaces each idempotency key that contains `text` with its hash, by which its record is
    /// still found. Deleting the record would let a repeated request take effect again.
    pub fn hash_idempotency_keys(&self, text: &str) -> Result<(), StoreError> {
        let position = self.dialect.choose("instr", "strpos");
        let select =
            format!("SELECT key FROM receipts WHERE system = $1 AND {position}(key, $2) > 0");
        // PostgreSQL refuses text with a NUL, which no key contains.
        if text.contains('\0') {
            return Ok(());
        }
        self.commit(|commit| {
            let reader = commit.transaction.reader();
            let keys = reader.query_all(&select, &params![self.id, text], |row| {
                Ok(row.get_text(0)?.to_owned())
            })?;
            for key in keys
                .iter()
                .filter(|key| !key.starts_with(HASHED_KEY_PREFIX))
            {
                let hashed = hash_key(key);
                commit.execute(
                    "DELETE FROM receipts WHERE system = $1 AND key = $2",
                    &params![self.id, &*hashed],
                )?;
                commit.execute(
                    "UPDATE receipts SET key = $1 WHERE system = $2 AND key = $3",
                    &params![&*hashed, self.id, &**key],
                )?;
            }
            Ok(())
        })
    }

    /// Returns the checkpointed record for `key`, unless it has expired by `active_time`.
    pub fn find_idempotency_record(
        &self,
        key: &str,
        active_time: i64,
    ) -> Result<Option<IdempotencyRecord>, StoreError> {
        let select = "SELECT request, at, answer FROM receipts
                      WHERE system = $1 AND key IN ($2, $3) AND (at > $4 OR is_permanent = 1)";
        let read_record = |row: &dyn Row| {
            Ok(IdempotencyRecord {
                request_hash: row.get_bytes(0)?.try_into().unwrap_or_default(),
                created_at: row.get_int(1)?,
                response: row.get_bytes(2)?.to_vec(),
            })
        };
        let hashed_key = hash_key(key);
        let values = params![
            self.id,
            key,
            &*hashed_key,
            active_time - IdempotencyRecord::TTL
        ];
        self.store.read_latest(self.id, |connection| {
            connection.query_optional(select, &values, read_record)
        })
    }
}

impl Commit<'_> {
    /// Stores each of `records` under its key.
    pub fn add_idempotency_records(
        &self,
        records: &[(String, IdempotencyRecord)],
        retention: Retention,
    ) -> Result<(), StoreError> {
        let upsert =
            "INSERT INTO receipts VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (system, key)
                      DO UPDATE SET request = excluded.request, at = excluded.at,
                      answer = excluded.answer, is_permanent = excluded.is_permanent";
        let is_permanent = i64::from(retention == Retention::Permanent);
        let rows = records.iter().map(|(key, record)| {
            params![
                self.system.id,
                &**key,
                &record.request_hash[..],
                record.created_at,
                &*record.response,
                is_permanent
            ]
        });
        Ok(self.transaction.execute_many(upsert, rows)?)
    }

    /// Removes the idempotency records and releases that have expired by the system's
    /// `active_time`. A reset whose wall-clock time is after `reset_cutoff` is always kept.
    pub fn remove_expired(&self, active_time: i64, reset_cutoff: i64) -> Result<(), StoreError> {
        self.execute(
            "DELETE FROM receipts WHERE system = $1 AND at <= $2 AND is_permanent = 0",
            &params![self.system.id, active_time - IdempotencyRecord::TTL],
        )?;
        self.remove_expired_releases(active_time, reset_cutoff)
    }
}
