//! Deletes the rows of groups that have disappeared. Like rows, their keys are loaded into a
//! temporary table, so that a run changes the target table only at its commit.

use std::collections::BTreeSet;

use weir_core::{Column, Field, Fields, KeyValues, Value};
use weir_sql::{Connection, SqlError};

use super::staging::join_items;

/// The columns by which some keys identify their rows.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct KeyPattern {
    /// The indices of the columns that must equal the key.
    equal_columns: Vec<usize>,
    null_columns: Vec<usize>,
}

impl KeyPattern {
    /// Returns the statement that deletes from `table` the rows of the keys with this pattern, whose
    /// number is `pattern_number`. `format_column` returns the name in `table` of a column index.
    fn build_statement(
        &self,
        pattern_number: usize,
        table: &str,
        format_column: impl Fn(usize) -> String,
    ) -> String {
        let format_null_test = |&index: &usize| format!("{} IS NULL", format_column(index));
        let mut conditions: Vec<_> = self.null_columns.iter().map(format_null_test).collect();
        if !self.equal_columns.is_empty() {
            let indices = || self.equal_columns.iter().copied();
            conditions.push(format!(
                "({}) IN (SELECT {} FROM weir_deleted WHERE n = {pattern_number})",
                join_items(indices().map(&format_column), ", "),
                join_items(indices().map(|index| format!("c{index}")), ", "),
            ));
        }
        format!("DELETE FROM {table} WHERE {};", conditions.join(" AND "))
    }
}

/// The keys in the temporary table `weir_deleted`. It has the columns of the staging table, and
/// its column `n` is an index in `patterns`.
#[derive(Default)]
pub struct DeletedKeys {
    patterns: Vec<KeyPattern>,
}

/// Returns the index in `fields` of each field of `keys`, if they identify the rows of a table with
/// the upsert key `key_columns`. A key with any other column, such as a release number, keeps
/// history.
fn find_columns(keys: &KeyValues, fields: &Fields, key_columns: &[usize]) -> Option<Vec<usize>> {
    let find_column = |key_field: &Field| {
        let index = fields.index_of(&key_field.name)?;
        (fields[index].ty.storage_type() == key_field.ty.storage_type()).then_some(index)
    };
    let columns: Vec<usize> = keys.fields.iter().map(find_column).collect::<Option<_>>()?;
    let covers_key = key_columns.iter().all(|column| columns.contains(column));
    (covers_key && !key_columns.is_empty()).then_some(columns)
}

impl DeletedKeys {
    /// Stores `keys`, and deletes their staged rows. `fields` and `key_columns` describe those rows.
    pub fn insert_keys(
        &mut self,
        connection: &Connection,
        keys: &KeyValues,
        fields: &Fields,
        key_columns: &[usize],
    ) -> Result<(), SqlError> {
        let Some(columns) = find_columns(keys, fields, key_columns) else {
            return Ok(());
        };
        let mut values = vec![None; fields.len()];
        for (&index, array) in columns.iter().zip(&keys.columns) {
            values[index] = Some(Column::new(array));
        }
        let get_value =
            |row, index: usize| values[index].map_or(Value::Null, |column| column.get(row));
        let get_pattern = |row| {
            let is_null = |&index: &usize| get_value(row, index).is_null();
            let (null_columns, equal_columns) = columns.iter().copied().partition(is_null);
            KeyPattern {
                equal_columns,
                null_columns,
            }
        };
        let patterns = Vec::from_iter(
            (0..keys.row_count)
                .map(get_pattern)
                .collect::<BTreeSet<_>>(),
        );
        let first_number = self.patterns.len();
        if first_number == 0 {
            connection.execute_ddl(
                "CREATE TEMP TABLE IF NOT EXISTS weir_deleted AS SELECT * FROM weir_stage LIMIT 0",
            )?;
        }
        connection.bulk_insert(
            "weir_deleted",
            keys.row_count,
            fields.len() + 1,
            |row, index| {
                if index < fields.len() {
                    return get_value(row, index);
                }
                let pattern = get_pattern(row);
                Value::Int(
                    (first_number + patterns.partition_point(|other| *other < pattern)) as i64,
                )
            },
        )?;
        let mut script = String::new();
        for (number, pattern) in (first_number..).zip(&patterns) {
            script += &pattern.build_statement(number, "weir_stage", |index| format!("c{index}"));
        }
        self.patterns.extend(patterns);
        connection.execute_script(&script)
    }

    /// Returns the statements that delete the rows of the stored keys from `table`, and then those
    /// keys. `column_names` are quoted for SQL.
    pub fn take_statements(&mut self, table: &str, column_names: &[String]) -> String {
        let mut script = String::new();
        for (number, pattern) in self.patterns.drain(..).enumerate() {
            script += &pattern.build_statement(number, table, |index| column_names[index].clone());
        }
        if !script.is_empty() {
            script += "DELETE FROM weir_deleted;";
        }
        script
    }
}
