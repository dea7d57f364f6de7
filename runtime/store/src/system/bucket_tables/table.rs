//! The SQL that changes one table of buckets.

use weir_core::state::{BucketPage, BucketWrite, StoredBucket};
use weir_core::{Column, Fields};
use weir_sql::{
    Dialect, MAX_IDENTIFIER_BYTES, Param, format_placeholders, params, quote_identifier,
};

use crate::checksum::append_checksum;
use crate::error::StoreError;
use crate::transaction::Transaction;

/// Returns a distinct, quoted column name for each of `fields`. SQLite ignores letter case in
/// identifiers, and PostgreSQL truncates long ones.
fn name_result_columns(fields: &Fields, dialect: Dialect) -> Vec<String> {
    let mut names: Vec<String> = ["_start", "_key", "_state"].map(quote_identifier).into();
    for name in fields.names() {
        let mut name = name
            [..name.floor_char_boundary(dialect.choose(usize::MAX, MAX_IDENTIFIER_BYTES - 8))]
            .to_owned();
        while names
            .iter()
            .any(|other| other.eq_ignore_ascii_case(&quote_identifier(&name)))
        {
            name.push('_');
        }
        names.push(quote_identifier(&name));
    }
    names.split_off(3)
}

/// Returns the SQL for the indexed part of `key`. PostgreSQL cannot index a long value.
pub(super) fn indexed_prefix(key: &str, dialect: Dialect) -> String {
    dialect.choose(
        key.to_owned(),
        format!("substr(cast({key} AS bytea), 1, 1024)"),
    )
}

/// Returns the SQL condition for the group with the bucket start `$1` and the key `$2`.
pub(super) fn format_group_condition(dialect: Dialect) -> String {
    let [stored, parameter] = ["_key", "$2"].map(|key| indexed_prefix(key, dialect));
    format!("_start = $1 AND {stored} = {parameter} AND _key = $2")
}

/// The table of one granularity, or a staging table. In the latter, a row whose `_state` is null is
/// a tombstone.
pub(super) struct BucketTable {
    /// The quoted name.
    name: String,
    fields: Fields,
    dialect: Dialect,
}

impl BucketTable {
    pub fn new(name: &str, fields: &Fields, dialect: Dialect) -> Self {
        Self {
            name: quote_identifier(name),
            fields: fields.clone(),
            dialect,
        }
    }

    fn format_unique_key(&self) -> String {
        let hash = self.dialect.choose("", ", sha256(_key)");
        format!("(_start, {}{hash})", indexed_prefix("_key", self.dialect))
    }

    fn format_upsert_clause(&self) -> String {
        let mut clause = format!(
            "ON CONFLICT {} DO UPDATE SET _state = excluded._state",
            self.format_unique_key()
        );
        for column in name_result_columns(&self.fields, self.dialect) {
            clause += &format!(", {column} = excluded.{column}");
        }
        clause
    }

    pub fn create(&self, transaction: &Transaction<'_>) -> Result<(), StoreError> {
        let Self {
            name,
            fields,
            dialect,
        } = self;
        let unique_key = self.format_unique_key();
        let mut results = String::new();
        for (column, field) in name_result_columns(fields, *dialect)
            .iter()
            .zip(fields.iter())
        {
            results += &format!(", {column} {}", dialect.column_type(field.ty));
        }
        let definition = dialect.choose(
            format!("(_start INTEGER, _key BLOB, _state BLOB{results}, PRIMARY KEY {unique_key}) WITHOUT ROWID"),
            format!("(_start bigint, _key bytea, _state bytea{results}); CREATE UNIQUE INDEX ON {name} {unique_key}"),
        );
        Ok(transaction.execute_ddl(&format!("CREATE TABLE {name} {definition}"))?)
    }

