//! Detects misspelt columns in the rows that a test sends.
//!
//! A source ignores undeclared columns and reads an absent field as null, so a misspelt column
//! would silently change what the test checks. An undeclared column is therefore an error unless
//! every declared field is present too.

use serde_json::Value as Json;
use weir_core::ConfigError;
use weir_spec::Rows;

use super::rows;

const CSV_DELIMITERS: [char; 4] = [',', ';', '\t', '|'];

/// Checks `rows` against `input_names`, the columns or JSON paths that the source reads.
pub fn check_columns(rows: &Rows, input_names: &[String]) -> Result<(), ConfigError> {
    match rows {
        Rows::Tables(tables) => tables.iter().try_for_each(|table| {
            check_json_record(&rows::convert_table_to_json(table), input_names)
        }),
        Rows::Csv(text) if rows::is_json_lines(text) => {
            // The source rejects a line that is not JSON.
            let mut records = text
                .lines()
                .filter_map(|line| serde_json::from_str(line).ok());
            records.try_for_each(|record| check_json_record(&record, input_names))
        }
        Rows::Csv(text) => check_csv_header(text, input_names),
    }
}

fn report_unknown_column(
    unknown_column: Option<&str>,
    absent_names: Vec<&str>,
) -> Result<(), ConfigError> {
    match unknown_column {
        Some(column) if !absent_names.is_empty() => {
            Err(ConfigError::unknown_name("column", column, absent_names))
        }
        _ => Ok(()),
    }
}

fn check_csv_header(text: &str, input_names: &[String]) -> Result<(), ConfigError> {
    let is_same_name =
        |column: &str, name: &str| column.to_lowercase() == name.trim().to_lowercase();
    let is_declared = |column: &str| input_names.iter().any(|name| is_same_name(column, name));
    // Title rows may precede the header, which is the first row with the most declared names.
    let mut header = Vec::new();
    let mut header_match_count = 0;
    for line in text.lines() {
        for delimiter in CSV_DELIMITERS {
            let columns: Vec<_> = line
                .split(delimiter)
                .map(|column| column.trim().trim_matches('"'))
                .collect();
            let match_count = columns.iter().filter(|column| is_declared(column)).count();
            if match_count > header_match_count {
                header = columns;
                header_match_count = match_count;
            }
        }
    }
    let unknown_column = header
        .iter()
        .copied()
        .find(|column| !column.is_empty() && !is_declared(column));
    let is_absent = |name: &&str| !header.iter().any(|column| is_same_name(column, name));
    report_unknown_column(
        unknown_column,
        input_names
            .iter()
            .map(String::as_str)
            .filter(is_absent)
            .collect(),
    )
}

fn check_json_record(record: &Json, input_names: &[String]) -> Result<(), ConfigError> {
    let mut leaf_paths = Vec::new();
    collect_leaf_paths(record, "", &mut leaf_paths);
    let is_unknown = |path: &&str| !input_names.iter().any(|name| paths_overlap(path, name));
    let is_absent = |name: &&str| !leaf_paths.iter().any(|path| paths_overlap(path, name));
    let unknown_path = leaf_paths.iter().map(String::as_str).find(is_unknown);
    report_unknown_column(
        unknown_path,
        input_names
            .iter()
            .map(String::as_str)
            .filter(is_absent)
            .collect(),
    )
}

/// Appends the dotted path of each scalar or empty container in `value`, which is at `path`.
fn collect_leaf_paths(value: &Json, path: &str, leaf_paths: &mut Vec<String>) {
    let child_path = |key: &str| {
        if path.is_empty() {
            key.to_owned()
        } else {
            format!("{path}.{key}")
        }
    };
    match value {
        Json::Object(members) if !members.is_empty() => {
            for (key, member) in members {
                collect_leaf_paths(member, &child_path(key), leaf_paths);
            }
        }
        Json::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                collect_leaf_paths(item, &child_path(&index.to_string()), leaf_paths);
            }
        }
        _ if path.is_empty() => {}
        _ => leaf_paths.push(path.to_owned()),
    }
}

/// Whether one path equals the other or is its ancestor. `$.a[0]` and `a.0` are the same path.
fn paths_overlap(first: &str, second: &str) -> bool {
    let normalize = |path: &str| {
        path.trim_start_matches("$.")
            .replace('[', ".")
            .replace(']', "")
    };
    normalize(first)
        .split('.')
        .zip(normalize(second).split('.'))
        .all(|(left, right)| left == right)
}
