//! Rows are loaded into a temporary table, and merged into the target table with one statement.
//! This allows bulk loading, and a run holds no lock before its commit.

use std::collections::BTreeSet;

use weir_core::state::StoredBatch;
use weir_core::text::{quote_text, write_json};
use weir_core::{Fields, KeyValues, RefusedRow, Value};
use weir_sql::{Connection, Param, SqlError, quote_identifier};

use super::deletion::DeletedKeys;
use super::target::Table;

pub struct StagingTable {
    pub fields: Fields,
    pub table: Table,
    /// The table's column names, quoted for SQL.
    column_names: Vec<String>,
    row_count: usize,
    /// The hash of each row's key.
    key_hashes: Vec<u64>,
    /// Whether a key contains NUL, which PostgreSQL stores as another character.
    has_nul_in_key: bool,
    /// Each combination of null key columns that has occurred.
    null_patterns: BTreeSet<Vec<bool>>,
    /// The keys whose rows are deleted before the staged rows are merged.
    deleted_keys: DeletedKeys,
}

pub fn join_items(items: impl Iterator<Item = impl ToString>, separator: &str) -> String {
    items
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

impl StagingTable {
    /// Creates the temporary table. Its columns are `c0`, `c1` and so on, with the types of the
    /// columns of `table`, and then the row number `n`.
    pub fn create(
        connection: &Connection,
        table: Table,
        fields: &Fields,
    ) -> Result<Self, SqlError> {
        let column_names: Vec<_> = table
            .columns
            .iter()
            .map(|column| quote_identifier(&column.name))
            .collect();
        let columns = join_items(
            column_names
                .iter()
                .enumerate()
                .map(|(index, name)| format!("{name} AS c{index}")),
            ", ",
        );
        let name = &table.name;
        connection.execute_ddl(&format!(
            "CREATE TEMP TABLE weir_stage AS SELECT {columns}, cast(0 AS bigint) AS n FROM {name} LIMIT 0"
        ))?;
        let mut staging = Self {
            fields: fields.clone(),
            table,
            column_names,
            row_count: 0,
            key_hashes: Vec::new(),
            has_nul_in_key: false,
            null_patterns: BTreeSet::new(),
            deleted_keys: DeletedKeys::default(),
        };
        // Merging no rows checks the privileges and the unique index.
        match staging.merge_rows(connection) {
            Ok(()) => Ok(staging),
            Err(SqlError::MissingUniqueIndex(_)) => Err(SqlError::Refused(
                "the table has no unique index on just the columns of `key`; create one".into(),
            )),
            Err(error) => Err(error),
        }
    }

    /// Stages the rows at `indices`. After an error, rolling back the transaction restores the
    /// previous state.
    pub fn insert_rows(
        &mut self,
        connection: &Connection,
        rows: &StoredBatch,
        indices: &[usize],
    ) -> Result<(), SqlError> {
        let columns = rows.column_views();
        let get_value = |row: usize, column: usize| {
            columns
                .get(column)
                .map_or(Value::Int((self.row_count + row) as i64), |column| {
                    column.get(indices[row])
                })
        };
        connection.bulk_insert("weir_stage", indices.len(), columns.len() + 1, get_value)?;
        self.row_count += indices.len();
        let key = &self.table.key;
        if key.is_empty() {
            return Ok(());
        }
        let mut text = Vec::new();
        for &row in indices {
            text.clear();
            for &index in key {
                let value = columns[index].get(row);
                self.has_nul_in_key |= matches!(value, Value::Text(text) if text.contains('\0'));
                write_json(&mut text, value, rows.fields[index].ty, None);
                text.push(b',');
            }
            self.key_hashes.push(xxhash_rust::xxh3::xxh3_64(&text));
            let nulls = key.iter().map(|&index| columns[index].get(row).is_null());
            if nulls.clone().any(|is_null| is_null) {
                self.null_patterns.insert(nulls.collect());
            }
        }
        Ok(())
    }

    /// Deletes the staged rows that have `keys`. The next merge deletes them from the table.
    pub fn delete_rows(
        &mut self,
        connection: &Connection,
        keys: &KeyValues,
    ) -> Result<(), SqlError> {
        self.deleted_keys
            .insert_keys(connection, keys, &self.fields, &self.table.key)
    }

    /// Deletes the staged rows.
    pub fn clear(&mut self, connection: &Connection) -> Result<(), SqlError> {
        self.row_count = 0;
        self.key_hashes.clear();
        self.has_nul_in_key = false;
        self.null_patterns.clear();
        connection.execute_script(
            connection
                .dialect()
                .choose("DELETE FROM weir_stage", "TRUNCATE weir_stage"),
        )
    }

    /// Returns the staged rows that would overwrite an earlier one with a different key, each with
    /// its index in the staging table.
    pub fn find_key_collisions(
        &self,
        connection: &Connection,
    ) -> Result<Vec<RefusedRow>, SqlError> {
        let mut collisions = Vec::new();
        if !self.table.may_merge_keys && !self.has_nul_in_key {
            return Ok(collisions);
        }
        // In PostgreSQL, the staging table inherits the collations of the target table.
        let collate_column = |&index: &usize| match &self.table.columns[index].collation {
            Some(name) => {
                format!(
                    "c{index}{}",
                    connection
                        .dialect()
                        .choose(&*format!(" COLLATE {}", quote_identifier(name)), "")
                )
            }
            None => format!("c{index}"),
        };
        let partition = join_items(self.table.key.iter().map(collate_column), ", ");
        let cast_column = |index| format!("coalesce(cast(c{index} AS text), 'null')");
        let key_text = join_items(self.table.key.iter().map(cast_column), " || ', ' || ");
        let select = format!(
            "SELECT n, first_n, key_text FROM (
                SELECT n, min(n) OVER (PARTITION BY {partition}) AS first_n, {key_text} AS key_text FROM weir_stage
             ) AS numbered WHERE n <> first_n ORDER BY n"
        );
        connection.for_each_row(&select, [&[] as &[Param<'_>]], |row| {
            let index = row.get_int(0)? as usize;
            if self.key_hashes[index] != self.key_hashes[row.get_int(1)? as usize] {
                let cause = format!(
                    "two different keys are both {} in the table, so one row would overwrite the other; \
                     normalise the key, for example with `lower`, or change the type of its column",
                    quote_text(row.get_text(2)?)
                );
                collisions.push(RefusedRow { index, cause });
            }
            Ok::<_, SqlError>(())
        })?;
        Ok(collisions)
    }

    fn has_repeated_key(&self) -> bool {
        let mut hashes = self.key_hashes.clone();
        hashes.sort_unstable();
        hashes.windows(2).any(|pair| pair[0] == pair[1])
    }

    /// Returns the statement that deletes the rows which staged keys with `null_pattern` replace. A
    /// unique index treats nulls as distinct, so the upsert would not replace those rows.
    fn build_delete_statement(&self, null_pattern: &[bool]) -> String {
        let mut target_conditions = Vec::new();
        let mut staged_conditions = Vec::new();
        let mut target_columns = Vec::new();
        let mut staged_columns = Vec::new();
        for (&index, &is_null) in self.table.key.iter().zip(null_pattern) {
            let column_name = &self.column_names[index];
            if is_null {
                target_conditions.push(format!("{column_name} IS NULL"));
                staged_conditions.push(format!("c{index} IS NULL"));
            } else {
                target_columns.push(column_name.as_str());
                staged_columns.push(format!("c{index}"));
            }
        }
        if !target_columns.is_empty() {
            target_conditions.push(format!(
                "({}) IN (SELECT {} FROM weir_stage WHERE {})",
                target_columns.join(", "),
                staged_columns.join(", "),
                staged_conditions.join(" AND ")
            ));
        }
        format!(
            "DELETE FROM {} WHERE {};",
            self.table.name,
            target_conditions.join(" AND ")
        )
    }

    /// Returns the statement that copies the staged rows to the table. Of the rows with one key, it
    /// copies the last.
    fn build_insert_statement(&self) -> String {
        let Table { name, key, .. } = &self.table;
        let columns = &self.column_names;
        let staged_columns = join_items((0..columns.len()).map(|index| format!("c{index}")), ", ");
        let insert = format!(
            "INSERT INTO {name} ({}) SELECT {staged_columns} FROM weir_stage",
            columns.join(", ")
        );
        if key.is_empty() {
            return insert;
        }
        let condition = if self.has_repeated_key() {
            let staged_key = join_items(key.iter().map(|index| format!("c{index}")), ", ");
            format!("n IN (SELECT max(n) FROM weir_stage GROUP BY {staged_key})")
        } else {
            "true".to_owned()
        };
        let mut assignments = Vec::new();
        for (index, column) in columns.iter().enumerate() {
            if !key.contains(&index) {
                assignments.push(format!("{column} = excluded.{column}"));
            }
        }
        let action = if assignments.is_empty() {
            "NOTHING".to_owned()
        } else {
            format!("UPDATE SET {}", assignments.join(", "))
        };
        let target_key = join_items(key.iter().map(|&index| &columns[index]), ", ");
        format!("{insert} WHERE {condition} ON CONFLICT ({target_key}) DO {action}")
    }

    /// Moves the staged rows to the table.
    pub fn merge_rows(&mut self, connection: &Connection) -> Result<(), SqlError> {
        if let Some(collision) = self.find_key_collisions(connection)?.into_iter().next() {
            return Err(SqlError::InvalidRow {
                message: collision.cause,
                null_column: None,
            });
        }
        let mut script = self
            .deleted_keys
            .take_statements(&self.table.name, &self.column_names);
        for null_pattern in &self.null_patterns {
            script += &self.build_delete_statement(null_pattern);
        }
        script += &self.build_insert_statement();
        connection
            .execute_script(&script)
            .map_err(|error| match error {
                // No row has a value for a column that is not among the fields.
                SqlError::InvalidRow {
                    message,
                    null_column: Some(column),
                } if !self.column_names.contains(&quote_identifier(&column)) => {
                    SqlError::Refused(format!(
                        "{message}; no field is named `{column}`, so give that column a default"
                    ))
                }
                other => other,
            })?;
        self.clear(connection)
    }
}
