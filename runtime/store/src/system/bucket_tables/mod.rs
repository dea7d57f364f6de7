//! The buckets of a rollup, in one table for each granularity. Each row has the encoded
//! accumulators, and the results as ordinary columns for SQL clients.

mod snapshot;
mod staging;
mod table;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use snapshot::BucketTables;
use table::BucketTable;
use weir_core::state::{BucketStore, BucketTableChange};
use weir_sql::{Connection, Dialect, MAX_IDENTIFIER_BYTES, params, quote_identifier};

use super::{Commit, SystemStore};
use crate::error::StoreError;

/// The length of the longest name of a granularity.
const MAX_UNIT_NAME_BYTES: usize = 7;

impl SystemStore {
    /// Returns the common prefix of the table names of `cell`. System and cell names have no dots.
    fn table_prefix(&self, cell: &str) -> String {
        let full_prefix = format!("{}.{cell}.", self.name);
        if self.dialect == Dialect::Sqlite
            || full_prefix.len() + MAX_UNIT_NAME_BYTES <= MAX_IDENTIFIER_BYTES
        {
            return full_prefix;
        }
        let hash = format!(
            "~{:016x}.",
            xxhash_rust::xxh3::xxh3_64(full_prefix.as_bytes())
        );
        full_prefix[..full_prefix
            .floor_char_boundary(MAX_IDENTIFIER_BYTES - MAX_UNIT_NAME_BYTES - hash.len())]
            .to_owned()
            + &hash
    }

    /// Returns the bucket tables of `cell`.
    pub fn create_bucket_store(&self, cell: &str) -> Arc<dyn BucketStore> {
        Arc::new(BucketTables {
            store: self.clone(),
            prefix: self.table_prefix(cell),
        })
    }
}

/// Returns the quoted names of the tables that start with `prefix`.
fn list_tables(connection: &Connection, prefix: &str) -> Result<Vec<String>, StoreError> {
    let select = connection.dialect().choose(
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND instr(name, $1) = 1",
        "SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema AND strpos(tablename, $1) = 1",
    );
    Ok(connection.query_all(select, &params![prefix], |row| {
        row.get_text(0).map(quote_identifier)
    })?)
}

impl Commit<'_> {
    fn drop_tables(&self, prefix: &str) -> Result<(), StoreError> {
        for table in list_tables(self.transaction.reader(), prefix)? {
            self.transaction
                .execute_ddl(&format!("DROP TABLE {table}"))?;
        }
        Ok(())
    }

    pub(super) fn drop_bucket_tables(&self, cell: &str) -> Result<(), StoreError> {
        self.drop_tables(&self.system.table_prefix(cell))
    }

    pub(super) fn write_bucket_table(
        &self,
        cell: &str,
        change: BucketTableChange,
    ) -> Result<(), StoreError> {
        let describe_table =
            |name: &str| BucketTable::new(name, &change.fields, self.system.dialect);
        let table = describe_table(&(self.system.table_prefix(cell) + change.table));
        let source = match &change.staged {
            Some(staged) => Some(describe_table(&staged.table)),
            // The writes may be read from the old table, so it is replaced only after them.
            None if change.is_new => {
                let new_table = describe_table("new_buckets");
                new_table.create(self.transaction)?;
                Some(new_table)
            }
            None => None,
        };
        for write in change.writes {
            source
                .as_ref()
                .unwrap_or(&table)
                .apply_write(self.transaction, write?)?;
        }
        match source {
            Some(source) if change.is_new => {
                self.system.replaced_table_count.fetch_add(1, SeqCst);
                table.replace_with(self.transaction, &source)?;
            }
            Some(source) => {
                let has_tombstones = change.staged.is_some_and(|staged| staged.has_deletions);
                table.merge_from(self.transaction, &source, has_tombstones)?;
            }
            None => {}
        }
        table.delete_before(self.transaction, change.min_start)
    }
}
