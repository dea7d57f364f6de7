//! Scoped read tokens. The store has the hash of each secret, never the secret.

use weir_sql::{Row, SqlError, params};

use crate::database::Store;
use crate::error::StoreError;

const SELECT_ENTRIES: &str =
    "SELECT id, system, cell, key_condition, key_fields, created, expires FROM tokens";

/// The permission of one scoped token.
#[derive(Clone, Debug)]
pub struct TokenEntry {
    /// Identifies the token. It is not secret.
    pub id: String,
    /// The system of `cell`.
    pub system: String,
    /// The cell that the token can read.
    pub cell: String,
    /// The SQL condition that selects the groups that the token can read.
    pub condition: String,
    /// The names and types of the cell's key fields when the token was created.
    pub key_fields: String,
    /// The creation time, in microseconds since 1970.
    pub created_at: i64,
    /// The first instant at which the token is invalid, in microseconds since 1970.
    pub expires_at: i64,
}

fn read_entry(row: &dyn Row) -> Result<TokenEntry, SqlError> {
    Ok(TokenEntry {
        id: row.get_text(0)?.to_owned(),
        system: row.get_text(1)?.to_owned(),
        cell: row.get_text(2)?.to_owned(),
        condition: row.get_text(3)?.to_owned(),
        key_fields: row.get_text(4)?.to_owned(),
        created_at: row.get_int(5)?,
        expires_at: row.get_int(6)?,
    })
}

impl Store {
    /// Stores `entry` under `hash`, and deletes the tokens that have expired by its creation.
    pub fn add_token(&self, hash: &str, entry: &TokenEntry) -> Result<(), StoreError> {
        let values = params![
            hash,
            &*entry.id,
            &*entry.system,
            &*entry.cell,
            &*entry.condition,
            &*entry.key_fields,
            entry.created_at,
            entry.expires_at
        ];
        self.run_transaction(|transaction| {
            let delete = "DELETE FROM tokens WHERE expires <= $1";
            transaction.execute(delete, &params![entry.created_at])?;
            let insert = "INSERT INTO tokens VALUES ($1, $2, $3, $4, $5, $6, $7, $8)";
            Ok(transaction.execute(insert, &values)?)
        })
    }

    /// Returns the token with `hash`, unless it has expired by `now`.
    pub fn find_token(&self, hash: &str, now: i64) -> Result<Option<TokenEntry>, StoreError> {
        let select = format!("{SELECT_ENTRIES} WHERE hash = $1 AND expires > $2");
        let reader = self.open_reader()?;
        Ok(reader.query_optional(&select, &params![hash, now], read_entry)?)
    }

    /// Returns the tokens that have not expired by `now`, oldest first.
    pub fn list_tokens(&self, now: i64) -> Result<Vec<TokenEntry>, StoreError> {
        let select = format!("{SELECT_ENTRIES} WHERE expires > $1 ORDER BY created, id");
        let reader = self.open_reader()?;
        Ok(reader.query_all(&select, &params![now], read_entry)?)
    }

    /// Deletes the token `id`, and returns whether it existed.
    pub fn remove_token(&self, id: &str) -> Result<bool, StoreError> {
        let delete = "DELETE FROM tokens WHERE id = $1 RETURNING id";
        self.run_transaction(|transaction| {
            let deleted = transaction.query_all(delete, &params![id], |_| Ok(()))?;
            Ok(!deleted.is_empty())
        })
    }

    /// Deletes each token of `system`, expired or not, for whose condition `is_match` is true.
    /// Returns their number.
    pub fn remove_system_tokens(
        &self,
        system: &str,
        is_match: impl Fn(&str) -> bool,
    ) -> Result<u64, StoreError> {
        let select = format!("{SELECT_ENTRIES} WHERE system = $1");
        self.run_transaction(|transaction| {
            let reader = transaction.reader();
            let mut entries = reader.query_all(&select, &params![system], read_entry)?;
            entries.retain(|entry| is_match(&entry.condition));
            let ids = entries.iter().map(|entry| params![&*entry.id]);
            transaction.execute_many("DELETE FROM tokens WHERE id = $1", ids)?;
            Ok(entries.len() as u64)
        })
    }
}
