//! Reads the tables of one rollup.

use std::sync::atomic::Ordering::SeqCst;

use weir_core::CellError;
use weir_core::state::{BucketSnapshot, BucketStore, StoredBucket};
use weir_sql::{Dialect, Param, params, quote_identifier};

use super::table::{format_group_condition, indexed_prefix};
use crate::checksum::verify_checksum;
use crate::database::PooledReader;
use crate::error::StoreError;
use crate::system::SystemStore;

pub(super) struct BucketTables {
    pub store: SystemStore,
    pub prefix: String,
}

impl BucketTables {
    fn wrap_reader(&self, reader: PooledReader) -> TableSnapshot {
        TableSnapshot {
            reader,
            store: self.store.clone(),
            prefix: self.prefix.clone(),
            replaced_table_count: self.store.replaced_table_count.load(SeqCst),
        }
    }
}

impl BucketStore for BucketTables {
    fn open_snapshot(&self) -> Result<Box<dyn BucketSnapshot>, CellError> {
        let reader = self.store.store.open_reader()?.begin_snapshot()?;
        Ok(Box::new(self.wrap_reader(reader)))
    }

    /// An open transaction would make SQLite's write-ahead log grow by all staged rows.
    fn open_checkpoint_reader(&self) -> Result<Box<dyn BucketSnapshot>, CellError> {
        Ok(Box::new(self.wrap_reader(self.store.store.open_reader()?)))
    }
}

struct TableSnapshot {
    reader: PooledReader,
    store: SystemStore,
    prefix: String,
    /// The value in `store` when the snapshot began.
    replaced_table_count: u64,
}

impl TableSnapshot {
    /// Returns the buckets that match `condition`, for each of `value_lists` in order.
    fn select_buckets<'a>(
        &self,
        granularity: &str,
        condition: &str,
        value_lists: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>,
    ) -> Result<Vec<StoredBucket>, CellError> {
        let table = quote_identifier(&format!("{}{granularity}", self.prefix));
        let mut groups = Vec::new();
        self.reader.for_each_row(
            &format!("SELECT _start, _key, _state FROM {table} WHERE {condition}"),
            value_lists,
            |row| {
                let state = verify_checksum(row.get_bytes(2)?, "a bucket of a rollup")?.to_vec();
                groups.push(StoredBucket {
                    start: row.get_int(0)?,
                    key: row.get_bytes(1)?.to_vec(),
                    state,
                });
                Ok::<_, StoreError>(())
            },
        )?;
        self.check_table_identity(granularity)?;
        Ok(groups)
    }

    /// Fails if the table has been replaced since the snapshot began. PostgreSQL resolves a name to
    /// the newest table, and would return only those of its rows that are older than the snapshot.
    fn check_table_identity(&self, granularity: &str) -> Result<(), StoreError> {
        if self.reader.dialect() == Dialect::Sqlite
            || self.store.replaced_table_count.load(SeqCst) == self.replaced_table_count
        {
            return Ok(());
        }
        let table = format!("{}{granularity}", self.prefix);
        // `to_regclass` reads the newest catalog, and the query reads that of the snapshot.
        let select = "SELECT 1 FROM pg_class WHERE relname::text = $1 AND oid = to_regclass(quote_ident($1))";
        let found = self
            .reader
            .query_optional(select, &params![&*table], |_| Ok(()))?;
        found.ok_or_else(|| {
            StoreError::Failed(format!(
                "the table `{table}` was reset or rebuilt during the query; retry the query"
            ))
        })
    }
}

impl BucketSnapshot for TableSnapshot {
    fn scan(
        &mut self,
        granularity: &str,
        (start, key): (i64, &[u8]),
        end: i64,
        limit: usize,
    ) -> Result<Vec<StoredBucket>, CellError> {
        let [stored, parameter] =
            ["_key", "$2"].map(|key| indexed_prefix(key, self.reader.dialect()));
        let (bound, order) = self.reader.dialect().choose(
            (String::new(), String::new()),
            (
                format!("(_start, {stored}) >= ($1, {parameter}) AND"),
                format!("{stored},"),
            ),
        );
        let condition = format!(
            "{bound} (_start, _key) >= ($1, $2) AND _start < $3 ORDER BY _start, {order} _key LIMIT $4"
        );
        self.select_buckets(
            granularity,
            &condition,
            [params![
                start,
                key,
                end,
                i64::try_from(limit).unwrap_or(i64::MAX)
            ]],
        )
    }

    fn read_groups(
        &mut self,
        granularity: &str,
        groups: &mut dyn Iterator<Item = (i64, &[u8])>,
    ) -> Result<Vec<StoredBucket>, CellError> {
        let condition = format_group_condition(self.reader.dialect());
        let primary_keys = groups.map(|(start, key)| params![start, key]);
        if self.reader.dialect() != Dialect::Sqlite {
            return self.select_buckets(granularity, &condition, primary_keys);
        }
        // Outside a transaction, SQLite would lock the database once for each group.
        self.reader
            .execute_script("SAVEPOINT lookups")
            .map_err(StoreError::from)?;
        let result = self.select_buckets(granularity, &condition, primary_keys);
        self.reader
            .execute_script("RELEASE lookups")
            .map_err(StoreError::from)?;
        result
    }
}