    pub fn apply_write(
        &self,
        transaction: &Transaction<'_>,
        write: BucketWrite,
    ) -> Result<(), StoreError> {
        match write {
            BucketWrite::Upsert(page) => self.upsert_page(transaction, page),
            BucketWrite::Delete(groups) => {
                let condition = format_group_condition(self.dialect);
                execute_for_groups(
                    transaction,
                    &format!("DELETE FROM {} WHERE {condition}", self.name),
                    &groups,
                )
            }
        }
    }

    /// Like [`Self::apply_write`] for a staging table, where a deletion inserts tombstones.
    pub fn stage_write(
        &self,
        transaction: &Transaction<'_>,
        write: BucketWrite,
    ) -> Result<(), StoreError> {
        match write {
            BucketWrite::Upsert(page) => self.upsert_page(transaction, page),
            BucketWrite::Delete(groups) => {
                let upsert = self.format_upsert_clause();
                let insert = format!(
                    "INSERT INTO {} (_start, _key) VALUES ($1, $2) {upsert}",
                    self.name
                );
                execute_for_groups(transaction, &insert, &groups)
            }
        }
    }

    fn upsert_page(
        &self,
        transaction: &Transaction<'_>,
        mut page: BucketPage,
    ) -> Result<(), StoreError> {
        let placeholders = format_placeholders(3 + self.fields.len());
        let insert = format!(
            "INSERT INTO {} VALUES ({placeholders}) {}",
            self.name,
            self.format_upsert_clause()
        );
        for group in &mut page.groups {
            group.state = append_checksum(std::mem::take(&mut group.state));
        }
        let results: Vec<_> = page.columns.iter().map(Column::new).collect();
        let rows = page.groups.iter().enumerate().map(|(row, group)| {
            let mut values = params![group.start, &*group.key, &*group.state].to_vec();
            values.extend(results.iter().map(|column| Param::Value(column.get(row))));
            values
        });
        Ok(transaction.execute_many(&insert, rows)?)
    }

    /// Drops this table if it exists, and gives its name to `source`.
    pub fn replace_with(
        &self,
        transaction: &Transaction<'_>,
        source: &Self,
    ) -> Result<(), StoreError> {
        let name = &self.name;
        let script = format!(
            "DROP TABLE IF EXISTS {name}; ALTER TABLE {} RENAME TO {name}",
            source.name
        );
        Ok(transaction.execute_ddl(&script)?)
    }

    /// Applies the rows of the staging table `source`, and drops it.
    pub fn merge_from(
        &self,
        transaction: &Transaction<'_>,
        source: &Self,
        has_tombstones: bool,
    ) -> Result<(), StoreError> {
        let name = &self.name;
        let source = &source.name;
        let mut script = String::new();
        if has_tombstones {
            let key = self.dialect.choose(
                "_start, _key".to_owned(),
                format!("_start, {}, _key", indexed_prefix("_key", self.dialect)),
            );
            script = format!(
                "DELETE FROM {name} WHERE ({key}) IN (SELECT {key} FROM {source} WHERE _state IS NULL);"
            );
        }
        let upsert = self.format_upsert_clause();
        script += &format!(
            "INSERT INTO {name} SELECT * FROM {source} WHERE _state IS NOT NULL {upsert}; DROP TABLE {source}"
        );
        Ok(transaction.execute_ddl(&script)?)
    }

    pub fn delete_before(
        &self,
        transaction: &Transaction<'_>,
        min_start: i64,
    ) -> Result<(), StoreError> {
        let delete = format!("DELETE FROM {} WHERE _start < $1", self.name);
        Ok(transaction.execute(&delete, &params![min_start])?)
    }
}

/// Runs `sql` with the bucket start and the key of each of `groups`.
fn execute_for_groups(
    transaction: &Transaction<'_>,
    sql: &str,
    groups: &[StoredBucket],
) -> Result<(), StoreError> {
    let primary_keys = groups.iter().map(|group| params![group.start, &*group.key]);
    Ok(transaction.execute_many(sql, primary_keys)?)
}
